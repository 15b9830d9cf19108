-- Puts saved groups and cursors back on a server that has lost them. It needs ids.lua and hidden.lua.
--
-- `Restoration` in positions.rs writes the plan. Where that names a key, it gives its place in KEYS.

local RELEASED = '~released'

local function decode_name(escaped)
  local name = string.gsub(escaped, '%%(%x%x)', function(hex)
    return string.char(tonumber(hex, 16))
  end)
  return name
end

local function restore_unfinished_work(saved)
  -- The saved backlog is older than any that has outlived the stream's key, and so holds at least as much.
  redis.call('UNLINK', KEYS[saved.backlog_key])
  for _, range in ipairs(saved.backlog) do
    redis.call('RPUSH', KEYS[saved.backlog_key], range.after .. ' ' .. range.through)
  end

  for _, id in ipairs(saved.unfinished) do
    redis.call('HSET', KEYS[saved.trimmed_pending_key], id, RELEASED)
  end

  -- Dead letters that have outlived the stream's key are newer than the saved ones.
  if redis.call('EXISTS', KEYS[saved.dead_letters_key], KEYS[saved.later_dead_letters_key]) == 0 then
    for _, letter in ipairs(saved.dead) do
      redis.call('XADD', KEYS[saved.later_dead_letters_key], '*',
        'entry', letter.id, 'attempts', to_digits(letter.attempts), 'error', letter.error, 'event', '')
    end
  end
end

local function restore_order(saved, key_set_key)
  local members_key = KEYS[saved.members_key]
  redis.call('HSET', members_key, 'order_by', saved.order_by)
  redis.call('SADD', key_set_key, members_key)

  -- Queues that have outlived the stream's key name events that are pending no more. What is left is queued again.
  for _, place in ipairs(saved.key_queue_keys) do
    redis.call('UNLINK', KEYS[place])
  end
  redis.call('UNLINK', KEYS[saved.trimmed_pending_key])
  local claims = redis.call('HINCRBY', members_key, 'claims', 1)
  redis.call('HSET', members_key, 'unqueued', to_digits(claims))
end

-- A stock client's group that was made again at "$" stands after events that came between the wipe and then.
-- Once it has been given something, nothing shows where it was made.
local function has_never_read(group)
  return group.entries_read == nil and group.pending == 0
end

-- Nothing is ever shown again once it has been hidden, so these are simply added to what the server has.
local function restore_hidden(plan)
  local hidden_keys = {
    meta = KEYS[2],
    key_set = KEYS[plan.key_set_key],
    deleted_ids = KEYS[plan.deleted_ids_key],
    hidden_ranges = KEYS[plan.hidden_ranges_key],
  }
  for _, range in ipairs(plan.hidden) do
    hide_range(hidden_keys, range.after, range.through)
  end
  if #plan.hidden > 0 then
    note_hidden_changed(hidden_keys)
  end
end

-- `was_wiped` says that any group which the key has was made after the loss, and knows nothing of the archive.
-- Otherwise the key was attached or rolled back, and the groups that it has are left as they are.
local function restore_positions(stream, plan, was_wiped)
  for _, saved in ipairs(plan.groups) do
    local name = decode_name(saved.name)
    local present = stream.groups_by_name[name]
    if not present then
      redis.call('XGROUP', 'CREATE', stream.key, name, plan.last_archived)
    elseif was_wiped and (id_before(present.position, plan.last_archived) or has_never_read(present)) then
      -- If it stayed behind, it would be taken to have missed all of history. If it stayed ahead, it would skip events.
      redis.call('XGROUP', 'SETID', stream.key, name, plan.last_archived)
    end

    if was_wiped or not present then
      if saved.order_by then
        restore_order(saved, KEYS[plan.key_set_key])
      end
      restore_unfinished_work(saved)
      redis.call('SADD', KEYS[plan.key_set_key], KEYS[saved.backlog_key], KEYS[saved.trimmed_pending_key],
        KEYS[saved.dead_letters_key], KEYS[saved.later_dead_letters_key])
    end
  end

  restore_hidden(plan)

  -- A cursor that has outlived the stream's key is newer than the saved one.
  for name, place in pairs(plan.cursors) do
    redis.call('HSETNX', KEYS[plan.cursors_key], decode_name(name), place)
  end
end
