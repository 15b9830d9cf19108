-- Decides how far a stream may be trimmed. This is where law 3 is kept: nothing leaves an archived
-- stream until the store has it.
--
-- These functions send no command. They only compute, so they are tested without a server.
-- They need ids.lua.

-- When a byte limit calls for more entries than this, only half of them go in one step.
local SMALL_EXCESS = 100
-- This bounds the list of `age_by_marks`. An entry may stay for one such part of the age limit too long.
local MARKS_PER_AGE_LIMIT = 16

-- Reads a policy, and drops its JSON nulls, since Lua would take those for true.
local function decode_policy(policy_json)
  local policy = cjson.decode(policy_json)
  for name, value in pairs(policy) do
    if value == cjson.null then
      policy[name] = nil
    end
  end
  return policy
end

-- Returns the last id that the store no longer needs the server to keep.
-- `meta.last` is the last archived id, and it is written only after its commit is in the store.
local function last_safe_id(stream, policy)
  if policy.discard then
    -- A stream that discards has no archive to wait for.
    return stream.top
  end
  return stream.meta.last or '0-0'
end

-- Lowers `bound` so that each of `groups` keeps what it has not read, and what it has not acknowledged.
-- A group with pending entries must have the id of the oldest one in `oldest_pending_id`.
local function lower_for_groups(bound, groups)
  for _, group in ipairs(groups) do
    bound = earlier_id(bound, group.position)
    if group.oldest_pending_id then
      bound = earlier_id(bound, previous_id(group.oldest_pending_id))
    end
  end
  return bound
end

-- Returns the last id at or before `bound` that is past the policy's age limit, or "0-0" if none is.
local function last_too_old_id(bound, policy, now)
  if not policy.max_age_ms or now <= policy.max_age_ms then
    return '0-0'
  end
  local last_too_old_ms = now - policy.max_age_ms - 1
  return earlier_id(bound, to_digits(last_too_old_ms) .. '-' .. MAX_ID_HALF)
end

-- An id whose time is still to come would never grow old, and nor would any after it.
-- So age also counts from when an entry was first safe to trim. `marks` remembers that, as items of the form
-- "<id>@<time>", oldest first. Each says that the entries through that id were safe by that time.
--
-- Returns the last id that has been safe for longer than the policy's age limit, and the marks to keep.
local function age_by_marks(marks, safe_id, policy, now)
  local aged_through = '0-0'
  if not policy.max_age_ms then
    return aged_through, ''
  end

  local kept = {}
  local newest_id, newest_time = '0-0', 0
  for id, time in string.gmatch(marks, '(%S+)@(%d+)') do
    newest_id, newest_time = id, tonumber(time)
    if now - newest_time > policy.max_age_ms then
      -- This one covers all that the earlier ones do.
      aged_through = id
      kept = {}
    end
    kept[#kept + 1] = id .. '@' .. time
  end

  local safe_ms = split_id(safe_id)
  local is_ahead_of_clock = tonumber(safe_ms) > now
  local is_time_for_a_mark = now - newest_time >= policy.max_age_ms / MARKS_PER_AGE_LIMIT
  if is_ahead_of_clock and is_time_for_a_mark and id_before(newest_id, safe_id) then
    kept[#kept + 1] = safe_id .. '@' .. to_digits(now)
  end
  return aged_through, table.concat(kept, ' ')
end

-- Returns a policy that trims what the gateway's clients have asked for, or nil if none of that is within `bound`.
-- Like a trim on a plain server it does not wait for groups, which are then owed those events.
local function policy_for_wishes(stream, bound)
  if not stream.first_id or id_before(bound, stream.first_id) then
    return nil
  end
  local last_unwanted_id = stream.meta.wish_id or '0-0'
  local excess = tonumber(stream.meta.wish_count or 0) - stream.entries_removed
  if excess <= 0 and id_before(last_unwanted_id, stream.first_id) then
    return nil
  end
  return { pass_groups = true, max_len = math.max(stream.length - excess, 0), last_unwanted_id = last_unwanted_id }
end

-- Returns how many entries are past the policy's length limit.
local function excess_by_length(stream, policy)
  if not policy.max_len then
    return 0
  end
  return math.max(stream.length - policy.max_len, 0)
end

-- Returns how many entries of average size are past the policy's byte limit.
local function excess_by_bytes(stream, policy, used_bytes)
  local excess = math.ceil(stream.length * (used_bytes - policy.max_bytes) / used_bytes)
  return math.max(excess, 0)
end

-- Returns how much of an estimated excess to trim before measuring again.
-- Entries differ in size, so taking the whole estimate at once could overshoot the limit by far.
local function cautious_share(excess)
  if excess <= SMALL_EXCESS then
    return excess
  end
  return math.max(SMALL_EXCESS, math.ceil(excess / 2))
end
