-- Helpers that try, before the first write, whatever could fail after it.
-- Valkey does not roll a failed script back, so a late failure would leave half of an append behind.

local function require_type(key, expected_type)
  local found_type = redis.call('TYPE', key).ok
  if found_type ~= 'none' and found_type ~= expected_type then
    error(redis.error_reply('EMQINVALID ' .. key .. ' holds a ' .. found_type .. ', not a ' .. expected_type))
  end
end

-- Fails unless this user may run a command. Only the name and the key matter, so the rest are placeholders.
local function require_permission(key, command_name, ...)
  if not redis.acl_check_cmd(command_name, ...) then
    error(redis.error_reply('NOPERM this user may not run ' .. command_name .. ' on ' .. key))
  end
end

local function preflight_record(record_key)
  require_permission(record_key, 'SET', record_key, '')
end

-- An earlier part may already have been written when a later part's conditions are checked.
local function preflight_conditions(stream_key, keys)
  require_type(stream_key, 'stream')
  require_permission(stream_key, 'XADD', stream_key, '*', '', '')
  require_permission(stream_key, 'XRANGE', stream_key, '-', '+')
  require_permission(stream_key, 'XINFO', 'STREAM', stream_key)
  require_permission(stream_key, 'XINFO', 'GROUPS', stream_key)
  require_permission(stream_key, 'EXISTS', stream_key)

  require_type(keys.meta, 'hash')
  require_permission(keys.meta, 'HGETALL', keys.meta)

  require_type(keys.heads, 'hash')
  require_permission(keys.heads, 'HSET', keys.heads, '', '')
  require_permission(keys.heads, 'HGET', keys.heads, '')
  require_permission(keys.heads, 'HMGET', keys.heads, '')
  require_permission(keys.heads, 'HINCRBY', keys.heads, '', 0)
  require_permission(keys.heads, 'UNLINK', keys.heads)

  require_type(keys.once, 'hash')
  require_permission(keys.once, 'HDEL', keys.once, '')
  require_permission(keys.once, 'PEXPIREAT', keys.once, 0)

  require_type(keys.once_due, 'zset')
  require_permission(keys.once_due, 'ZADD', keys.once_due, 0, '')
  require_permission(keys.once_due, 'ZRANGE', keys.once_due, 0, 0)
  require_permission(keys.once_due, 'ZREM', keys.once_due, '')
  require_permission(keys.once_due, 'ZSCORE', keys.once_due, '')

  require_type(keys.progress, 'hash')
end

local function preflight_queue(queue)
  require_type(queue.pending, 'zset')
  require_type(queue.schedule, 'zset')
  require_type(queue.wake, 'list')
  require_type(queue.ids_by_key, 'hash')
  require_permission(queue.wake, 'LPUSH', queue.wake, '')
  require_permission(queue.wake, 'LTRIM', queue.wake, 0, 0)
end
