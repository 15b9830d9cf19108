-- Returns the stream's top, the id through which the key heads are complete, and then some of their fields:
-- one key's head and its older ids, "cold_through", "unseen" and "seen_through".
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local heads_key = KEYS[3]

local key_field = ARGV[1]
local key = ARGV[2]

local stream = read_stream_state(stream_key, meta_key, true)
local through = key_heads_through(stream, heads_key, key_field)
if not through then
  return { stream.top, '0-0', false }
end
local fields = redis.call('HMGET', heads_key, 'k' .. key, 'o' .. key, 'cold_through', 'unseen', 'seen_through')
return { stream.top, through, unpack(fields) }
