-- Makes the group unless it is there. Returns 1 if it made it, and 0 if it was there.
-- Returns nil, with nothing written, if the key has been lost since the caller reconciled it.

-- This is "existing", "new", "oldest", or the id after which the group starts.
local start = ARGV[3]
-- This says that a running member is making the group again, because the server has lost it.
local is_rejoining = ARGV[4] == '1'
-- This is empty if the key had no epoch then.
local reconciled_epoch = ARGV[5]

local stream = read_stream_state(keys.stream, keys.meta)
if reconciled_epoch ~= '' and stream.epoch ~= reconciled_epoch then
  return false
end

local is_new = not stream.groups_by_name[group_name]
if is_new then
  if start == 'existing' then
    return redis.error_reply('NOGROUP no such group')
  end
  -- A stock client may have destroyed an earlier group of this name, which leaves our keys for it behind.
  if not is_rejoining then
    forget_earlier_group()
  end
  redis.call('XGROUP', 'CREATE', keys.stream, group_name, '0-0', 'MKSTREAM')
  place_group(stream, start)
end

redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))
return is_new and 1 or 0
