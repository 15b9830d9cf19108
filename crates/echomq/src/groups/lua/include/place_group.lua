-- Helpers that put a group at a start. They need read_group.lua.

local function forget_key_queues()
  redis.call('UNLINK', keys.key_tails, keys.key_links, keys.key_waiting)
end

local function forget_earlier_group()
  forget_key_queues()
  redis.call('UNLINK', keys.members, keys.backlog, keys.trimmed_pending, keys.deliveries, keys.pending_index,
    keys.attempts, keys.redriven, keys.effects, keys.due_times)
end

-- `start` is "new", "oldest", or the id after which the group starts.
local function place_group(stream, start)
  if start == 'new' then
    redis.call('XGROUP', 'SETID', keys.stream, group_name, stream.top, 'ENTRIESREAD', to_digits(stream.entries_added))
    return
  end

  -- The caller asks for the oldest live entry only if nothing is archived. A first sweep may have come since.
  if start == 'oldest' and stream.meta.last then
    start = stream.meta.origin or '0-0'
  end
  if start == 'oldest' then
    local before_oldest = stream.first_id and previous_id(stream.first_id) or stream.top
    redis.call('XGROUP', 'SETID', keys.stream, group_name, position_arguments(stream, before_oldest))
  else
    -- The start may lie in the archive, and then the group is owed everything from there to the live entries.
    local last_missing = last_missing_id_after(stream, start, nil)
    if last_missing then
      backlog_and_move_group(stream, { name = group_name, position = start }, keys.backlog, last_missing)
    else
      redis.call('XGROUP', 'SETID', keys.stream, group_name, position_arguments(stream, start))
    end
  end
end
