-- One bounded step of retention. It reads the policy and the watermark here, on the server, so a
-- caller that stalled for any length of time still cannot trim what is not archived.
-- KEYS: stream, meta, heads, then each group's owed list and held hash.
-- ARGV: the id that the key heads should reach, a policy to try without trimming or "", then each group's name.
-- Returns the number removed and 1 if there is more to do; for a trial, the bounds that `bounds` gives.
local STEP, EXACT_STEP = 50000, 200
local s, trial = survey(KEYS[1], KEYS[2]), ARGV[2] ~= ''
if not trial and not (s.current and s.meta.policy and not s.meta.claim) then return { 0, 0 } end
local policy = cjson.decode(trial and ARGV[2] or s.meta.policy)
for name, value in pairs(policy) do
  if value == cjson.null then policy[name] = nil end
end
local now, more = now_ms(), false

local keys = {}
for i = 3, #ARGV do keys[ARGV[i]] = { owed = KEYS[2 * i - 2], held = KEYS[2 * i - 1] } end

-- Whoever is passed or left without the events must be able to tell exactly which ones went.
local exact = policy.exact or policy.discard or policy.pass_groups

-- How many of the oldest entries hold `bytes`, up to `most`. They may be far larger than the average.
local function fewest(most, bytes)
  local count, start = 0, '-'
  most = math.min(most, 4096)
  while bytes > 0 and count < most do
    local entries = redis.call('XRANGE', s.key, start, '+', 'COUNT', math.min(32, most - count))
    if #entries == 0 then break end
    for _, entry in ipairs(entries) do
      if bytes > 0 then count, start = count + 1, '(' .. entry[1] end
      for i = 2, #entry[2], 2 do bytes = bytes - #entry[2][i] - 4 end
    end
  end
  return count
end

-- The last id that may go at all; the last that is too old; and how many entries are too many.
local function bounds(free)
  for _, group in ipairs(s.groups) do
    if not (policy.pass_groups and (trial or keys[group.name])) then
      free = earlier(free, group.position)
      if group.pending > 0 then free = earlier(free, predecessor(redis.call('XPENDING', s.key, group.name)[2])) end
    end
  end
  local old, excess = '0-0', policy.max_len and s.length - policy.max_len or 0
  if policy.max_age_ms and now > policy.max_age_ms then
    old = earlier(free, digits(now - policy.max_age_ms - 1) .. '-' .. LAST_HALF)
  end
  if policy.max_bytes and s.length > 0 then
    local used = redis.call('MEMORY', 'USAGE', s.key, 'SAMPLES', policy.exact and 0 or 1000)
    local over = math.ceil(s.length * (used - policy.max_bytes) / used)
    -- Entries differ in size, so the estimate is approached by halves.
    if not trial and over > 100 then over = math.max(100, math.ceil(over / 2)) end
    if exact and not trial and over > 0 then over = fewest(over, used - policy.max_bytes) end
    excess = math.max(excess, over)
  end
  return free, old, math.max(excess, 0)
end

if trial then return { bounds(s.top) } end
if now - tonumber(s.meta.swept or 0) > 10000 then redis.call('HSET', KEYS[2], 'swept', digits(now)) end

local free = policy.discard and s.top or s.meta.last or '0-0'
if policy.key_field then
  local through, stuck = follow_heads(s, KEYS[3], policy.key_field, 2048)
  if not stuck then free, more = earlier(free, through), before(through, earlier(ARGV[1], s.top)) end
end

-- Removes up to `count` of the oldest entries, none after `through`. Returns an id that none is after.
local function cut(through, count)
  if count == 0 or not s.first or before(through, s.first) then return nil end
  local last = redis.call('XREVRANGE', s.key, through, '-', 'COUNT', 1)[1][1]
  if not exact then
    local ms, seq = halves(last)
    local floor = seq == LAST_HALF and last or ms .. '-' .. plus_one(seq)
    return redis.call('XTRIM', s.key, 'MINID', '~', floor, 'LIMIT', count) > 0 and last or nil
  end
  -- Whole nodes go first, but never the final entry, whose id is wanted.
  if count > 1 then count = count - redis.call('XTRIM', s.key, 'MINID', '~', last, 'LIMIT', count - 1) end
  local rest = redis.call('XRANGE', s.key, '-', last, 'COUNT', math.min(count, EXACT_STEP))
  redis.call('XTRIM', s.key, 'MAXLEN', redis.call('XLEN', s.key) - #rest)
  return rest[#rest][1]
end

local old, excess
free, old, excess = bounds(free)
local trimmed = cut(old, STEP) or cut(free, math.min(excess, STEP))
if not trimmed then return { 0, more and 1 or 0 } end

local length = s.length
s = survey(KEYS[1], KEYS[2])
if s.meta.trimmed and before(trimmed, s.meta.trimmed) then trimmed = s.meta.trimmed end
if s.first then trimmed = earlier(trimmed, predecessor(s.first)) end
redis.call('HSET', KEYS[2], 'trimmed', trimmed, 'removed', s.removed, 'ours', (s.meta.ours or 0) + length - s.length)

for _, group in ipairs(policy.pass_groups and s.groups or {}) do
  local own = keys[group.name]
  if own and before(group.position, trimmed) then pass(s, group, own.owed, trimmed) end
  -- A stock client's XAUTOCLAIM would forget these, so they leave the pending list now.
  local pending = own and group.pending > 0 and redis.call('XPENDING', s.key, group.name, '-', trimmed, group.pending)
  for _, entry in ipairs(pending or {}) do
    redis.call('HSET', own.held, entry[1], entry[2])
    redis.call('XACK', s.key, group.name, entry[1])
  end
end
return { length - s.length, (more or policy.max_bytes or length - s.length >= EXACT_STEP or old ~= '0-0') and 1 or 0 }
