-- Runs right before XREADGROUP, in one transaction with it, so that the group skips no trimmed entry.
--
-- It returns the group's status: the first range of its archive backlog, its position, and how many
-- events its members have. If it reads entries itself, it returns the status and then those entries.

-- This is 0, unless the server refuses transactions and the entries must be read here.
local entries_to_read = ARGV[3]

local stream, group = read_stream_and_group()
backlog_missing_entries(stream, group)

-- The group has been ordered by key since the member last heard. It must not start what it reads here.
if read_order_field() then
  note_unqueued_events()
end

local pending_count = group.pending + redis.call('HLEN', keys.trimmed_pending)
local status = { redis.call('LINDEX', keys.backlog, 0), group.position, pending_count }
if entries_to_read == '0' then
  return status
end
local entries = redis.call('XREADGROUP', 'GROUP', group_name, member_name, 'COUNT', entries_to_read, 'STREAMS', keys.stream, '>')
return { status, entries }
