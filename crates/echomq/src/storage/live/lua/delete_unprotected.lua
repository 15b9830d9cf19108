-- Deletes entries of a stream that has turned out to have no history, and returns the ids of those that were there.

-- ARGV holds the ids.

local stream = read_stream_state(keys.stream, keys.meta, true)
if stream.meta.store then
  return redis.error_reply('TRYLATER its key has changed')
end

local deleted_ids = {}
for _, id in ipairs(ARGV) do
  if redis.call('XDEL', keys.stream, id) == 1 then
    deleted_ids[#deleted_ids + 1] = id
  end
end
return deleted_ids
