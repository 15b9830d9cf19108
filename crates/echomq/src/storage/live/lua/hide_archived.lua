-- Hides archived events, and takes them out of the stream if they are still there.
--
-- Each comes with the id of the event before it in the log, so that neighbours join into one range.
-- Returns 1 for each that was not hidden before. It returns nil if the stream has left the caller's epoch.
local epoch = ARGV[1]
-- From here on come two arguments for each event: the id before it, and its own.
local FIRST_EVENT_ARGUMENT = 2

local stream = read_stream_state(keys.stream, keys.meta, true)
if not stream.meta_is_current or stream.epoch ~= epoch or stream.meta.claim then
  return false
end
require_writable(stream.meta)

local were_visible = {}
local removed_count = 0
-- Neighbours are joined here first, since that is far cheaper than joining them in the sorted set.
local runs = {}
for argument = FIRST_EVENT_ARGUMENT, #ARGV, 2 do
  local after, id = ARGV[argument], ARGV[argument + 1]
  local was_waiting = redis.call('ZREM', keys.deleted_ids, to_sortable(id)) == 1
  were_visible[#were_visible + 1] = (was_waiting or is_hidden(keys, id)) and 0 or 1

  -- The bound is the server's own, as it is for a trim (law 3).
  if not id_before(stream.meta.last or '0-0', id) then
    removed_count = removed_count + redis.call('XDEL', keys.stream, id)
  end

  local last_run = runs[#runs]
  if last_run and last_run.through == after then
    last_run.through = id
  else
    runs[#runs + 1] = { after = after, through = id }
  end
end

for _, run in ipairs(runs) do
  hide_range(keys, run.after, run.through)
end
if removed_count > 0 then
  redis.call('HINCRBY', keys.meta, 'ours', removed_count)
end
note_hidden_changed(keys)
return were_visible
