-- Helpers for a group's archive backlog: the ranges that left the server before the group read them.
-- Members read those ranges from the archive, which is how trimming takes no event away (law 5).
--
-- The backlog is the group's list "owed". Each item is "<after> <through>", and the oldest is first.
-- These helpers need ids.lua.

-- Adds the ids after `after`, up to and including `through`.
local function add_to_backlog(backlog_key, after, through)
  -- The ranges at the end that it touches are joined with it. That keeps the list short however many trims
  -- pass an idle group, and keeps a range that two steps both add from being delivered twice.
  while true do
    local last_range = redis.call('LINDEX', backlog_key, -1) or ''
    local last_after, last_through = string.match(last_range, '^(%S+) (%S+)$')
    if not last_after or id_before(last_through, after) or id_before(through, last_after) then
      break
    end
    after = earlier_id(after, last_after)
    through = later_id(through, last_through)
    redis.call('RPOP', backlog_key)
  end
  redis.call('RPUSH', backlog_key, after .. ' ' .. through)
end

local MAX_SIGNED_SEQUENCE = '9223372036854775807'

-- The position right before a millisecond has the greatest sequence, which overflows in clients that parse ids
-- as signed numbers. This returns one that they can parse, if no live entry lies between the two.
local function signed_equivalent(stream, position)
  local ms, sequence = split_id(position)
  if sequence ~= MAX_ID_HALF or position == stream.top then
    return position
  end
  local lower = ms .. '-' .. MAX_SIGNED_SEQUENCE
  local between = redis.call('XRANGE', stream.key, '(' .. lower, position, 'COUNT', 1)
  if #between > 0 then
    return position
  end
  return lower
end

-- Returns the last arguments of an XGROUP SETID that puts a group at `position`.
-- If exactly the removed entries lie behind that position, the server is also told their number.
-- That count later proves that the group has missed nothing.
local function position_arguments(stream, position)
  local no_entry_behind = not stream.first_id or id_before(position, stream.first_id)
  local no_deletion_ahead = not id_before(position, stream.max_deleted_id) and not stream.may_have_holes
  if no_entry_behind and no_deletion_ahead then
    return signed_equivalent(stream, position), 'ENTRIESREAD', to_digits(stream.entries_removed)
  end
  -- With neither that count nor an entry behind it, a lower position would seem to have missed something.
  if no_entry_behind then
    return position
  end
  return signed_equivalent(stream, position)
end

-- Adds the range from the group's position through `through` to its backlog, and moves the group past it.
-- Both happen in one script, so an event is always either ahead of the group or in its backlog.
local function backlog_and_move_group(stream, group, backlog_key, through)
  add_to_backlog(backlog_key, group.position, through)
  redis.call('XGROUP', 'SETID', stream.key, group.name, position_arguments(stream, through))
  group.position = through
end
