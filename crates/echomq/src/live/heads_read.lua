-- One key's head, and how far the heads are complete.
-- KEYS: stream, meta, heads.  ARGV: key field, key.
local s = survey(KEYS[1], KEYS[2])
local through = heads_through(s, KEYS[3], ARGV[1])
return { s.top, through or '0-0', through and redis.call('HGET', KEYS[3], 'k' .. ARGV[2]) or false }
