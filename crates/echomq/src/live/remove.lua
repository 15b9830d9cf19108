-- Deletes a stream and all our state for it.
-- KEYS: stream, meta, then the other keys.  ARGV: the store that the caller has dealt with, or "".
-- Returns 0, with nothing deleted, if the stream has been bound to another store meanwhile.
local s = survey(KEYS[1], KEYS[2])
if s.meta.store and s.meta.store ~= ARGV[1] then return 0 end
for _, key in ipairs(KEYS) do redis.call('UNLINK', key) end
return 1
