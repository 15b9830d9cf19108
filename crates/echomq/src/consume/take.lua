-- Moves the front of the first owed range into a member's hands, unless a peer has.
-- ARGV: where the caller thinks that the range starts, where it should start now, and the ids between.
-- Returns 1 if they are the caller's, and the first owed range.
local after, through = string.match(redis.call('LINDEX', OWED, 0) or '', '^(%S+) (%S+)$')
local taken = after == ARGV[3] and not before(through, ARGV[4])
if taken then
  for i = 5, #ARGV do redis.call('HSET', HELD, ARGV[i], ME) end
  if ARGV[4] == through then redis.call('LPOP', OWED) else redis.call('LSET', OWED, 0, ARGV[4] .. ' ' .. through) end
end
return { taken and 1 or 0, redis.call('LINDEX', OWED, 0) }
