-- Helpers for a group's trimmed pending events: those that a member has, and that are not in the stream.
-- The server cannot hold such an event as pending, so these keys do. The helpers take them in a table, and need ids.lua.
--
--   trimmed_pending  "held", a hash from id to member. It alone says which events are pending.
--   deliveries       "deliveries", a hash from id to "<time of the last delivery> <count of deliveries>".
--                    Stock clients ask for those. An event that one of our own members took has no such record.
--   pending_index    "held-index", the same ids in order. It exists only once a stock client has listed them.
--                    The first release does not keep it up, so whoever reads it checks it first.

-- `ids_and_members` is a flat list of pairs, of at most a few thousand values.
local function add_trimmed_pending(keys, ids_and_members)
  if #ids_and_members == 0 then
    return
  end
  redis.call('HSET', keys.trimmed_pending, unpack(ids_and_members))
  if redis.call('EXISTS', keys.pending_index) == 1 then
    for index = 1, #ids_and_members, 2 do
      redis.call('ZADD', keys.pending_index, 0, to_sortable(ids_and_members[index]))
    end
  end
end

-- Takes the ids as its further arguments, and returns how many of them were pending.
local function remove_trimmed_pending(keys, ...)
  local removed_count = redis.call('HDEL', keys.trimmed_pending, ...)
  if removed_count == 0 then
    return 0
  end
  if redis.call('EXISTS', keys.trimmed_pending) == 0 then
    redis.call('UNLINK', keys.deliveries, keys.pending_index)
    return removed_count
  end

  redis.call('HDEL', keys.deliveries, ...)
  if redis.call('EXISTS', keys.pending_index) == 1 then
    for _, id in ipairs({ ... }) do
      redis.call('ZREM', keys.pending_index, to_sortable(id))
    end
  end
  return removed_count
end

local function delivery_record(time_ms, count)
  return to_digits(time_ms) .. ' ' .. to_digits(count)
end

-- Returns the time of an event's last delivery and the count of its deliveries, or nil if it has no record.
local function read_delivery(keys, id)
  local time_ms, count = string.match(redis.call('HGET', keys.deliveries, id) or '', '^(%d+) (%d+)$')
  return tonumber(time_ms), tonumber(count)
end

local MAX_PENDING_MOVED = 1000

-- XAUTOCLAIM silently drops a pending entry that is no longer in the stream. So such entries move to our own
-- keys, where each stays with its member. This moves some of those in a range of ids, and returns how many.
local function move_trimmed_pending(stream_key, group_name, keys, first_id, last_id)
  local now = now_ms()
  local ids = {}
  local ids_and_members = {}
  local ids_and_records = {}
  for index, pending in ipairs(redis.call('XPENDING', stream_key, group_name, first_id, last_id, MAX_PENDING_MOVED)) do
    local id, member, idle_ms, delivery_count = unpack(pending)
    ids[index] = id
    ids_and_members[2 * index - 1] = id
    ids_and_members[2 * index] = member
    ids_and_records[2 * index - 1] = id
    ids_and_records[2 * index] = delivery_record(math.max(now - idle_ms, 0), delivery_count)
  end
  if #ids > 0 then
    add_trimmed_pending(keys, ids_and_members)
    redis.call('HSET', keys.deliveries, unpack(ids_and_records))
    redis.call('XACK', stream_key, group_name, unpack(ids))
  end
  return #ids
end
