-- Returns the stream's top, the id through which the key heads are complete, one key's head or nil, and
-- the id through which keys have been evicted or nil.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local heads_key = KEYS[3]

local key_field = ARGV[1]
local key = ARGV[2]

local stream = read_stream_state(stream_key, meta_key)
local through = key_heads_through(stream, heads_key, key_field)
if not through then
  return { stream.top, '0-0', false }
end
return { stream.top, through, unpack(redis.call('HMGET', heads_key, 'k' .. key, 'cold_through')) }
