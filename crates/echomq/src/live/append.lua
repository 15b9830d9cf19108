-- Appends a batch of parts, each whole or not at all, and the batch at most once.
-- KEYS: stream, the writer's record; then, if any part has terms: meta, heads, once, once-due,
--   progress; then, if any has jobs: pending, schedule, wake, and a row for each job.
-- ARGV: batch number, the top that the writer last saw, "1" if that top unchanged proves that an
--   earlier try did not land, the record's life in ms, the least that the server's clock may say, "1" to
--   brand; then for each part:
--     the number of arguments after these five, its terms as JSON or "", the two halves of its first
--     id ("" if ids are given), its number of events; a name for each expected key; a payload for each
--     job; and runs of events: their number, their number of fields, the names, then each event's id
--     (if given) and values.
-- Returns "reopen" if this batch has not landed and the writer must start anew, "unknown" if that cannot
-- be told, and otherwise a line "<batch number>" and a verdict line for each part.

local stream, batch, known_top = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local META, HEADS, ONCE, ONCE_DUE, PROGRESS, PENDING, SCHEDULE, WAKE = unpack(KEYS, 3, 10)
local branded, top = ARGV[6] == '1', nil

local function current_top()
  top = top or redis.call('EXISTS', stream) == 0 and '0-0'
    or record(redis.call('XINFO', 'STREAM', stream))['last-generated-id']
  return top
end

local receipt = redis.call('GET', KEYS[2])
local latest = receipt and tonumber(string.match(receipt, '^%d+'))
if latest == batch then return receipt end
if latest and latest > batch then return 'unknown' end
if latest and latest < batch - 1 then return 'reopen' end
if not latest and not (ARGV[3] == '1' and current_top() == known_top) then return 'unknown' end
if known_top ~= '0-0' and redis.call('EXISTS', stream) == 0 then return 'reopen' end

local now = now_ms()
if tonumber(ARGV[5]) > now then return 'clock ' .. digits(now) end

-- Nothing is rolled back, so whatever could fail after the first write is tried here.
local function require(key, kind, ...)
  if kind then
    local found = redis.call('TYPE', key).ok
    if found ~= 'none' and found ~= kind then
      error(redis.error_reply('EMQINVALID ' .. key .. ' holds a ' .. found .. ', not a ' .. kind))
    end
  end
  for _, command in ipairs({ ... }) do
    if not redis.acl_check_cmd(unpack(command)) then
      error(redis.error_reply('NOPERM this user may not run ' .. command[1] .. ' on ' .. key))
    end
  end
end
require(KEYS[2], nil, { 'SET', KEYS[2], '' })
if META then
  require(stream, 'stream', { 'XADD', stream, '*', '', '' }, { 'XRANGE', stream, '-', '+' },
    { 'XINFO', 'STREAM', stream }, { 'XINFO', 'GROUPS', stream }, { 'EXISTS', stream })
  require(META, 'hash', { 'HGETALL', META })
  require(HEADS, 'hash', { 'HSET', HEADS, '', '' }, { 'HGET', HEADS, '' }, { 'HMGET', HEADS, '' }, { 'UNLINK', HEADS })
  require(ONCE, 'hash', { 'HDEL', ONCE, '' }, { 'PEXPIREAT', ONCE, 0 })
  require(ONCE_DUE, 'zset', { 'ZADD', ONCE_DUE, 0, '' }, { 'ZRANGE', ONCE_DUE, 0, 0 }, { 'ZREM', ONCE_DUE, '' },
    { 'ZSCORE', ONCE_DUE, '' })
  require(PROGRESS, 'hash')
end
if PENDING then
  require(PENDING, 'zset')
  require(SCHEDULE, 'zset')
  require(WAKE, 'list', { 'LPUSH', WAKE, '' }, { 'LTRIM', WAKE, 0, 0 })
end

-- The id after (ms, low) on the same node. The sequence carries into the millisecond.
local function step(ms, low)
  if low % 4096 == 4095 then return plus_one(ms), low - 4095 end
  return ms, low + 1
end

-- Writes runs from ARGV[at] to ARGV[stop] under ids from (ms, low), or under their own if ms is nil.
-- Returns the last id, or nil, with nothing written, if the first is not above the top.
local function write(at, stop, ms, low)
  local command, lead = { 'XADD', stream, false }, 3
  if ms and branded then command[4], lead = 'id', 5 end
  local call, front, last, auto = redis.pcall, nil, nil, nil
  local id
  while at <= stop do
    local count, width = tonumber(ARGV[at]), tonumber(ARGV[at + 1])
    local length = lead + 2 * width
    for i = 1, width do command[lead + 2 * i - 1] = ARGV[at + 1 + i] end
    at = at + 2 + width
    for _ = 1, count do
      if not ms then
        command[3], at = ARGV[at], at + 1
      else
        if auto and low % 4096 ~= 4095 then
          low, command[3] = low + 1, auto
          last = last and last < 61 and last + 1 or nil
        else
          if auto then ms, low = step(ms, low) end
          command[3], auto, last = ms .. '-' .. low, ms .. '-*', nil
        end
        if branded then
          if not last then front, last = brand(tonumber(ms), low) end
          command[5] = front .. string.sub(BASE_62, last + 1, last + 1)
        end
      end
      for i = lead + 2, length, 2 do command[i], at = ARGV[at], at + 1 end
      id = call(unpack(command, 1, length))
      if call ~= redis.call then
        if id.err and string.find(id.err, 'equal or smaller', 1, true) then return nil end
        if id.err and string.find(id.err, 'exhausted', 1, true) then return nil end
        if id.err then error(id) end
        call = redis.call
      end
    end
  end
  return id
end

-- Writes a part's events, moving minted ids to right after the top if another writer got ahead.
local function write_events(at, stop, ms, low)
  if at > stop then return 'ok 0-0' end
  local last = write(at, stop, ms, low)
  if not last and not ms then return 'stale ' .. current_top() end
  if not last then
    local top_ms, top_seq = halves(current_top())
    if not smaller(top_ms, branded and digits(LAST_MS - 3) or '18446744073709551610') then return 'full ' .. top end
    if tonumber(top_seq) < LOW then ms, low = step(top_ms, tonumber(top_seq)) else ms = plus_one(top_ms) end
    last = write(at, stop, ms, low)
  end
  top = last
  return 'ok ' .. (ms and ms .. '-' .. low or '0-0')
end

local function check_keys(heads, at)
  local s = survey(stream, META)
  local field = s.meta.policy and cjson.decode(s.meta.policy).key_field
  if type(field) ~= 'string' then return 'keyless' end
  if not s.current or before(follow_heads(s, HEADS, field, 256), s.top) then return 'behind' end
  for i, expected in ipairs(heads) do
    local head = string.match(redis.call('HGET', HEADS, 'k' .. ARGV[at + i - 1]) or '0-0', '^%S+')
    if head ~= expected then return 'key ' .. head .. ' ' .. i - 1 end
  end
end

-- The verdict that stops a part, if any.
local function check(terms, at, row)
  if terms.once and tonumber(redis.call('ZSCORE', ONCE_DUE, terms.once) or 0) > now then
    local first = redis.call('HGET', ONCE, terms.once)
    if first then return 'once ' .. first end
  end
  if terms.progress then
    local reached = redis.call('HGET', PROGRESS, terms.progress[1]) or '0'
    if reached ~= terms.progress[2] then return 'progress ' .. reached end
  end
  if terms.top and terms.top ~= current_top() then return 'top ' .. top end
  for i, job in ipairs(terms.jobs) do
    if job.minted and redis.call('EXISTS', KEYS[row + i - 1]) == 1 then return 'collision' end
  end
  return #terms.heads > 0 and check_keys(terms.heads, at) or nil
end

local function remember(token, window, ids)
  for _, old in ipairs(redis.call('ZRANGE', ONCE_DUE, '-inf', now, 'BYSCORE', 'LIMIT', 0, 8)) do
    redis.call('HDEL', ONCE, old)
    redis.call('ZREM', ONCE_DUE, old)
  end
  redis.call('HSET', ONCE, token, ids)
  redis.call('ZADD', ONCE_DUE, digits(now + window), token)
  local final = digits(redis.call('ZRANGE', ONCE_DUE, -1, -1, 'WITHSCORES')[2])
  redis.call('PEXPIREAT', ONCE, final)
  redis.call('PEXPIREAT', ONCE_DUE, final)
end

-- Returns the places of the jobs that were there already.
local function enqueue(jobs, at, row)
  local known, woken = {}, 0
  for i, job in ipairs(jobs) do
    local key, due = KEYS[row + i - 1], job.at or now + (job.delay or 0)
    if redis.call('EXISTS', key) == 1 then
      known[#known + 1] = ' ' .. i - 1
    else
      redis.call('HSET', key, 'state', due > now and 'scheduled' or 'pending', 'attempts', '0', 'payload', ARGV[at + i - 1])
      if due > now then redis.call('ZADD', SCHEDULE, digits(due), job.id) else redis.call('ZADD', PENDING, '0', job.id) end
      if woken < 64 then woken = woken + 1; redis.call('LPUSH', WAKE, '1') end
    end
  end
  if woken > 0 then redis.call('LTRIM', WAKE, 0, 63) end
  return table.concat(known)
end

local verdicts, at, row = { ARGV[1] }, 7, 11
while at <= #ARGV do
  local stop, ms, low = at + 4 + ARGV[at], ARGV[at + 2] ~= '' and ARGV[at + 2] or nil, tonumber(ARGV[at + 3])
  local verdict
  if ARGV[at + 1] == '' then
    verdict = write_events(at + 5, stop, ms, low)
  else
    local terms = cjson.decode(ARGV[at + 1])
    local payloads = at + 5 + #terms.heads
    verdict = check(terms, at + 5, row) or write_events(payloads + #terms.jobs, stop, ms, low)
    local first = string.match(verdict, '^ok (.*)')
    if first then
      if terms.once then remember(terms.once, terms.window, terms.given or first .. ' ' .. ARGV[at + 4]) end
      if terms.progress then redis.call('HSET', PROGRESS, terms.progress[1], terms.progress[3]) end
      verdict = verdict .. enqueue(terms.jobs, payloads, row)
    end
    row = row + #terms.jobs
  end
  verdicts[#verdicts + 1], at = verdict, stop + 1
end

receipt = table.concat(verdicts, '\n')
redis.call('SET', KEYS[2], receipt, 'PX', ARGV[4])
return receipt
