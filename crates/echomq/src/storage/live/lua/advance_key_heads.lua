-- Takes some live entries into the key heads.
-- Returns the id through which they are then complete, and the top.
-- Returns nil if only a read of both tiers can take them further.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local heads_key = KEYS[3]

local MAX_ENTRIES_INDEXED = 512

local stream = read_stream_state(stream_key, meta_key)
local key_field = stream.meta.policy and cjson.decode(stream.meta.policy).key_field
if type(key_field) ~= 'string' or not stream.meta_is_current or stream.meta.claim then
  return false
end
require_writable(stream.meta)
local indexed_through, needs_archive = advance_key_heads(stream, heads_key, key_field, MAX_ENTRIES_INDEXED)
return not needs_archive and { indexed_through, stream.top }
