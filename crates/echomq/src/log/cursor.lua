-- Saves a cursor. At the top, it also saves how many entries it has passed: should they all be
-- trimmed, that shows that it missed none.
-- KEYS: stream, meta, cursors.  ARGV: name, id.
local s = survey(KEYS[1], KEYS[2])
return redis.call('HSET', KEYS[3], ARGV[1], ARGV[2] == s.top and s.top .. ' ' .. digits(s.added) or ARGV[2])
