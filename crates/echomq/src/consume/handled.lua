-- Records an event as handled, and forgets a few that were handled too long ago.
-- KEYS: the record, the stream's set of further keys.  ARGV: the id, how long to remember in ms.
local now = now_ms()
local old = redis.call('ZRANGE', KEYS[1], '-inf', digits(now - ARGV[2]), 'BYSCORE', 'LIMIT', 0, 16)
if #old > 0 then redis.call('ZREM', KEYS[1], unpack(old)) end
redis.call('SADD', KEYS[2], KEYS[1])
return redis.call('ZADD', KEYS[1], digits(now), ARGV[1])
