-- Returns what the server's own XINFO does not know of a group: its last delivered id as a stock member should
-- see it, its position in the stream, its archive backlog, how many events are pending, and how many of those are trimmed.
local _, group = read_stream_and_group()
local backlog = redis.call('LRANGE', keys.backlog, 0, -1)
local reads_after = string.match(backlog[1] or group.position, '^%S+')
local trimmed_count = redis.call('HLEN', keys.trimmed_pending)
return { last_delivered_id(reads_after), group.position, backlog, group.pending + trimmed_count, trimmed_count }
