-- Deletes the entities' snapshots, and notes that the server gives nobody the events of an erasure any more.
local meta_key = KEYS[2]
local snapshots_key = KEYS[3]

local generation = ARGV[1]

redis.call('UNLINK', snapshots_key)
-- If the server knows of a later erasure, that is still to be cleared. If it knows of none, its state is another key's.
if redis.call('HGET', meta_key, 'erasure') == generation then
  redis.call('HSET', meta_key, 'erasure_cleared', generation)
end
return 1
