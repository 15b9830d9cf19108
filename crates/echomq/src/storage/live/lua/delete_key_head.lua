-- Deletes the head of a key whose events have all been erased, unless the key has had another since.
local heads_key = KEYS[3]

local key = ARGV[1]
local seen_last_id = ARGV[2]

if last_id_of_key(heads_key, key) == seen_last_id then
  redis.call('HDEL', heads_key, 'k' .. key)
  forget_older_ids(heads_key, 'o' .. key)
end
return 1
