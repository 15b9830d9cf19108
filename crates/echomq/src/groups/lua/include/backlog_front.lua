-- Takes a range off the front of the group's archive backlog. It needs ids.lua and group_keys.lua.

-- Returns false, with nothing changed, unless the range is the very front. A peer may have taken it first.
local function take_backlog_front(after, through)
  local backlog_after, backlog_through = string.match(redis.call('LINDEX', keys.backlog, 0) or '', '^(%S+) (%S+)$')
  if backlog_after ~= after or id_before(backlog_through, through) then
    return false
  end
  if through == backlog_through then
    redis.call('LPOP', keys.backlog)
  else
    redis.call('LSET', keys.backlog, 0, through .. ' ' .. backlog_through)
  end
  return true
end
