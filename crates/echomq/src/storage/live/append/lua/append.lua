-- Appends a batch at most once, and each of its parts whole or not at all (law 2).
--
-- It answers with a receipt: a line with the batch's number, and then an outcome line for each part.
--   ok <first id> <note>...  It landed. The id is "0-0" unless ids were minted. A note is "duplicate:<index>" for a job
--                            that was there, "absent:<index>" for a change whose job was not waiting, or "unkeyed" if
--                            it expected a key's head and has an event with no key.
--   once <content> <ids>     Its token has been used, by an append that got these ids. The content of the two
--                            is "same", "different" or "unknown".
--   top <id>                 The top is not the expected one.
--   key <id> <index>         That key's last event is not the expected one.
--   progress <value>         The counter is not at the expected value.
--   stale <top>              The given ids are not above the top.
--   full <top>               No id is left above the top.
--   keyless                  It expects a key's head, and the stream has no key field.
--   behind                   The key heads must catch up first.
--   cold                     An expected key may have been evicted from the heads, and must be looked up first.
--   unheld <index>           The member no longer holds that event of those to ack.
--   collision                A minted job id is taken.
--
-- Or it writes nothing, and answers with a single line.
--   reopen                   The batch has not landed, but the server has lost earlier writes.
--   unknown                  The record cannot tell whether an earlier try landed.
--   clock <ms>               The server's clock, which is far behind the writer's.
local target = { key = KEYS[1], branded = ARGV[6] == '1' }
local record_key = KEYS[2]
-- These are given unless the batch is a single part with no extras.
local state_keys = KEYS[3] and { meta = KEYS[3], heads = KEYS[4], once = KEYS[5], once_due = KEYS[6], progress = KEYS[7] }

local batch_number = ARGV[1]
-- This is the top as of the writer's batch before this one.
local known_top = ARGV[2]
-- If this is set, a top that is still the known one proves that no earlier try has landed.
local top_is_proof = ARGV[3] == '1'
local record_life_ms = ARGV[4]
local earliest_server_ms = tonumber(ARGV[5])
-- ARGV[6] says whether minted ids are branded.
-- If the batch has jobs, the queue's keys start at this place in KEYS. The key of each new job's row follows them.
local first_queue_key = tonumber(ARGV[7])
local queue = first_queue_key and name_queue_keys(first_queue_key)
local next_row_key = first_queue_key and first_queue_key + QUEUE_KEY_COUNT
-- These are the members whose events the batch acks. ack_cause.lua describes them.
local ackers = ARGV[8] ~= '' and cjson.decode(ARGV[8]) or {}
-- The parts come last.
local next_argument = 9

-- Returns the answer if the batch must not be written now, and nil if it must.
-- A batch is written on top of the one before it, and never twice. That is what makes it land once.
local function answer_from_record()
  local receipt = redis.call('GET', record_key)
  if receipt then
    local batches_ahead = tonumber(batch_number) - tonumber(string.match(receipt, '^%d+'))
    if batches_ahead == 0 then
      -- An earlier try landed, and its reply was lost.
      return receipt
    elseif batches_ahead < 0 then
      -- This try was held up on the way, and the writer has since gone on.
      return 'unknown'
    elseif batches_ahead > 1 then
      -- The server has lost batches that it had acknowledged, as after a failover.
      return 'reopen'
    end
  else
    -- The record has expired, or the server has lost it. An earlier try that landed would have moved the top.
    local has_surely_not_landed = top_is_proof and current_top(target) == known_top
    if not has_surely_not_landed then
      return 'unknown'
    end
  end

  -- If the stream was deleted, its archive may hold later ids than these. The writer must look first.
  if known_top ~= '0-0' and redis.call('EXISTS', target.key) == 0 then
    return 'reopen'
  end
  return nil
end

local function take_argument()
  next_argument = next_argument + 1
  return ARGV[next_argument - 1]
end

-- Decodes a part's conditions and jobs, and takes the arguments and the keys that belong to them.
local function take_extras(json)
  local extras = cjson.decode(json)
  extras.expected_keys = {}
  for index = 1, #extras.expected_heads do
    extras.expected_keys[index] = take_argument()
  end
  for _, job in ipairs(extras.jobs) do
    job.payload = take_argument()
    job.row_key = KEYS[next_row_key]
    next_row_key = next_row_key + 1
  end
  for _, ack in ipairs(extras.acks) do
    ack.acker = ackers[ack.acker]
  end
  return extras
end

-- A part is five arguments and then a body. The body holds a key for each expected head, a payload for
-- each job, and then the runs of events that write_events.lua describes.
local function take_part()
  local body_length = tonumber(take_argument())
  local extras_json = take_argument()
  local first_ms = take_argument()
  local first_low_bits = take_argument()
  local event_count = take_argument()

  local part = { event_count = event_count, last_argument = next_argument + body_length - 1 }
  -- The halves of the first id are empty if the caller gave the ids.
  if first_ms ~= '' then
    part.first_ms = first_ms
    part.first_low_bits = tonumber(first_low_bits)
  end
  if extras_json ~= '' then
    part.extras = take_extras(extras_json)
  end
  part.first_run_argument = next_argument
  next_argument = part.last_argument + 1
  return part
end

-- Returns the part's outcome.
local function append_part(part, now)
  local extras = part.extras
  local unmet_condition = extras and check_conditions(target, state_keys, extras, now)
  if unmet_condition then
    return unmet_condition
  end

  local first_id, refusal = write_events(target, part)
  if not first_id then
    return refusal
  end
  if not extras then
    return 'ok ' .. first_id
  end

  if extras.once then
    remember_token(state_keys, extras.once, first_id, part.event_count, now)
  end
  if extras.progress then
    redis.call('HSET', state_keys.progress, extras.progress.name, extras.progress.to)
  end
  local words = { 'ok', first_id }
  if extras.key_field and index_own_events(target, state_keys.heads, extras) then
    words[#words + 1] = 'unkeyed'
  end
  for _, index in ipairs(change_jobs(queue, extras.job_changes, now)) do
    words[#words + 1] = 'absent:' .. index
  end
  for _, index in ipairs(enqueue_jobs(queue, extras.jobs, now)) do
    words[#words + 1] = 'duplicate:' .. index
  end
  ack_causes(extras.acks, state_keys.meta, part.event_count ~= '0' and target.top)
  return table.concat(words, ' ')
end

local early_answer = answer_from_record()
if early_answer then
  return early_answer
end

local now = now_ms()
if now < earliest_server_ms then
  return 'clock ' .. to_digits(now)
end

preflight_record(record_key)
if state_keys then
  preflight_conditions(target.key, state_keys)
end
if queue then
  preflight_queue(queue)
end
for _, acker in ipairs(ackers) do
  preflight_acker(acker)
end

local lines = { batch_number }
while next_argument <= #ARGV do
  lines[#lines + 1] = append_part(take_part(), now)
end

-- The receipt is stored in the same atomic step as the events, so the server has both or neither.
local receipt = table.concat(lines, '\n')
redis.call('SET', record_key, receipt, 'PX', record_life_ms)
return receipt
