-- Does what XCLAIM does, for the events in either pending list.
--
-- It has a word for each id: "claimed", "deleted" if it has dropped a hidden event from the list, or "skipped".

-- `ClaimOptions` in stock_scripts.rs writes this, and describes it.
local options = cjson.decode(ARGV[3])
-- With this, only the events of `from_member` are claimed.
local is_from_one_member = ARGV[4] == '1'
local from_member = ARGV[5]
local FIRST_ID_ARGUMENT = 6

refuse_if_ordered()

local now = now_ms()
local last_hidden = last_hidden_id(keys)
local has_taken_trimmed = false

local function read_pending(id)
  local live = redis.call('XPENDING', keys.stream, group_name, id, id, 1)[1]
  if live then
    return { owner = live[2], idle_ms = live[3], delivery_count = live[4] }
  end
  local owner = redis.call('HGET', keys.trimmed_pending, id)
  if owner then
    local idle_ms, delivery_count = idle_time_and_count(id, owner, now)
    return { owner = owner, idle_ms = idle_ms, delivery_count = delivery_count, is_trimmed = true }
  end
  return nil
end

local function delivery_time()
  local time_ms = now
  if options.idle_ms then
    time_ms = now - options.idle_ms
  elseif options.time_ms then
    time_ms = options.time_ms
  end
  -- The server takes a time that cannot be right to mean now.
  if time_ms < 0 or time_ms > now then
    return now
  end
  return time_ms
end

local function deliver(id, pending, delivery_count)
  local time_ms = delivery_time()
  local is_live = #redis.call('XCLAIM', keys.stream, group_name, member_name, 0, id,
    'TIME', to_digits(time_ms), 'RETRYCOUNT', to_digits(delivery_count), 'FORCE', 'JUSTID') > 0
  if is_live then
    remove_trimmed_pending(keys, id)
  else
    -- That XCLAIM has dropped the entry from the server's list, if it was there.
    add_trimmed_pending(keys, { id, member_name })
    redis.call('HSET', keys.deliveries, id, delivery_record(time_ms, delivery_count))
  end
  has_taken_trimmed = has_taken_trimmed or (pending.is_trimmed and pending.owner ~= member_name)
end

local function claim(id)
  local pending = read_pending(id)
  if not id_before(last_hidden, id) and is_hidden(keys, id) then
    finish_events({ id })
    return pending and 'deleted' or 'skipped'
  end
  if pending then
    if pending.idle_ms < options.min_idle_ms or (is_from_one_member and pending.owner ~= from_member) then
      return 'skipped'
    end
  elseif options.force then
    pending = { delivery_count = 1 }
  else
    return 'skipped'
  end
  deliver(id, pending, options.delivery_count or pending.delivery_count + (options.just_id and 0 or 1))
  return 'claimed'
end

local outcomes = {}
for argument = FIRST_ID_ARGUMENT, #ARGV do
  outcomes[#outcomes + 1] = claim(ARGV[argument])
end
if has_taken_trimmed then
  note_work_changed_hands()
end
redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))
return outcomes
