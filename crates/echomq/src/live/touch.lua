-- Writes something after a batch, for WAIT to wait on, if this server has that batch.
-- KEYS: record.  ARGV: batch number, the record's life in ms.
local latest = tonumber(string.match(redis.call('GET', KEYS[1]) or '', '^%d+'))
if not latest or latest < tonumber(ARGV[1]) then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
