-- Drops a policy and its epoch from a stream that has no volume.
-- KEYS: stream, meta, heads.  Returns 0 if it has one after all.
local s = survey(KEYS[1], KEYS[2])
if s.meta.store then return 0 end
if s.epoch then redis.call('XGROUP', 'DESTROY', s.key, EPOCH_GROUP .. s.epoch) end
redis.call('UNLINK', KEYS[2], KEYS[3])
return 1
