-- Puts a group back where it stood, if guard_read.lua has parked it.
local stream_key = KEYS[1]
local members_key = KEYS[2]

local group_name = ARGV[1]

local parked = redis.call('HGET', members_key, 'parked')
if parked then
  local position, entries_read = string.match(parked, '^(%S+) (%S+)$')
  redis.call('HDEL', members_key, 'parked')
  redis.call('XGROUP', 'SETID', stream_key, group_name, position, 'ENTRIESREAD', entries_read)
end
return 1
