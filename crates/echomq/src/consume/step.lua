-- Records what a member has finished, and counts the attempts that it is about to start.
-- ARGV: the claims count that it last saw; the first attempts that it is running, and those that it would
--   start, each as ids with spaces; the number of acks, and their ids; then for each note: "start",
--   "failed" or "dead", the id, the attempts made, the last error, and for "dead" the event.
-- Returns 0 if work has changed hands, in which case nothing may start.
local notes = 7 + ARGV[6]
finish(ARGV, 7, notes - 1)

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
