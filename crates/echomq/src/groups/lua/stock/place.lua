-- Does what XGROUP CREATE or XGROUP SETID does, for a start that may lie in the archive.
--
-- Returns 1, or 0 if the group that was to be made is there already.
local is_creating = ARGV[3] == '1'
-- This is "new", or the id after which the group starts.
local start = ARGV[4]
-- With this, a start that lies before the oldest entry means that entry.
local sees_only_live = ARGV[5] == '1'

local stream = read_stream_state(keys.stream, keys.meta)
local exists = stream.groups_by_name[group_name] ~= nil
if is_creating and exists then
  return 0
elseif is_creating then
  forget_earlier_group()
  redis.call('XGROUP', 'CREATE', keys.stream, group_name, '0-0', 'MKSTREAM')
elseif exists then
  refuse_if_ordered()
  -- Unlike our own seek, this leaves the pending events as they are.
  redis.call('UNLINK', keys.backlog)
  redis.call('HDEL', keys.members, 'delivered', 'starts_new')
else
  return redis.error_reply('NOGROUP no such group')
end
redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))

local place = start
if start ~= 'new' and sees_only_live then
  place = later_id(start, stream.first_id and previous_id(stream.first_id) or stream.top)
elseif start == '0-0' and stream.meta_is_current then
  place = 'oldest'
end

if stream.meta_is_current or start == 'new' then
  place_group(stream, place)
else
  -- Nobody knows yet which history this key belongs to. The group's first read finds what it is owed.
  redis.call('XGROUP', 'SETID', keys.stream, group_name, place)
end
if not stream.meta_is_current and (start == 'new' or sees_only_live) then
  redis.call('HSET', keys.members, 'starts_new', 1)
end

-- The group may stand a little further on, where no event lies between. Its members expect the id that they gave.
if start ~= 'new' then
  local _, group = read_stream_and_group()
  local reads_after = string.match(redis.call('LINDEX', keys.backlog, 0) or group.position, '^%S+')
  redis.call('HSET', keys.members, 'delivered', start .. ' ' .. reads_after)
end
return 1
