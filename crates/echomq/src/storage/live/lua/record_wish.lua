-- Records a trim that a client of the gateway has asked for. trim.lua carries it out as soon as law 3 allows.
--
-- Returns 1, or 0 if the stream has yet to be given its policy.
--
-- Finding the id that MAXLEN stands for would take a walk through the stream. So that kind of wish is kept as a
-- count: of all the entries ever added, the first `wish_count` may go. Like `wish_id`, it only rises.
local stream_key = KEYS[1]
local meta_key = KEYS[2]

-- Either of these may be empty.
local max_length = ARGV[1]
local last_unwanted_id = ARGV[2]

local stream = read_stream_state(stream_key, meta_key, true)
if not stream.meta_is_current then
  return 0
end

if max_length ~= '' then
  local unwanted_count = stream.entries_added - tonumber(max_length)
  if unwanted_count > tonumber(stream.meta.wish_count or 0) then
    redis.call('HSET', meta_key, 'wish_count', to_digits(unwanted_count))
  end
end
if last_unwanted_id ~= '' then
  -- A trim never takes entries that come after it.
  last_unwanted_id = earlier_id(last_unwanted_id, stream.top)
  if id_before(stream.meta.wish_id or '0-0', last_unwanted_id) then
    redis.call('HSET', meta_key, 'wish_id', last_unwanted_id)
  end
end
return 1
