-- Hides those of some entries that are in the stream. It returns nil if the stream must be reconciled first.
--
-- Otherwise it has a word for each id: "hidden" if it has hidden it now, "none" if there is nothing to hide,
-- and "archive" if only the archive can tell.

-- ARGV holds the ids.

local stream = read_stream_state(keys.stream, keys.meta, true)
if not stream.meta_is_current then
  return false
end
require_writable(stream.meta)
local last_archived = later_id(stream.meta.last or '0-0', stream.meta.absent or '0-0')
local is_archiving = stream.meta.policy and not cjson.decode(stream.meta.policy).discard

local function hide(id)
  if is_hidden(keys, id) then
    return 'none'
  end
  if #redis.call('XRANGE', keys.stream, id, id) == 0 then
    return id_before(last_archived, id) and 'none' or 'archive'
  end
  if is_archiving or not id_before(last_archived, id) then
    redis.call('ZADD', keys.deleted_ids, 0, to_sortable(id))
  else
    -- No archive will ever take this entry, so there is nothing to wait for.
    redis.call('XDEL', keys.stream, id)
    hide_range(keys, previous_id(id), id)
  end
  return 'hidden'
end

local outcomes = {}
local has_hidden_any = false
for index, id in ipairs(ARGV) do
  outcomes[index] = hide(id)
  has_hidden_any = has_hidden_any or outcomes[index] == 'hidden'
end
if has_hidden_any then
  note_hidden_changed(keys)
end
return outcomes
