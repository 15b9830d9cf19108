-- Helpers that ack a group's events in the same step as the append that they caused.
-- They need preflight.lua, and finish_events.lua with what that needs.
--
-- An acker is a `group`, a `member`, and the place in KEYS of the group's `first_key`. An ack is an `id` and its `acker`.
--
-- A wipe takes away the events that are not archived. If the group's saved position were past their causes, those
-- would never run again. So the group's hash "state" has a field "effects:<meta key>" for each stream that its acks
-- have appended to. That field lists marks, oldest first, and whoever saves the position reads them.
-- A mark is "<effect> <first cause> <last cause> <archived>,". It says that causes in that range have appended events
-- up to that effect, and that the stream was archived through that last id when the mark was begun.

local MAX_MARKS = 8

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
local function read_open_marks(field, last_archived)
  local marks = {}
  local text = redis.call('HGET', keys.members, field) or ''
  for effect, first_cause, last_cause, archived in string.gmatch(text, '(%S+) (%S+) (%S+) ([^,]+),') do
    if id_before(last_archived, effect) then
      marks[#marks + 1] = { effect = effect, first_cause = first_cause, last_cause = last_cause, archived = archived }
    end
  end
  return marks
end

local function note_effect(cause_id, meta_key, effect_id)
  local store, last_archived = unpack(redis.call('HMGET', meta_key, 'store', 'last'))
  if not store then
    return
  end
  last_archived = last_archived or '0-0'
  local field = 'effects:' .. meta_key
  local marks = read_open_marks(field, last_archived)

  -- A new mark is begun after each sweep. The one before then stops growing, so that a later sweep can overtake it.
  local newest = marks[#marks]
  if not newest or (newest.archived ~= last_archived and #marks < MAX_MARKS) then
    newest = { first_cause = cause_id, last_cause = cause_id, archived = last_archived }
    marks[#marks + 1] = newest
  end
  newest.effect = effect_id
  newest.first_cause = earlier_id(newest.first_cause, cause_id)
  newest.last_cause = later_id(newest.last_cause, cause_id)

  local text = ''
  for _, mark in ipairs(marks) do
    text = text .. table.concat({ mark.effect, mark.first_cause, mark.last_cause, mark.archived }, ' ') .. ','
  end
  redis.call('HSET', keys.members, field, text)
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
