-- Evicts some cold keys, if the key heads hold too many. Returns 1 if another step may evict more.
--
-- Only a key whose last event is archived can go, since the archive must be able to give its head back.
local meta_key = KEYS[2]
local heads_key = KEYS[3]

local max_keys = tonumber(ARGV[1])

-- A hash has no order, so the colder half of a sample stands in for the coldest keys.
local SAMPLE_SIZE = 1000

local meta_epoch, last_archived, policy_json = unpack(redis.call('HMGET', meta_key, 'epoch', 'last', 'policy'))
local field, epoch, cold_through = unpack(redis.call('HMGET', heads_key, 'field', 'epoch', 'cold_through'))
local is_archived = last_archived and policy_json and not cjson.decode(policy_json).discard
if not is_archived or epoch ~= meta_epoch or redis.call('HLEN', heads_key) <= max_keys then
  return 0
end

local candidates = {}
local sample = redis.call('HRANDFIELD', heads_key, SAMPLE_SIZE, 'WITHVALUES')
for index = 1, #sample, 2 do
  local name = sample[index]
  local last_id, last_ms = string.match(sample[index + 1], '^((%d+)-%d+) ')
  if string.sub(name, 1, 1) == 'k' and not id_before(last_archived, last_id) then
    candidates[#candidates + 1] = { name = name, last_id = last_id, last_ms = tonumber(last_ms) }
  end
end
if #candidates == 0 then
  return 0
end
table.sort(candidates, function(left, right)
  return left.last_ms < right.last_ms
end)

local names = {}
cold_through = cold_through or '0-0'
for index = 1, math.min(#candidates, SAMPLE_SIZE / 2) do
  names[index] = candidates[index].name
  cold_through = later_id(cold_through, candidates[index].last_id)
end
if string.sub(field, 1, #EVICTING_PREFIX) ~= EVICTING_PREFIX then
  field = EVICTING_PREFIX .. field
end
redis.call('HSET', heads_key, 'field', field, 'cold_through', cold_through)
redis.call('HDEL', heads_key, unpack(names))
return 1
