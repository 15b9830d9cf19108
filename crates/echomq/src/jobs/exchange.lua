-- A worker's one call: it settles and extends the jobs that it holds, and claims more.
-- A job's `attempts` is its holder's token. `retried_at` is that number as of an operator's last
-- retry, so that the limit starts again and a token still never repeats.
-- KEYS: pending, active, schedule, dead, meta, wake, completed, failed, and a key that never exists.
--   The rows cannot be named in advance; the absent key makes a cluster hold this off while their slot moves.
-- ARGV: the rows' key prefix, the lease in ms, the most attempts, how many to claim; then for each held
--   job: its id, its token, "done", "dead", "extend" or a retry's delay in ms, and a reason.
-- Returns the claimed jobs (id, token, attempt, payload), the ids that were refused, the id of a row that
-- is not ours to run, the ms until a job is next due, and how many are waiting or running.
local PENDING, ACTIVE, SCHEDULE, DEAD, META, WAKE, COMPLETED, FAILED = unpack(KEYS)
local prefix, most, wanted = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4])
local now = now_ms()
local lease_end = digits(now + ARGV[2])
local claimed, refused, foreign, completed, failed = {}, {}, false, 0, 0

-- Bytes are compared one by one, since Lua orders strings by the server's locale.
local function is_branded(id)
  if #id ~= 14 or not string.find(id, '^[A-Z][A-Z][A-Z][0-9A-Za-z]+$') then return false end
  for i = 4, 14 do
    local difference = string.byte(id, i) - string.byte('JOBAzL8n0Y58m7', i)
    if difference ~= 0 then return difference < 0 end
  end
  return true
end

local function row(id)
  local found = redis.call('HMGET', prefix .. id, 'state', 'attempts', 'retried_at', 'group', 'parent')
  local other = found[4] or found[5] or (found[1] and not is_branded(id))
  if other then foreign = id end
  return found[1], tonumber(found[2]) or 0, tonumber(found[3]) or 0, other
end

local function move(id, from, to, score, state, reason)
  redis.call('ZREM', from, id)
  redis.call('ZADD', to, score, id)
  redis.call('HSET', prefix .. id, 'state', state)
  if reason then redis.call('HSET', prefix .. id, 'last_error', reason) end
  if to == DEAD then failed = failed + 1 end
end

for i = 5, #ARGV, 4 do
  local id, action = ARGV[i], ARGV[i + 2]
  local state, token = row(id)
  if state ~= 'active' or token ~= tonumber(ARGV[i + 1]) then
    refused[#refused + 1] = id
  elseif action == 'extend' then
    redis.call('ZADD', ACTIVE, lease_end, id)
  elseif action == 'done' then
    redis.call('ZREM', ACTIVE, id)
    redis.call('DEL', prefix .. id)
    completed = completed + 1
  elseif action == 'dead' then
    move(id, ACTIVE, DEAD, '0', 'dead', ARGV[i + 3])
  else
    move(id, ACTIVE, SCHEDULE, digits(now + action), 'scheduled', ARGV[i + 3])
  end
end

-- Calls `visit` for each id that has a row of ours, and drops those that have no row.
local function each(set, ids, visit)
  for _, id in ipairs(ids) do
    local state, attempts, retried_at, other = row(id)
    if other then return end
    if not state then redis.call('ZREM', set, id) elseif visit(id, attempts, attempts - retried_at) then return end
  end
end

local function due(set)
  return redis.call('ZRANGE', set, '-inf', digits(now), 'BYSCORE', 'LIMIT', 0, 1000)
end

local paused = redis.call('HEXISTS', META, 'paused') == 1
if wanted > 0 and not paused then
  each(ACTIVE, due(ACTIVE), function(id, _, made)
    local reason = 'its worker went silent during attempt ' .. made
    if made >= most then move(id, ACTIVE, DEAD, '0', 'dead', reason) else move(id, ACTIVE, PENDING, '0', 'pending', reason) end
  end)
  each(SCHEDULE, due(SCHEDULE), function(id) move(id, SCHEDULE, PENDING, '0', 'pending') end)
  local bytes = 0
  each(PENDING, redis.call('ZRANGE', PENDING, 0, wanted - 1), function(id, attempts, made)
    redis.call('ZREM', PENDING, id)
    redis.call('ZADD', ACTIVE, lease_end, id)
    redis.call('HSET', prefix .. id, 'state', 'active', 'attempts', attempts + 1)
    local payload = redis.call('HGET', prefix .. id, 'payload') or ''
    claimed[#claimed + 1], bytes = { id, attempts + 1, made + 1, payload }, bytes + #payload
    return bytes > 16777216
  end)
end

if completed > 0 then redis.call('HINCRBY', COMPLETED, 'count', completed) end
if failed > 0 then redis.call('HINCRBY', FAILED, 'count', failed) end
local waiting, soonest = redis.call('ZCARD', PENDING), redis.call('ZRANGE', SCHEDULE, 0, 0, 'WITHSCORES')[2]
-- With nothing to claim, old tokens would only wake workers for nothing.
if waiting == 0 and wanted > 0 and not soonest then redis.call('DEL', WAKE) end
local left = waiting + redis.call('ZCARD', ACTIVE) + redis.call('ZCARD', SCHEDULE)
return { claimed, refused, foreign, not paused and soonest and math.max(0, math.ceil(soonest - now)) or false, left }
