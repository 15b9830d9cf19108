-- Makes dead jobs pending again, with their attempts renewed. Returns how many were dead.
-- KEYS: dead, pending, wake, then each job's row.  ARGV: each job's id.
local count = 0
for i, id in ipairs(ARGV) do
  local row = KEYS[i + 3]
  local found = redis.call('HMGET', row, 'attempts', 'group', 'parent')
  if not (found[2] or found[3]) and redis.call('ZREM', KEYS[1], id) == 1 and found[1] then
    redis.call('HSET', row, 'state', 'pending', 'retried_at', found[1])
    redis.call('ZADD', KEYS[2], '0', id)
    redis.call('LPUSH', KEYS[3], '1')
    count = count + 1
  end
end
redis.call('LTRIM', KEYS[3], 0, 63)
return count
