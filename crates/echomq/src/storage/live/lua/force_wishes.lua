-- Does one step of what the gateway's clients have asked for, without waiting for the archive.
--
-- This is the one script that may remove unarchived events, and it removes only those that a client has trimmed
-- or deleted. They are not counted as our own removals, so the next sweep records them as a gap (law 7).
-- Returns how many entries it removed.

-- These are a wish that could not be recorded, as for record_wish.lua.
local max_length = ARGV[1]
local last_unwanted_id = ARGV[2]

local MAX_TRIMMED = 20000
local MAX_DELETED = 1000

local stream = read_stream_state(keys.stream, keys.meta, true)
if not stream.exists then
  return 0
end
local meta = stream.meta_is_current and stream.meta or {}

local excess = tonumber(meta.wish_count or 0) - stream.entries_removed
if max_length ~= '' then
  excess = math.max(excess, stream.length - tonumber(max_length))
end
local removed_count = 0
if excess > 0 then
  local length_to_keep = to_digits(math.max(stream.length - excess, 0))
  removed_count = redis.call('XTRIM', keys.stream, 'MAXLEN', '~', length_to_keep, 'LIMIT', MAX_TRIMMED)
end

-- MINID names the first id to keep, so this leaves the last unwanted entry for the next sweep.
local minimum_id = later_id(meta.wish_id or '0-0', last_unwanted_id ~= '' and last_unwanted_id or '0-0')
removed_count = removed_count + redis.call('XTRIM', keys.stream, 'MINID', '~', minimum_id, 'LIMIT', MAX_TRIMMED)

if meta.unsettled then
  -- Those that are archived are left to the sweep, which loses nothing.
  local lowest = '(' .. to_sortable(meta.last or '0-0')
  local members = redis.call('ZRANGE', keys.deleted_ids, lowest, '+', 'BYLEX', 'LIMIT', 0, MAX_DELETED)
  for _, member in ipairs(members) do
    removed_count = removed_count + redis.call('XDEL', keys.stream, from_sortable(member))
    redis.call('ZREM', keys.deleted_ids, member)
  end
  note_hidden_changed(keys)
end
return removed_count
