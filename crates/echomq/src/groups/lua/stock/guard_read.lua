-- Runs right before a stock member's XREADGROUP, in one transaction with it.
--
-- A stock member cannot hold newer events back, as ours do. So if the group has older ones to get first, this parks
-- it at the top, where that read finds nothing. unpark.lua, which follows the read, puts it back.
--
-- It returns what comes first: "reconcile", "released", "backlog", "live", or "refused" if the group is ordered by
-- key. Then come the stream's top, the backlog's first range, 1 if any event is hidden, and the generation of the last
-- erasure. If it reads entries itself, it returns that list and then those.

-- This is 0 if a command follows that reads them.
local entries_to_read = ARGV[3]
local is_without_acks = ARGV[4] == '1'

local stream, group = read_stream_and_group()

local function start_after_history()
  if redis.call('HDEL', keys.members, 'starts_new') == 1 and id_before(group.position, stream.meta.absent or '0-0') then
    group.position = stream.meta.absent
    redis.call('XGROUP', 'SETID', keys.stream, group_name, group.position)
    redis.call('UNLINK', keys.backlog)
  end
end

-- XREADGROUP would deliver entries that are hidden but still in the stream. A read of the backlog leaves them out.
local function backlog_hidden_entries()
  local last_hidden = earlier_id(last_hidden_id(keys), stream.top)
  if id_before(group.position, last_hidden) and #redis.call('XRANGE', keys.stream, '(' .. group.position, last_hidden, 'COUNT', 1) > 0 then
    backlog_and_move_group(stream, group, keys.backlog, last_hidden)
  end
end

local function find_what_comes_first()
  if read_order_field() then
    return 'refused'
  end
  if stream.meta.store and not stream.meta_is_current then
    return 'reconcile'
  end
  -- The server knows of no history. After a wipe, or under a pattern, the store may have one all the same.
  if not stream.meta.store and stream.entries_added > 0 and redis.call('HEXISTS', keys.members, 'starts_new') == 0 then
    return 'reconcile'
  end
  if stream.meta.store then
    start_after_history()
    backlog_missing_entries(stream, group)
  end
  if stream.meta.hidden then
    backlog_hidden_entries()
  end

  -- These are events that a wipe or a redrive has left with no member. A stock member may never think of claiming.
  if redis.call('HRANDFIELD', keys.trimmed_pending, 1, 'WITHVALUES')[2] == RELEASED then
    return 'released'
  end
  if redis.call('EXISTS', keys.backlog) == 1 then
    return 'backlog'
  end
  return 'live'
end

-- A stream that has just been detached must not get a key of ours again.
if stream.meta.store and not read_order_field() and redis.call('HSET', keys.members, 'gateway', to_digits(now_ms())) == 1 then
  redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))
end
local comes_first = find_what_comes_first()
local first_backlog_range = redis.call('LINDEX', keys.backlog, 0)
local status = { comes_first, stream.top, first_backlog_range, stream.meta.hidden and 1 or 0, stream.meta.erasure or 0 }

if entries_to_read == '0' then
  if comes_first ~= 'live' then
    -- Moving the group may have changed its count of entries read, so that is read again.
    local _, moved = read_stream_and_group()
    redis.call('HSET', keys.members, 'parked', moved.position .. ' ' .. to_digits(math.max(moved.entries_read or -1, -1)))
    redis.call('XGROUP', 'SETID', keys.stream, group_name, '$')
  end
  return status
end

if comes_first ~= 'live' then
  return { status, false }
end
local read = { 'XREADGROUP', 'GROUP', group_name, member_name, 'COUNT', entries_to_read, 'STREAMS', keys.stream, '>' }
if is_without_acks then
  table.insert(read, 5, 'NOACK')
end
return { status, redis.call(unpack(read)) }
