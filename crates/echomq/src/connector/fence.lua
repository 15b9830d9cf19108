-- Claims the version fence if it is absent, and returns what it holds.
-- KEYS: the fence.  ARGV: our version.
redis.call('SET', KEYS[1], ARGV[1], 'NX')
return redis.call('GET', KEYS[1])
