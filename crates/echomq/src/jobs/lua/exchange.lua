-- A worker's one call. It settles or extends the jobs that the worker holds, and claims more.
-- The last lines of this file give the steps and the reply.
--
-- A job's `attempts` goes up with every claim, so it also serves as the holder's token. A worker whose
-- lease has run out has an old token, and whatever it says of the job is refused.
--
-- Tokens start again when a finished job's id is enqueued anew. So a worker also numbers its claims, and a
-- row's `claim` field names the worker and the number. That name never repeats, and it must match too.
--
-- The worker's record lists the jobs of its latest claim. The worker keeps a number until a reply tells it
-- that the number is used, so if that reply is lost, its next call gets the same jobs again.
local pending_key = KEYS[1]
local active_key = KEYS[2]
local schedule_key = KEYS[3]
local dead_key = KEYS[4]
local meta_key = KEYS[5]
local wake_key = KEYS[6]
local completed_key = KEYS[7]
local failed_key = KEYS[8]
local ids_by_key_key = KEYS[9]
local record_key = KEYS[10]
-- KEYS[11] never exists. The jobs' rows cannot be named in advance, and a missing key makes a cluster
-- hold this script off while their slot is being moved.

local row_key_prefix = ARGV[1]
local lease_ms = tonumber(ARGV[2])
local max_attempts = tonumber(ARGV[3])
local max_claimed = tonumber(ARGV[4])
local worker_name = ARGV[5]
local claim_number = ARGV[6]
-- From here on come five arguments for each job that the worker holds: its id, its token, the number of its
-- claim, an action, and an error. The action is "extend", "done", "dead", or the delay of a retry in milliseconds.
local FIRST_HELD_JOB_ARGUMENT = 7

-- How long the record outlives the lease, for a worker that is waiting out an outage.
local RECORD_GRACE_MS = 10 * 60 * 1000
local MAX_DUE_JOBS_MOVED = 1000
local MAX_CLAIMED_BYTES = 16 * 1024 * 1024
local LAST_BRANDED_ID = 'JOBAzL8n0Y58m7'

local now = now_ms()
local lease_end = to_digits(now + lease_ms)
local completed_count = 0
local failed_count = 0
-- This becomes the id of a job that this worker must not touch, if it meets one.
local foreign_id = false

local function is_branded(id)
  if #id ~= #LAST_BRANDED_ID or not string.find(id, '^[A-Z][A-Z][A-Z][0-9A-Za-z]+$') then
    return false
  end
  -- The digits are compared byte by byte, since Lua orders strings by the server's locale.
  for index = 4, #id do
    local difference = string.byte(id, index) - string.byte(LAST_BRANDED_ID, index)
    if difference ~= 0 then
      return difference < 0
    end
  end
  return true
end

-- A job with no row has no `state`.
local function read_job(id)
  local row_key = row_key_prefix .. id
  local state, attempts, retried_at, claim, lane, parent, key =
    unpack(redis.call('HMGET', row_key, 'state', 'attempts', 'retried_at', 'claim', 'group', 'parent', 'key'))
  local token = tonumber(attempts) or 0
  local job = { id = id, row_key = row_key, state = state, token = token, claim = claim, key = key }
  -- An operator's retry starts the count again, without making a token repeat.
  job.attempts_made = token - (tonumber(retried_at) or 0)
  -- Other EchoMQ clients have lanes and flows, whose jobs have more state than we know how to move.
  job.is_foreign = lane or parent or (state and not is_branded(id))
  if job.is_foreign then
    foreign_id = id
  end
  return job
end

local function claim_name(number)
  return worker_name .. ':' .. number
end

-- Other EchoMQ clients raise the token and leave `claim` as it was, so neither is enough by itself.
local function was_last_claimed_by(job, token, number)
  return job.token == tonumber(token) and job.claim == claim_name(number)
end

local function move_job(job, from_key, to_key, score, state, last_error)
  redis.call('ZREM', from_key, job.id)
  redis.call('ZADD', to_key, score, job.id)
  redis.call('HSET', job.row_key, 'state', state)
  if last_error then
    redis.call('HSET', job.row_key, 'last_error', last_error)
  end
end

local function give_up(job, last_error)
  move_job(job, active_key, dead_key, '0', 'dead', last_error)
  failed_count = failed_count + 1
end

local function complete(job)
  redis.call('ZREM', active_key, job.id)
  redis.call('DEL', job.row_key)
  -- Another job may have been enqueued under its key while it ran.
  if job.key and redis.call('HGET', ids_by_key_key, job.key) == job.id then
    redis.call('HDEL', ids_by_key_key, job.key)
  end
  completed_count = completed_count + 1
end

-- Returns the ids of the jobs that the worker no longer holds.
local function settle_held_jobs()
  local refused_ids = {}
  for argument = FIRST_HELD_JOB_ARGUMENT, #ARGV, 5 do
    local id, token, number, action, last_error = unpack(ARGV, argument, argument + 4)
    local job = read_job(id)
    if job.state ~= 'active' or not was_last_claimed_by(job, token, number) then
      refused_ids[#refused_ids + 1] = id
    elseif action == 'extend' then
      redis.call('ZADD', active_key, lease_end, id)
    elseif action == 'done' then
      complete(job)
    elseif action == 'dead' then
      give_up(job, last_error)
    else
      move_job(job, active_key, schedule_key, to_digits(now + action), 'scheduled', last_error)
    end
  end
  return refused_ids
end

-- Returns an iterator over the jobs with these ids, which are in the set `set_key`.
-- It drops ids that have no row from the set, and it ends at the first foreign job.
local function jobs_of(set_key, ids)
  local index = 0
  return function()
    while index < #ids do
      index = index + 1
      local job = read_job(ids[index])
      if job.is_foreign then
        return nil
      elseif job.state then
        return job
      end
      redis.call('ZREM', set_key, job.id)
    end
    return nil
  end
end

local function due_jobs(set_key)
  local ids = redis.call('ZRANGE', set_key, '-inf', to_digits(now), 'BYSCORE', 'LIMIT', 0, MAX_DUE_JOBS_MOVED)
  return jobs_of(set_key, ids)
end

local function end_expired_leases()
  for job in due_jobs(active_key) do
    local last_error = 'its worker went silent during attempt ' .. job.attempts_made
    if job.attempts_made >= max_attempts then
      give_up(job, last_error)
    else
      move_job(job, active_key, pending_key, '0', 'pending', last_error)
    end
  end
end

local function release_scheduled_jobs()
  for job in due_jobs(schedule_key) do
    move_job(job, schedule_key, pending_key, '0', 'pending')
  end
end

-- Returns what the worker gets for a job: its id, its token, the number of the attempt, its payload and its key.
local function describe_claim(job)
  return { job.id, job.token, job.attempts_made, redis.call('HGET', job.row_key, 'payload') or '', job.key }
end

local function claim_jobs()
  local claims = {}
  local claimed_bytes = 0
  for job in jobs_of(pending_key, redis.call('ZRANGE', pending_key, 0, max_claimed - 1)) do
    job.token = job.token + 1
    job.attempts_made = job.attempts_made + 1
    redis.call('ZREM', pending_key, job.id)
    redis.call('ZADD', active_key, lease_end, job.id)
    redis.call('HSET', job.row_key, 'state', 'active', 'attempts', job.token, 'claim', claim_name(claim_number))
    local claim = describe_claim(job)
    claims[#claims + 1] = claim
    claimed_bytes = claimed_bytes + #claim[4]
    if claimed_bytes > MAX_CLAIMED_BYTES then
      break
    end
  end
  return claims
end

-- The record is a claim's number, and then " <id>=<token>" for each of its jobs.
local function write_record(claims)
  local words = { claim_number }
  for _, claim in ipairs(claims) do
    words[#words + 1] = claim[1] .. '=' .. claim[2]
  end
  redis.call('SET', record_key, table.concat(words, ' '), 'PX', to_digits(lease_ms + RECORD_GRACE_MS))
end

-- Hands over again the jobs of a claim whose reply was lost, except those that have been claimed since.
-- Their leases may have run out meanwhile, and even left them dead. But they never ran, so they come back.
local function repeat_claim(recorded_jobs)
  local set_key_by_state = { active = active_key, pending = pending_key, dead = dead_key }
  local claims = {}
  for id, token in string.gmatch(recorded_jobs, ' (%w+)=(%d+)') do
    local job = read_job(id)
    local set_key = set_key_by_state[job.state]
    local is_retried_by_operator = job.attempts_made == 0
    if set_key and was_last_claimed_by(job, token, claim_number) and not is_retried_by_operator then
      move_job(job, set_key, active_key, lease_end, 'active')
      claims[#claims + 1] = describe_claim(job)
    end
  end
  return claims
end

-- Returns the jobs that the worker is to run, and whether its claim number is now used.
local function claim_once(may_claim)
  local recorded_number, recorded_jobs = string.match(redis.call('GET', record_key) or '0', '^(%d+)(.*)$')
  local claims_ahead = tonumber(claim_number) - tonumber(recorded_number)
  if claims_ahead < 0 then
    -- This call was held up on the way, and nobody is waiting for its reply.
    return {}, true
  elseif claims_ahead == 0 and recorded_jobs ~= '' then
    return repeat_claim(recorded_jobs), true
  end

  local claims = {}
  if may_claim then
    end_expired_leases()
    release_scheduled_jobs()
    claims = claim_jobs()
  end
  -- A higher number shows that the recorded jobs arrived. They must leave the record, or a call that was
  -- held up could bring back one that has since been given up on.
  if #claims > 0 or recorded_jobs ~= '' then
    write_record(claims)
  end
  return claims, #claims > 0
end

local refused_ids = settle_held_jobs()

local is_paused = redis.call('HEXISTS', meta_key, 'paused') == 1
local claims, is_claim_number_used = claim_once(max_claimed > 0 and not is_paused)

if completed_count > 0 then
  redis.call('HINCRBY', completed_key, 'count', completed_count)
end
if failed_count > 0 then
  redis.call('HINCRBY', failed_key, 'count', failed_count)
end

local pending_count = redis.call('ZCARD', pending_key)
local next_due_ms = redis.call('ZRANGE', schedule_key, 0, 0, 'WITHSCORES')[2]
-- With nothing left to claim, the items of the wake list would only wake workers in vain.
if max_claimed > 0 and pending_count == 0 and not next_due_ms then
  redis.call('DEL', wake_key)
end

local ms_until_due = false
if next_due_ms and not is_paused then
  ms_until_due = math.max(0, math.ceil(next_due_ms - now))
end
local unfinished_count = pending_count + redis.call('ZCARD', active_key) + redis.call('ZCARD', schedule_key)
return { claims, is_claim_number_used and 1 or 0, refused_ids, foreign_id, ms_until_due, unfinished_count }
