-- Helpers that ack a group's events in the same step as the append that they caused.
-- They need preflight.lua, and finish_events.lua with what that needs.
--
-- An acker is a `group`, a `member`, and the place in KEYS of the group's `first_key`. An ack is an `id` and its `acker`.
--
-- A wipe takes away the events that are not archived. If the group's saved position were past their causes, those
-- would never run again. So the group's hash "effects" has a field for each stream that its acks have appended to,
-- named by that stream's meta key. The field lists marks. Whoever saves the position reads them, and clears old ones away.
-- A mark is "<effect> <first cause> <last cause> <archived>,". It says that causes in that range have appended events
-- up to that effect, and that the stream was archived through that last id when the mark was begun.

local MAX_MARKS = 8
local MAX_STREAMS = 50000
-- A wipe repeats all that lies between a mark's causes. So one that is this far from them gets a mark of its own.
local FAR_MS = 60000

local function select_acker(acker)
  select_group(acker.first_key, acker.group, acker.member)
end

local function preflight_acker(acker)
  select_acker(acker)
  require_permission(keys.stream, 'XPENDING', keys.stream, '')
  require_permission(keys.stream, 'XACK', keys.stream, '', '0-0')
  require_permission(keys.stream, 'XCLAIM', keys.stream, '', '', 0, '0-0')
  require_type(keys.members, 'hash')
  require_permission(keys.members, 'HSET', keys.members, '', '')
  require_type(keys.effects, 'hash')
end

-- Returns the index, from 0, of an event that its member no longer holds. Returns nil if there is none.
local function find_unheld(acks)
  for index, ack in ipairs(acks) do
    select_acker(ack.acker)
    -- Asking fails if the group has gone, and an earlier part of the batch may have been written by now.
    local has_group, owner = pcall(owner_of, ack.id)
    if not has_group or owner ~= member_name then
      return index - 1
    end
  end
  return nil
end

-- Returns the marks whose effects are not all archived yet.
local function parse_open_marks(text, last_archived)
  local marks = {}
  for effect, first_cause, last_cause, archived in string.gmatch(text, '(%S+) (%S+) (%S+) ([^,]+),') do
    if id_before(last_archived, effect) then
      marks[#marks + 1] = { effect = effect, first_cause = first_cause, last_cause = last_cause, archived = archived }
    end
  end
  return marks
end

local function ms_of(id)
  return tonumber((split_id(id)))
end

-- Returns the mark that is to cover this cause, which may be a new one.
local function choose_mark(marks, cause_id, last_archived)
  local cause_ms = ms_of(cause_id)
  for _, mark in ipairs(marks) do
    -- A mark from before the last sweep stops growing, so that a later sweep can overtake it.
    local is_growing = mark.archived == last_archived
    if is_growing and cause_ms > ms_of(mark.first_cause) - FAR_MS and cause_ms < ms_of(mark.last_cause) + FAR_MS then
      return mark
    end
  end
  if #marks < MAX_MARKS then
    marks[#marks + 1] = { first_cause = cause_id, last_cause = cause_id, archived = last_archived }
  end
  return marks[#marks]
end

-- A stream with no policy is noted too, since a pattern may cover it that no archiver has applied yet.
local function note_effect(cause_id, meta_key, effect_id)
  local stored_marks = redis.call('HGET', keys.effects, meta_key)
  if not stored_marks and redis.call('HLEN', keys.effects) >= MAX_STREAMS then
    return
  end
  local last_archived = redis.call('HGET', meta_key, 'last') or '0-0'
  local marks = parse_open_marks(stored_marks or '', last_archived)
  local chosen = choose_mark(marks, cause_id, last_archived)
  chosen.effect = effect_id
  chosen.first_cause = earlier_id(chosen.first_cause, cause_id)
  chosen.last_cause = later_id(chosen.last_cause, cause_id)

  local text = ''
  for _, mark in ipairs(marks) do
    text = text .. table.concat({ mark.effect, mark.first_cause, mark.last_cause, mark.archived }, ' ') .. ','
  end
  redis.call('HSET', keys.effects, meta_key, text)
end

-- `effect_id` is the last id that the append has written to the stream with this meta hash, or false if it wrote none.
local function ack_causes(acks, meta_key, effect_id)
  for _, ack in ipairs(acks) do
    select_acker(ack.acker)
    finish_events({ ack.id })
    if effect_id then
      note_effect(ack.id, meta_key, effect_id)
    end
  end
end
