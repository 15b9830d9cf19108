-- Reads where a group stands, at one instant. It returns nil if there is no such group in this epoch.
--
-- The reply is its last delivered id, its archive backlog, the ids of its pending events in both lists,
-- an id that no pending event is before if there were too many to list, and the field that it is ordered by.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local backlog_key = KEYS[3]
local trimmed_pending_key = KEYS[4]
local members_key = KEYS[5]

local epoch = ARGV[1]
local group_name = ARGV[2]
local max_listed = tonumber(ARGV[3])

local stream = read_stream_state(stream_key, meta_key)
if stream.epoch ~= epoch then
  -- The key has been lost, which must not be taken for the removal of its groups.
  return redis.error_reply('TRYLATER its epoch has changed')
end
local group = stream.groups_by_name[group_name]
if not group then
  return false
end

local unfinished = {}
local unlisted_from = false
for index, pending in ipairs(redis.call('XPENDING', stream_key, group_name, '-', '+', max_listed)) do
  unfinished[index] = pending[1]
end
if group.pending > max_listed then
  unlisted_from = unfinished[max_listed]
end

if redis.call('HLEN', trimmed_pending_key) > max_listed then
  -- A hash has no order, so its oldest id cannot be found without reading all of it.
  unlisted_from = stream.meta.origin or '0-0'
else
  for _, id in ipairs(redis.call('HKEYS', trimmed_pending_key)) do
    unfinished[#unfinished + 1] = id
  end
end

local backlog = redis.call('LRANGE', backlog_key, 0, -1)
return { group.position, backlog, unfinished, unlisted_from, redis.call('HGET', members_key, 'order_by') }
