-- Deletes our state for a key that has gone. A new key of the same name is left as it is.
--
-- Returns 1, or 0 with nothing deleted if the state is not that of a key which has gone.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
-- KEYS[3] onwards: our other keys.

local seen_meta_epoch = ARGV[1]

local stream = read_stream_state(stream_key, meta_key)
if stream.meta_is_current or stream.meta.epoch ~= seen_meta_epoch then
  return 0
end
for place = 2, #KEYS do
  redis.call('UNLINK', KEYS[place])
end
return 1
