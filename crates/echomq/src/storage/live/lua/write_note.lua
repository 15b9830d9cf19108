-- Writes a field of the meta hash that only spares clients a request to the store. state.rs describes those fields.
local meta_key = KEYS[2]

local field = ARGV[1]
-- This is empty if the note is to be deleted.
local note = ARGV[2]

if note == '' then
  redis.call('HDEL', meta_key, field)
elseif redis.call('EXISTS', meta_key) == 1 then
  -- A stream whose state has been dropped must not get a meta hash again.
  redis.call('HSET', meta_key, field, note)
end
return 1
