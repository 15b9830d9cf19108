-- Goes behind a member's XACK. Records what else it has done, and counts the attempts that it is about to start.
-- ARGV: the claims count that it last saw; the first attempts that it is running, those that it would start,
--   and those that it has acked, each as ids with spaces; then for each note: "start", "failed" or "dead",
--   the id, the attempts made, the last error, and for "dead" the event.
-- Returns 0 if work has changed hands, in which case nothing may start.
local notes = 7
if ARGV[6] ~= '' and has_records() then
  local acked = {}
  for id in string.gmatch(ARGV[6], '%S+') do acked[#acked + 1] = id end
  forget(acked, 1, #acked)
end

local may_start = (redis.call('HGET', STATE, 'claims') or '0') == ARGV[3]
for i = notes, #ARGV, 5 do
  local kind, id = ARGV[i], ARGV[i + 1]
  if owner(id) ~= ME then
    may_start = false
  elseif kind == 'failed' then
    redis.call('HSET', TRIES, id, ARGV[i + 2] .. ' ' .. ARGV[i + 3])
  elseif kind == 'dead' then
    redis.call('XADD', DEAD, '*', 'entry', id, 'attempts', ARGV[i + 2], 'error', ARGV[i + 3], 'event', ARGV[i + 4])
    finish(ARGV, i + 1, i + 1)
  end
end
for i = notes, may_start and #ARGV or 0, 5 do
  if ARGV[i] == 'start' then redis.call('HSET', TRIES, ARGV[i + 1], ARGV[i + 2] .. ' ' .. ARGV[i + 3]) end
end
redis.call('HSET', STATE, 'run:' .. ME, may_start and ARGV[4] .. ARGV[5] or ARGV[4], 'seen:' .. ME, digits(now_ms()))
return may_start and 1 or 0
