-- The one way in which a script finishes pending events. It needs pending.lua and key_queues.lua.

-- If the group is ordered by key, the member is given the events that were waiting behind these.
-- It hears of them when it next settles.
local function finish_events(ids)
  in_chunks(ids, function(...)
    redis.call('XACK', keys.stream, group_name, ...)
  end)
  -- In a group that keeps up and never fails, these keys do not exist.
  if redis.call('EXISTS', keys.trimmed_pending, keys.attempts, keys.redriven) > 0 then
    forget_events(ids)
  end
  if redis.call('EXISTS', keys.key_links) == 0 then
    return
  end

  local next_ids = pass_keys_on(ids)
  if #next_ids > 0 then
    local field = 'next:' .. member_name
    local earlier_ids = redis.call('HGET', keys.members, field) or ''
    redis.call('HSET', keys.members, field, earlier_ids .. table.concat(next_ids, ' ') .. ' ')
  end
end
