-- Helpers that show a group as its stock members expect it. They need trimmed_pending.lua and group_keys.lua.
--
-- These fields of the group's hash "state" are for the gateway.
--
--   delivered   "<id> <through>". A backlog's range often ends at an id that no event has. While the group stands
--               between these two, the first is the last event that it was given.
--   starts_new  The group was made at "$" on a new key, before that key was joined to its history.
--   parked      Where the group stood before guard_read.lua parked it. This never outlasts a transaction.
--   gateway     When a stock member last read new events through a gateway.

-- Returns what XINFO must give as the group's last delivered id, if the group is to read on after `position`.
local function last_delivered_id(position)
  local delivered_id, through = string.match(redis.call('HGET', keys.members, 'delivered') or '', '^(%S+) (%S+)$')
  if delivered_id and not id_before(position, delivered_id) and not id_before(through, position) then
    return delivered_id
  end
  return position
end

-- Returns how long a trimmed pending event has been idle, and how often it has been delivered.
local function idle_time_and_count(id, owner, now)
  local delivered_ms, delivery_count = read_delivery(keys, id)
  -- One of our own members keeps its events by showing life, and renews no record.
  local owner_seen_ms = tonumber(redis.call('HGET', keys.members, 'seen:' .. owner) or 0)
  if owner == RELEASED then
    delivered_ms = 0
  end
  return math.max(now - math.max(delivered_ms or 0, owner_seen_ms), 0), delivery_count or 1
end
