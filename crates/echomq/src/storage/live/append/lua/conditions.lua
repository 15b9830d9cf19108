-- Helpers that check an append's conditions. Each returns the outcome that stops the append, or nil.
-- They need key_heads.lua, write_events.lua, once_tokens.lua, enqueue_jobs.lua and ack_cause.lua.

-- If the key heads are further behind than this, the client catches them up, so that no script runs for long.
local MAX_ENTRIES_INDEXED = 256

local function check_key_heads(target, keys, extras)
  local stream = read_stream_state(target.key, keys.meta, true)
  target.top = stream.top
  local key_field = stream.meta.policy and cjson.decode(stream.meta.policy).key_field
  if type(key_field) ~= 'string' then
    return 'keyless'
  end
  if not stream.meta_is_current then
    return 'behind'
  end
  local indexed_through = advance_key_heads(stream, keys.heads, key_field, MAX_ENTRIES_INDEXED)
  if id_before(indexed_through, stream.top) then
    return 'behind'
  end

  for index, expected_id in ipairs(extras.expected_heads) do
    local key = extras.expected_keys[index]
    if may_be_cold(keys.heads, key) then
      return 'cold'
    end
    local last_id = last_id_of_key(keys.heads, key)
    if last_id ~= expected_id then
      return 'key ' .. last_id .. ' ' .. (index - 1)
    end
  end
  extras.key_field = key_field
  extras.indexed_through = indexed_through
  return nil
end

-- The heads were complete right before the append, as check_key_heads has noted in `extras`. Taking its events in
-- now spares the next load from doing it, and the heads then know their keys even if the events are lost.
-- Returns whether it has met an event with no key.
local function index_own_events(target, heads_key, extras)
  local _, has_unkeyed =
    index_live_entries(target.key, heads_key, extras.key_field, extras.indexed_through, current_top(target), MAX_ENTRIES_INDEXED)
  return has_unkeyed
end

local function check_conditions(target, keys, extras, now)
  -- The token comes first, because a repeat must succeed even though the first append has moved the top.
  if extras.once then
    local earlier_ids = ids_of_token(keys, extras.once.token, now)
    if earlier_ids then
      return 'once ' .. compare_with_first_use(keys, extras.once) .. ' ' .. earlier_ids
    end
  end
  local unheld_index = find_unheld(extras.acks)
  if unheld_index then
    return 'unheld ' .. unheld_index
  end
  if extras.progress then
    local reached = redis.call('HGET', keys.progress, extras.progress.name) or '0'
    if reached ~= extras.progress.from then
      return 'progress ' .. reached
    end
  end
  if extras.expected_top and extras.expected_top ~= current_top(target) then
    return 'top ' .. current_top(target)
  end
  if is_any_minted_id_taken(extras.jobs) then
    return 'collision'
  end
  if #extras.expected_heads > 0 then
    return check_key_heads(target, keys, extras)
  end
  return nil
end
