-- Reads everything that the server knows of a stream, at one instant.
-- `LiveState::parse` takes the reply apart, in the same order.
local stream_key = KEYS[1]
local meta_key = KEYS[2]

local may_skip_groups = ARGV[1] == '1'

local stream = read_stream_state(stream_key, meta_key, may_skip_groups)

local group_replies = {}
for index, group in ipairs(stream.groups) do
  group_replies[index] = group.reply
end

local largest_end_entry_bytes = 0
for _, entry in ipairs(stream.end_entries or {}) do
  local bytes = 0
  for _, text in ipairs(entry[2]) do
    bytes = bytes + #text
  end
  largest_end_entry_bytes = math.max(largest_end_entry_bytes, bytes)
end

-- Only maintenance needs this, and a user who only reads need not be allowed to ask.
local ttl_ms = not may_skip_groups and redis.pcall('PTTL', stream_key)
if type(ttl_ms) ~= 'number' or ttl_ms < 0 then
  ttl_ms = false
end

-- A nil would cut the reply short, whereas false arrives as a null.
return {
  stream.exists and 1 or 0,
  stream.length,
  stream.entries_added,
  stream.first_id or false,
  stream.top,
  stream.max_deleted_id,
  stream.epoch or false,
  now_ms(),
  stream.meta_reply,
  group_replies,
  stream.may_have_holes and 1 or 0,
  stream.marker_position or false,
  largest_end_entry_bytes,
  ttl_ms,
}
