-- Helpers that enqueue, move and cancel an append's jobs. docs/wire.md describes the queue's keys. They need ids.lua.
--
-- A new job has an `id`, a `row_key`, a `payload`, `is_id_minted`, perhaps a `key`, and either `due_ms` or `delay_ms`.
-- A change has an `id` or a `key`. It moves that job if it has `due_ms` or `delay_ms`, and otherwise cancels it.

local QUEUE_KEY_COUNT = 5

local function name_queue_keys(first_key)
  return {
    pending = KEYS[first_key],
    schedule = KEYS[first_key + 1],
    wake = KEYS[first_key + 2],
    -- A hash from a caller's key to the id of the job that was last enqueued with it.
    ids_by_key = KEYS[first_key + 3],
    -- A row that is found by its key cannot be named in advance. This key never exists, and a missing key makes
    -- a cluster hold the script off while the slot is being moved.
    row_key_prefix = KEYS[first_key + 4],
  }
end

-- Each item of the wake list wakes one idle worker. A worker that wakes takes all it can, so a few are enough.
local MAX_WAKE_ITEMS = 64

-- Two processes on the same node can mint the same id. The later one must not be taken for a duplicate.
local function is_any_minted_id_taken(jobs)
  for _, job in ipairs(jobs) do
    if job.is_id_minted and redis.call('EXISTS', job.row_key) == 1 then
      return true
    end
  end
  return false
end

local function wake_workers(queue, job_count)
  if job_count > 0 then
    for _ = 1, math.min(job_count, MAX_WAKE_ITEMS) do
      redis.call('LPUSH', queue.wake, '1')
    end
    redis.call('LTRIM', queue.wake, 0, MAX_WAKE_ITEMS - 1)
  end
end

-- Puts a job in the set for its time, and returns the state that goes with that.
local function add_to_waiting_set(queue, id, timing, now)
  local due_ms = timing.due_ms or now + timing.delay_ms
  if due_ms > now then
    redis.call('ZADD', queue.schedule, to_digits(due_ms), id)
    return 'scheduled'
  end
  -- With equal scores the set is ordered by id, which is the order in which the jobs were minted.
  redis.call('ZADD', queue.pending, '0', id)
  return 'pending'
end

-- Takes the job with this `id` or `key` out of its set, and returns it. Returns nil unless it was waiting.
local function take_waiting_job(queue, wanted)
  local id = wanted.id or redis.call('HGET', queue.ids_by_key, wanted.key)
  if not id then
    return nil
  end
  local row_key = queue.row_key_prefix .. id
  local state, key, lane, parent = unpack(redis.call('HMGET', row_key, 'state', 'key', 'group', 'parent'))
  local is_waiting = state == 'pending' or state == 'scheduled'
  -- A job in another EchoMQ client's lane or flow has more state than we know how to move.
  local is_foreign = lane or parent
  -- The key may have outlived its job, whose id has since been used for another.
  local has_other_key = wanted.key and key ~= wanted.key
  if not is_waiting or is_foreign or has_other_key then
    return nil
  end
  redis.call('ZREM', queue.pending, id)
  redis.call('ZREM', queue.schedule, id)
  return { id = id, row_key = row_key, key = key }
end

local function delete_job(queue, job)
  redis.call('UNLINK', job.row_key)
  if job.key and redis.call('HGET', queue.ids_by_key, job.key) == job.id then
    redis.call('HDEL', queue.ids_by_key, job.key)
  end
end

-- Other clients' workers leave a finished job's key behind. Each new key clears away a few, so they never pile up.
local function forget_some_finished_keys(queue)
  local KEYS_CHECKED = 3
  local keys_and_ids = redis.call('HRANDFIELD', queue.ids_by_key, KEYS_CHECKED, 'WITHVALUES')
  for index = 1, #keys_and_ids, 2 do
    if redis.call('EXISTS', queue.row_key_prefix .. keys_and_ids[index + 1]) == 0 then
      redis.call('HDEL', queue.ids_by_key, keys_and_ids[index])
    end
  end
end

local function enqueue_job(queue, job, now)
  local replaced = job.key and take_waiting_job(queue, { key = job.key })
  if replaced then
    delete_job(queue, replaced)
  end
  local state = add_to_waiting_set(queue, job.id, job, now)
  redis.call('HSET', job.row_key, 'state', state, 'attempts', '0', 'payload', job.payload)
  if job.key then
    redis.call('HSET', job.row_key, 'key', job.key)
    redis.call('HSET', queue.ids_by_key, job.key, job.id)
    forget_some_finished_keys(queue)
  end
end

-- Returns the indexes, from 0, of the jobs that were there already. Those are left as they were.
local function enqueue_jobs(queue, jobs, now)
  local duplicates = {}
  for index, job in ipairs(jobs) do
    if redis.call('EXISTS', job.row_key) == 1 then
      duplicates[#duplicates + 1] = index - 1
    else
      enqueue_job(queue, job, now)
    end
  end
  wake_workers(queue, #jobs - #duplicates)
  return duplicates
end

-- Returns the indexes, from 0, of the changes whose jobs were not waiting.
local function change_jobs(queue, changes, now)
  local absent = {}
  for index, change in ipairs(changes) do
    local job = take_waiting_job(queue, change)
    if not job then
      absent[#absent + 1] = index - 1
    elseif change.due_ms or change.delay_ms then
      redis.call('HSET', job.row_key, 'state', add_to_waiting_set(queue, job.id, change, now))
      wake_workers(queue, 1)
    else
      delete_job(queue, job)
    end
  end
  return absent
end
