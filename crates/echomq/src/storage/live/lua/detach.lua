-- Leaves a plain stream: it destroys the marker group and deletes our keys, and keeps the entries and groups.
--
-- Returns 1, or 0 with nothing deleted if the stream has been given another epoch since the caller looked.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local deleted_ids_key = KEYS[3]
-- KEYS[4] onwards: our other keys.

-- This is empty if the key had no marker.
local seen_epoch = ARGV[1]

local stream = read_stream_state(stream_key, meta_key)
if (stream.epoch or '') ~= seen_epoch then
  return 0
end

-- Nothing will hide entries from now on, so those that the gateway's clients have deleted must really go.
-- The caller has settled all but the last few.
if stream.meta_is_current then
  for _, member in ipairs(redis.call('ZRANGE', deleted_ids_key, 0, -1)) do
    redis.call('XDEL', stream_key, from_sortable(member))
  end
  local cleared_through = string.match(stream.meta.cleared or '', '^%S+')
  if cleared_through then
    redis.call('XTRIM', stream_key, 'MINID', cleared_through)
    redis.call('XDEL', stream_key, cleared_through)
  end
end

if stream.epoch then
  redis.call('XGROUP', 'DESTROY', stream_key, MARKER_PREFIX .. stream.epoch)
end
for place = 2, #KEYS do
  redis.call('UNLINK', KEYS[place])
end
return 1
