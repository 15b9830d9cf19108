-- Moves the events at the front of the archive backlog to a member, unless a peer has taken them first.
-- Both happen in this one step, so each event is always either in the backlog or pending.
--
-- Returns 1 if they are now the member's, and the range that is then first in the backlog.

-- This is the range that the member has read. It must be the very front of the backlog.
local taken_after = ARGV[3]
local taken_through = ARGV[4]
-- From here on come the ids of the events that it found in that range.
local FIRST_ID_ARGUMENT = 5

if not take_backlog_front(taken_after, taken_through) then
  return { 0, redis.call('LINDEX', keys.backlog, 0) }
end

local ids_and_members = {}
for argument = FIRST_ID_ARGUMENT, #ARGV do
  ids_and_members[#ids_and_members + 1] = ARGV[argument]
  ids_and_members[#ids_and_members + 1] = member_name
end
add_trimmed_pending(keys, ids_and_members)
return { 1, redis.call('LINDEX', keys.backlog, 0) }
