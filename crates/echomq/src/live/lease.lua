-- Takes, renews or (with a life of 0) gives up a lease. Returns 0 if it is another's.
-- KEYS: lease.  ARGV: holder, life in ms.
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1
