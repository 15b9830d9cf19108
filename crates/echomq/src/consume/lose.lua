-- Records events that the group was due and can never have. Returns 1 if no member had yet.
-- ARGV: the gap's end, the gap as JSON, and any ids of the caller's that are in it.
finish(ARGV, 5, #ARGV)
if redis.call('HLEN', LOST) >= 1000 then redis.call('HDEL', LOST, redis.call('HRANDFIELD', LOST)) end
return redis.call('HSETNX', LOST, ARGV[3], ARGV[4])
