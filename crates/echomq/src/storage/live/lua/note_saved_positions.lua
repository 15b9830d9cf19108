-- Notes which copy of the positions is the newest in the store, so that an archiver can tell without a
-- request to the store whether they have moved.
local stream_key = KEYS[1]
local meta_key = KEYS[2]

local epoch = ARGV[1]
local number = ARGV[2]
-- This is empty if the copy has yet to be created.
local digest = ARGV[3]

local noted_epoch, note = unpack(redis.call('HMGET', meta_key, 'epoch', 'positions'))
local noted_number = noted_copy_number(note)
-- A slow saver must not hide that a later copy differs from the server.
if noted_epoch ~= epoch or digits_below(number, noted_number) then
  return 1
end

-- The saver reads what is hidden only after this, so whatever is hidden later marks it as changed again.
if digest == '' and redis.call('HGET', meta_key, 'hidden') == 'changed' then
  redis.call('HSET', meta_key, 'hidden', 'saved')
end

if digest ~= '' then
  redis.call('HSET', meta_key, 'positions', number .. ' ' .. to_digits(now_ms()) .. ' ' .. digest)
elseif number ~= noted_number then
  note_copy_without_digest(meta_key, number)
end
return 1
