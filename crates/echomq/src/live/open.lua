-- Makes a writer's record, which its appends need, and returns the stream's top.
-- KEYS: stream, meta, record.  ARGV: the record's life in ms.
local s = survey(KEYS[1], KEYS[2])
redis.call('SET', KEYS[3], '0', 'NX', 'PX', ARGV[1])
return s.top
