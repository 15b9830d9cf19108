-- Helpers that take erased events out of the stream's memory. They need ids.lua.
--
-- The server keeps entries in nodes. XDEL and an exact trim only mark an entry as deleted, and its bytes stay in
-- memory and in every dump until its whole node is freed. So the stream is trimmed through the last erased id, and
-- then by one more node. Everything that goes is archived, and groups are owed what they had not finished.
--
-- The meta hash has `erased_through`, which no erased event is after, and `freed_through`, which says how far this has got.

-- A node has 100 entries unless the server is told otherwise.
local MAX_NODE_ENTRIES = 1048576

local function may_hold_erased_bytes(stream)
  return id_before(stream.meta.freed_through or '0-0', stream.meta.erased_through or '0-0')
end

-- Returns a policy that trims the entries through the last erased id, or nil if they are gone.
local function policy_for_erasure(stream)
  local erased_through = stream.meta.erased_through
  if erased_through and stream.first_id and not id_before(erased_through, stream.first_id) then
    return { pass_groups = true, last_unwanted_id = erased_through }
  end
  return nil
end

-- Removes the oldest node, unless it holds an entry after `bound`. Returns whether it is gone.
local function remove_first_node(stream, bound)
  local first_needed = redis.call('XRANGE', stream.key, '(' .. bound, '+', 'COUNT', 1)[1]
  local first_kept_id = first_needed and first_needed[1] or MAX_ID
  -- The node's size is not known, and a trim with a lower limit than that removes nothing.
  local limit = 1
  while limit <= MAX_NODE_ENTRIES do
    if redis.call('XTRIM', stream.key, 'MINID', '~', first_kept_id, 'LIMIT', limit) > 0 then
      return true
    end
    limit = limit * 2
  end
  -- An empty stream can still have a node of deleted entries. Those trims have freed it, and had nothing to count.
  return stream.length == 0
end

-- Call this once no live entry is at or before the last erased id, so that only the oldest node can hold such bytes.
-- Returns whether they are gone.
local function free_erased_bytes(stream, meta_key, bound)
  local has_deleted_entries = stream.entries_removed > 0
  if has_deleted_entries and not remove_first_node(stream, bound) then
    return false
  end
  redis.call('HSET', meta_key, 'freed_through', stream.meta.erased_through)
  return true
end
