-- Helpers for pending events. Valkey lists those that are still in the stream, and `keys.trimmed_pending`
-- lists the rest. These helpers cover both, and need trimmed_pending.lua and group_keys.lua.

-- Lua's unpack takes fewer than 8,000 values.
local MAX_IDS_PER_COMMAND = 4000

-- Returns the name of the member that has the event, or false if it is not pending.
local function owner_of(id)
  local pending = redis.call('XPENDING', keys.stream, group_name, id, id, 1)[1]
  if pending then
    return pending[2]
  end
  return redis.call('HGET', keys.trimmed_pending, id)
end

-- Calls `action` with the ids as its arguments, as many times as that takes.
local function in_chunks(ids, action)
  for first = 1, #ids, MAX_IDS_PER_COMMAND do
    local last = math.min(first + MAX_IDS_PER_COMMAND - 1, #ids)
    action(unpack(ids, first, last))
  end
end

-- Splits a list of ids that has spaces between them.
local function split_ids(text)
  local ids = {}
  for id in string.gmatch(text, '%S+') do
    ids[#ids + 1] = id
  end
  return ids
end

-- Deletes what our own keys hold for these events, and returns how many of them were trimmed pending events.
local function forget_events(ids)
  local has_records = redis.call('EXISTS', keys.attempts, keys.redriven) > 0
  local forgotten_count = 0
  in_chunks(ids, function(...)
    forgotten_count = forgotten_count + remove_trimmed_pending(keys, ...)
    if has_records then
      redis.call('HDEL', keys.attempts, ...)
      redis.call('HDEL', keys.redriven, ...)
      redis.call('HDEL', keys.due_times, ...)
    end
  end)
  return forgotten_count
end

-- Makes pending events those of `new_owner`, with XCLAIM's `options`, which must include JUSTID.
-- Returns the ids of those that are still in the stream.
local function give_events(ids, new_owner, options)
  local claimed_ids = {}
  in_chunks(ids, function(...)
    local command = { 'XCLAIM', keys.stream, group_name, new_owner, 0, ... }
    for _, option in ipairs(options) do
      command[#command + 1] = option
    end
    for _, id in ipairs(redis.call(unpack(command))) do
      claimed_ids[#claimed_ids + 1] = id
    end
  end)
  if #claimed_ids == #ids then
    return claimed_ids
  end

  -- XCLAIM drops an entry that has left the stream from the pending list, so our own list must take it over.
  local is_claimed = {}
  for _, id in ipairs(claimed_ids) do
    is_claimed[id] = true
  end
  for _, id in ipairs(ids) do
    if not is_claimed[id] then
      add_trimmed_pending(keys, { id, new_owner })
    end
  end
  return claimed_ids
end

-- Returns the ids of up to `limit` entries that a member has in the server's list, and that have been idle so long.
local function list_entries_of(member, limit, min_idle_ms)
  local ids = {}
  local listed = redis.call('XPENDING', keys.stream, group_name, 'IDLE', to_digits(min_idle_ms), '-', '+', limit, member)
  for index, pending in ipairs(listed) do
    ids[index] = pending[1]
  end
  return ids
end

-- Has `new_owner` claim up to `limit` of this member's entries, as give_events does.
-- Returns how many entries that was, and the ids of those that are still in the stream.
local function claim_own_entries(new_owner, limit, options)
  local ids = list_entries_of(member_name, limit, 0)
  return #ids, give_events(ids, new_owner, options)
end
