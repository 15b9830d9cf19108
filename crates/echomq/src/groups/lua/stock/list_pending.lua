-- Lists the first pending events in a range of ids, from the server's list and from ours, at one instant.
--
-- It returns the two lists. Each item is an id, its member, its idle time, its count of deliveries, and 1 if the
-- event is hidden. It returns nil if the index of trimmed pending events is being built, and it must be run again.
local first_id = ARGV[3]
local last_id = ARGV[4]
local limit = ARGV[5]
-- With this, the server's list is only of the member's events. Ours is always of everyone's.
local is_for_member = ARGV[6] == '1'

local IDS_INDEXED_PER_CALL = 2000

-- Does a step of building the index unless it is complete, and returns whether it is complete then.
local function complete_index()
  local pending_count = redis.call('HLEN', keys.trimmed_pending)
  local indexed_count = redis.call('ZCARD', keys.pending_index)
  if indexed_count == pending_count then
    return true
  end
  if indexed_count > pending_count then
    redis.call('UNLINK', keys.pending_index)
  end

  local cursor = redis.call('HGET', keys.members, 'index_cursor') or 0
  local next_cursor, ids_and_members = unpack(redis.call('HSCAN', keys.trimmed_pending, cursor, 'COUNT', IDS_INDEXED_PER_CALL))
  for index = 1, #ids_and_members, 2 do
    redis.call('ZADD', keys.pending_index, 0, to_sortable(ids_and_members[index]))
  end
  redis.call('HSET', keys.members, 'index_cursor', next_cursor)
  redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))
  return redis.call('ZCARD', keys.pending_index) == pending_count
end

-- Returns nil if the index turns out to be wrong.
local function list_trimmed()
  local now = now_ms()
  local rows = {}
  local lowest, highest = '[' .. to_sortable(first_id), '[' .. to_sortable(last_id)
  for index, member in ipairs(redis.call('ZRANGE', keys.pending_index, lowest, highest, 'BYLEX', 'LIMIT', 0, limit)) do
    local id = from_sortable(member)
    local owner = redis.call('HGET', keys.trimmed_pending, id)
    if not owner then
      redis.call('UNLINK', keys.pending_index)
      return nil
    end
    rows[index] = { id, owner, idle_time_and_count(id, owner, now) }
  end
  return rows
end

local live_rows
if is_for_member then
  live_rows = redis.call('XPENDING', keys.stream, group_name, first_id, last_id, limit, member_name)
else
  live_rows = redis.call('XPENDING', keys.stream, group_name, first_id, last_id, limit)
end
local trimmed_rows = complete_index() and list_trimmed()
if not trimmed_rows then
  return false
end

local last_hidden = last_hidden_id(keys)
for _, rows in ipairs({ live_rows, trimmed_rows }) do
  for _, row in ipairs(rows) do
    local id = row[1]
    row[5] = (not id_before(last_hidden, id) and is_hidden(keys, id)) and 1 or 0
  end
end
return { live_rows, trimmed_rows }
