-- Reads the events that a member passes with their keys, because no script can read them itself. It needs key_queues.lua.

-- Each event is three arguments: its id, 1 if it has a key, and that key.
-- Returns the ids for which `is_wanted` says yes, and the names of their queues.
local function read_keyed_events(first_argument, is_wanted)
  local ids, queue_names = {}, {}
  for argument = first_argument, #ARGV, 3 do
    local id, has_key, key = unpack(ARGV, argument, argument + 2)
    if is_wanted(id) then
      ids[#ids + 1] = id
      queue_names[#ids] = queue_name(has_key == '1' and key)
    end
  end
  return ids, queue_names
end
