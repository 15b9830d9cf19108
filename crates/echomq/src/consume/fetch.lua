-- Goes in front of XREADGROUP, in one transaction with it.
-- ARGV: how many entries to read here, for where there can be no transaction, or 0.
-- Returns the first owed range, the group's position and how many events are with members; then any entries.
local s, group = enter()
guard(s, group)
local status = { redis.call('LINDEX', OWED, 0), group.position, group.pending + redis.call('HLEN', HELD) }
if ARGV[3] == '0' then return status end
return { status, redis.call('XREADGROUP', 'GROUP', GROUP, ME, 'COUNT', ARGV[3], 'STREAMS', STREAM, '>') }
