-- Saves an entity's snapshot, and drops others at random to stay within the bound.
--
-- The hash has a field for each snapshot, and "~bytes" for the size of them all.
local meta_key = KEYS[2]
local snapshots_key = KEYS[3]
-- This is a set of the stream's further keys, so that removing the stream can find them all.
local key_set_key = KEYS[4]

local epoch = ARGV[1]
local name = ARGV[2]
local snapshot = ARGV[3]
local max_bytes = tonumber(ARGV[4])
local erasure_generation = ARGV[5]

local MAX_DROPPED = 1000

local function stored_bytes(field)
  local length = redis.call('HSTRLEN', snapshots_key, field)
  return length > 0 and length + #field or 0
end

-- A stream that has been removed must not get a key of ours again.
if redis.call('HGET', meta_key, 'epoch') ~= epoch then
  return 0
end
-- A state from before an erasure may hold what was erased.
if (redis.call('HGET', meta_key, 'erasure') or '0') ~= erasure_generation then
  return 0
end

local bytes = (redis.call('HGET', snapshots_key, '~bytes') or 0) - stored_bytes(name)
redis.call('HDEL', snapshots_key, '~bytes', name)
local room_needed = #name + #snapshot
if bytes + room_needed > max_bytes then
  for _, field in ipairs(redis.call('HRANDFIELD', snapshots_key, MAX_DROPPED)) do
    if bytes + room_needed > max_bytes then
      bytes = bytes - stored_bytes(field)
      redis.call('HDEL', snapshots_key, field)
    end
  end
end

if bytes + room_needed <= max_bytes then
  bytes = bytes + room_needed
  redis.call('HSET', snapshots_key, name, snapshot)
end
redis.call('HSET', snapshots_key, '~bytes', to_digits(bytes))
redis.call('SADD', key_set_key, snapshots_key)
return 1
