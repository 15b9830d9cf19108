-- A member's heartbeat. It keeps its claims alive, takes over from silent peers, and learns what it has.
-- ARGV: how long a member may be silent, in ms; "1" on its first call; how many events it would take over;
--   where XAUTOCLAIM left off.
-- Returns the claims count, the member's ids, their tries, the next cursor, the first owed range, and an
-- id that the group has finished everything through; then how many events it took over.
local LISTED = 20000
local s, group = enter()
local lease, wanted, now = tonumber(ARGV[3]), tonumber(ARGV[5]), now_ms()
guard(s, group)

-- The first attempts that a member died in count too.
local state, alive = record(redis.call('HGETALL', STATE)), {}
for field, seen in pairs(state) do
  local member = string.match(field, '^seen:(.*)$')
  if member and (member == ME and ARGV[4] ~= '1' or member ~= ME and now - seen < lease) then
    alive[member] = true
  elseif member then
    for id in string.gmatch(state['run:' .. member] or '', '%S+') do
      if owner(id) then redis.call('HSETNX', TRIES, id, '1 ') end
    end
    redis.call('HDEL', STATE, field, 'run:' .. member)
  end
end
redis.call('HSET', STATE, 'seen:' .. ME, digits(now))
alive[ME] = true

-- Trimmed entries stay with their members, which XAUTOCLAIM would not respect.
if group.pending > 0 then
  for _, entry in ipairs(redis.call('XPENDING', STREAM, GROUP, '-', s.first and predecessor(s.first) or '+', LISTED)) do
    redis.call('HSET', HELD, entry[1], entry[2])
    redis.call('XACK', STREAM, GROUP, entry[1])
  end
end

local _, mine = hand_over(ME, LISTED, 'JUSTID')
local cursor, taken = ARGV[6], 0
if wanted > 0 then
  local claimed = redis.call('XAUTOCLAIM', STREAM, GROUP, ME, ARGV[3], cursor, 'COUNT', wanted, 'JUSTID')
  for _, id in ipairs(claimed[2]) do mine[#mine + 1] = id end
  for _, id in ipairs(claimed[3]) do redis.call('HSET', HELD, id, ME) end
  cursor, taken = claimed[1], #claimed[2] + #claimed[3]
end

local owed = redis.call('LINDEX', OWED, 0)
local oldest = redis.call('XPENDING', STREAM, GROUP)[2] or LAST_ID
local held = redis.call('HRANDFIELD', HELD, LISTED, 'WITHVALUES')
for i = 1, #held, 2 do
  local id, member = held[i], held[i + 1]
  if not alive[member] and taken < wanted then
    redis.call('HSET', HELD, id, ME)
    member, taken = ME, taken + 1
  end
  if member == ME then mine[#mine + 1] = id end
  oldest = earlier(oldest, id)
end
local finished = earlier(earlier(group.position, predecessor(oldest)), owed and string.match(owed, '^%S+') or LAST_ID)

for _, fields in ipairs(redis.call('XINFO', 'CONSUMERS', STREAM, GROUP)) do
  local member = record(fields)
  if member.pending == 0 and not alive[member.name] and (member.idle >= lease or member.name == RELEASED) then
    redis.call('XGROUP', 'DELCONSUMER', STREAM, GROUP, member.name)
  end
end

local tries = {}
in_runs(mine, 1, redis.call('EXISTS', TRIES) * #mine, function(...)
  for _, made in ipairs(redis.call('HMGET', TRIES, ...)) do tries[#tries + 1] = made end
end)
local claims = taken > 0 and redis.call('HINCRBY', STATE, 'claims', 1) or state.claims or 0
return { claims, mine, tries, cursor, owed, finished, taken }
