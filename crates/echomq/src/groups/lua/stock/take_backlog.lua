-- Delivers the events at the front of the archive backlog to a stock member, unless a peer has taken them first.
--
-- Returns 1 if they are now the member's, and the range that is then first in the backlog.

-- This is the range that has been read for the member. It must be the very front of the backlog.
local taken_after = ARGV[3]
local taken_through = ARGV[4]
local is_without_acks = ARGV[5] == '1'
-- From here on come the ids of the events in that range that are not hidden.
local FIRST_ID_ARGUMENT = 6

local ids = { unpack(ARGV, FIRST_ID_ARGUMENT) }

-- The server's own list takes the entries that are in the stream, and drops any others that it had.
-- So no event is ever pending in both lists. Returns the set of those that it took.
local function make_live_entries_pending()
  local is_live = {}
  local has_live = #redis.call('XRANGE', keys.stream, ids[1], ids[#ids], 'COUNT', 1) > 0
  if has_live or #redis.call('XPENDING', keys.stream, group_name, ids[1], ids[#ids], 1) > 0 then
    local claim = { 'XCLAIM', keys.stream, group_name, member_name, 0, unpack(ids) }
    for _, option in ipairs({ 'FORCE', 'RETRYCOUNT', 1, 'JUSTID' }) do
      claim[#claim + 1] = option
    end
    local live_ids = redis.call(unpack(claim))
    for _, id in ipairs(live_ids) do
      is_live[id] = true
    end
    forget_events(live_ids)
  end
  return is_live
end

local function make_pending(now)
  local is_live = make_live_entries_pending()
  local record = delivery_record(now, 1)
  local ids_and_members = {}
  local ids_and_records = {}
  local size = 0
  for _, id in ipairs(ids) do
    if not is_live[id] then
      ids_and_members[size + 1], ids_and_members[size + 2] = id, member_name
      ids_and_records[size + 1], ids_and_records[size + 2] = id, record
      size = size + 2
    end
  end
  if size > 0 then
    add_trimmed_pending(keys, ids_and_members)
    redis.call('HSET', keys.deliveries, unpack(ids_and_records))
  end
end

if not take_backlog_front(taken_after, taken_through) then
  return { 0, redis.call('LINDEX', keys.backlog, 0) }
end

if #ids > 0 and not is_without_acks then
  make_pending(now_ms())
end
local last_delivered = ids[#ids] or last_delivered_id(taken_after)
redis.call('HSET', keys.members, 'delivered', last_delivered .. ' ' .. taken_through)
return { 1, redis.call('LINDEX', keys.backlog, 0) }
