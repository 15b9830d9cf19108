-- Deletes a stream to which no entry has ever been added. Returns 1 if it did.
local stream = read_stream_state(keys.stream, keys.meta, true)
if not stream.exists then
  return 0
end
if stream.entries_added > 0 or stream.meta_is_current then
  return redis.error_reply('TRYLATER its key has changed')
end
return redis.call('UNLINK', keys.stream)
