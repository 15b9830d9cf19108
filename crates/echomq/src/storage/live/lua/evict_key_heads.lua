-- Evicts some cold keys, if the key heads hold too many. Returns 1 if another step may evict more.
--
-- Only a key whose last event is archived can go, since the archive must be able to give its head back.
local meta_key = KEYS[2]
local heads_key = KEYS[3]

local max_keys = tonumber(ARGV[1])

-- A hash has no order, so the colder half of a sample stands in for the coldest keys.
local SAMPLE_SIZE = 1000

-- A client of the first release builds the heads again whenever it finds keys evicted, and would never finish
-- if they were evicted again meanwhile. So once it has done that, every head is kept for this long.
local PAUSE_FOR_FIRST_RELEASE_MS = 30 * 24 * 3600 * 1000

local meta_epoch, last_archived, policy_json, totals_json, evicted_field, paused_until = unpack(
  redis.call('HMGET', meta_key, 'epoch', 'last', 'policy', 'totals', 'heads_evicted', 'heads_kept_until'))
local field, epoch, cold_through, record_count =
  unpack(redis.call('HMGET', heads_key, 'field', 'epoch', 'cold_through', 'record_count'))
if not last_archived or not policy_json or not totals_json or epoch ~= meta_epoch then
  return 0
end
if field == evicted_field then
  redis.call('HDEL', meta_key, 'heads_evicted')
  redis.call('HSET', meta_key, 'heads_kept_until', to_digits(now_ms() + PAUSE_FOR_FIRST_RELEASE_MS))
  return 0
end

local policy = cjson.decode(policy_json)
local archive_keeps_all = not policy.discard and type(policy.archive_for_ms) ~= 'number'
local key_count = redis.call('HLEN', heads_key) - (record_count or 0)
if not archive_keeps_all or tonumber(paused_until or 0) > now_ms() or key_count <= max_keys then
  return 0
end

-- The last event of a key may have been lost in a gap, and then only its head knows of it.
local last_gap_end = cjson.decode(totals_json).gaps.last_end

local candidates = {}
local sample = redis.call('HRANDFIELD', heads_key, SAMPLE_SIZE, 'WITHVALUES')
for index = 1, #sample, 2 do
  local name = sample[index]
  local last_id, last_ms = string.match(sample[index + 1], '^((%d+)-%d+) ')
  if string.sub(name, 1, 1) == 'k' and id_before(last_gap_end, last_id) and not id_before(last_archived, last_id) then
    candidates[#candidates + 1] = { name = name, last_id = last_id, last_ms = tonumber(last_ms) }
  end
end
if #candidates == 0 then
  return 0
end
table.sort(candidates, function(left, right)
  return left.last_ms < right.last_ms
end)

local names, names_of_older_ids = {}, {}
cold_through = cold_through or '0-0'
for index = 1, math.min(#candidates, SAMPLE_SIZE / 2) do
  names[index] = candidates[index].name
  names_of_older_ids[index] = 'o' .. string.sub(names[index], 2)
  cold_through = later_id(cold_through, candidates[index].last_id)
end
if string.sub(field, 1, #EVICTING_PREFIX) ~= EVICTING_PREFIX then
  redis.call('HSET', meta_key, 'heads_evicted', field)
  field = EVICTING_PREFIX .. field
end
redis.call('HSET', heads_key, 'field', field, 'cold_through', cold_through)
redis.call('HDEL', heads_key, unpack(names))
forget_older_ids(heads_key, unpack(names_of_older_ids))
return 1
