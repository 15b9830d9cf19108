-- Hands some dead letters back to the group, with their attempts renewed. Returns how many.
-- ARGV: the last dead letter to consider.
enter()
local letters = redis.call('XRANGE', DEAD, '-', ARGV[3], 'COUNT', 16)
for _, letter in ipairs(letters) do
  local fields = record(letter[2])
  redis.call('HSET', COPIES, fields.entry, fields.event)
  redis.call('HSET', HELD, fields.entry, RELEASED)
  redis.call('XDEL', DEAD, letter[1])
end
return #letters
