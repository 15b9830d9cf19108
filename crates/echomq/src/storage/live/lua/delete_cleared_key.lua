-- Deletes a key that the gateway's clients have deleted, unless it has been used again since.
local stream = read_stream_state(keys.stream, keys.meta)
local is_unused = stream.meta.cleared == stream.top .. ' ' .. to_digits(stream.entries_added) and #stream.groups == 0
if not stream.meta_is_current or not is_unused then
  return 0
end

-- The bound is the server's own, as it is for a trim (law 3).
local is_archiving = stream.meta.policy and not cjson.decode(stream.meta.policy).discard
local has_unarchived = stream.entries_added > tonumber(stream.meta.accounted or 0)
if stream.meta.claim or (is_archiving and has_unarchived) then
  return 0
end
return redis.call('UNLINK', keys.stream)
