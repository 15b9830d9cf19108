-- Deletes the group and all its state. Returns 1 if it was there.
local found = survey(STREAM, META).groups[GROUP]
if found then redis.call('XGROUP', 'DESTROY', STREAM, GROUP) end
redis.call('UNLINK', unpack(KEYS, 4))
redis.call('SREM', REGISTRY, unpack(KEYS, 4))
return found and 1 or 0
