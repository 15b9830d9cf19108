-- Helpers for the events that the gateway's clients have deleted. Those are hidden from them, and stay in the log.
--
-- A deleted entry stays in the stream until the archive has it, so a delete can lose nothing (law 3).
-- Two sorted sets say which events are hidden. The helpers take their keys in a table, and need ids.lua.
--
--   deleted_ids    "deleted": the sortable ids of deleted entries that may still be in the stream
--   hidden_ranges  "hidden": all the others, as "<sortable through> <after>". No range touches another.
--
-- The meta hash has these fields, so that nobody has to look into the sets of a stream that hides nothing.
--
--   hidden     "changed" or "saved", by whether the saved positions have what is hidden now
--   unsettled  the lowest of the deleted ids

-- This sorts after the space, and before every digit. So a bound that ends in it takes in the range with that end.
local PAST_RANGE = '!'

local function parse_hidden_range(member)
  return { member = member, through = from_sortable(member), after = string.match(member, ' (%S+)$') }
end

-- Returns the first hidden range that ends at `id` or later, if there is one.
local function first_range_reaching(keys, id)
  local member = redis.call('ZRANGE', keys.hidden_ranges, '[' .. to_sortable(id), '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and parse_hidden_range(member)
end

local function is_hidden(keys, id)
  if redis.call('ZSCORE', keys.deleted_ids, to_sortable(id)) then
    return true
  end
  local range = first_range_reaching(keys, id)
  return range ~= nil and id_before(range.after, id)
end

-- Returns "0-0" if nothing is hidden.
local function last_hidden_id(keys)
  local last_id = '0-0'
  for _, key in ipairs({ keys.deleted_ids, keys.hidden_ranges }) do
    local member = redis.call('ZRANGE', key, -1, -1)[1]
    if member then
      last_id = later_id(last_id, from_sortable(member))
    end
  end
  return last_id
end

-- The ranges that it touches are joined with it, so a queue that deletes all of its events keeps just one.
local function hide_range(keys, after, through)
  while true do
    local neighbour = first_range_reaching(keys, after)
    if not neighbour or id_before(through, neighbour.after) then
      break
    end
    after = earlier_id(after, neighbour.after)
    through = later_id(through, neighbour.through)
    redis.call('ZREM', keys.hidden_ranges, neighbour.member)
  end
  redis.call('ZADD', keys.hidden_ranges, 0, to_sortable(through) .. ' ' .. after)
end

-- Call this after any change to the sets. It writes only what differs, since each write rings the stream's doorbells.
local function note_hidden_changed(keys)
  local noted_state, noted_lowest = unpack(redis.call('HMGET', keys.meta, 'hidden', 'unsettled'))
  if not noted_state then
    redis.call('SADD', keys.key_set, keys.deleted_ids, keys.hidden_ranges)
  end
  if noted_state ~= 'changed' then
    redis.call('HSET', keys.meta, 'hidden', 'changed')
  end

  local lowest = redis.call('ZRANGE', keys.deleted_ids, 0, 0)[1]
  if lowest and from_sortable(lowest) ~= noted_lowest then
    redis.call('HSET', keys.meta, 'unsettled', from_sortable(lowest))
  elseif not lowest and noted_lowest then
    redis.call('HDEL', keys.meta, 'unsettled')
  end
end
