-- What every group script shares. They need ids.lua, survey.lua and owed.lua.
-- KEYS: stream, meta, the stream's set of further keys, then the group's own:
--   state   "claims": how often work has changed hands; "seen:<member>": when it last showed life;
--           "run:<member>": the ids of the first attempts that it is running
--   owed    a list of ranges "after through"
--   held    id -> member, for events that are not in the stream
--   tries   id -> "<attempts made> <last error>", once there is more to say than "run" does
--   copies  id -> the event, for redriven dead letters
--   dead    a stream of dead letters
--   lost    the end of a gap -> the gap as JSON
-- ARGV: group, member, then the script's own.
local STREAM, META, REGISTRY, STATE, OWED, HELD, TRIES, COPIES, DEAD, LOST = unpack(KEYS)
local GROUP, ME = ARGV[1], ARGV[2]
local RELEASED = '~released'

local function enter()
  local s = survey(STREAM, META)
  if not s.groups[GROUP] then error(redis.error_reply('NOGROUP no such group')) end
  return s, s.groups[GROUP]
end

-- Runs before anything that would skip removed entries without a word.
local function guard(s, group)
  local through = lacks(s, group.position, group['entries-read'] or nil)
  if through then pass(s, group, OWED, through) end
end

local function owner(id)
  local pending = redis.call('XPENDING', STREAM, GROUP, id, id, 1)[1]
  return pending and pending[2] or redis.call('HGET', HELD, id)
end

-- Calls `action` with ids[first..last] in runs that `unpack` can take.
local function in_runs(ids, first, last, action)
  for at = first, last, 4000 do action(unpack(ids, at, math.min(at + 3999, last))) end
end

local function has_records()
  return redis.call('EXISTS', HELD, TRIES, COPIES) > 0
end

local function forget(ids, first, last)
  for _, key in ipairs({ HELD, TRIES, COPIES }) do
    in_runs(ids, first, last, function(...) redis.call('HDEL', key, ...) end)
  end
end

local function finish(ids, first, last)
  in_runs(ids, first, last, function(...) redis.call('XACK', STREAM, GROUP, ...) end)
  forget(ids, first, last)
end

-- Gives up to `limit` of our pending entries to `member`, and returns how many we had and those given.
-- XCLAIM forgets the ones that have left the stream, so they are held instead.
local function hand_over(member, limit, ...)
  local had, given, options = redis.call('XPENDING', STREAM, GROUP, '-', '+', limit, ME), {}, { ... }
  for at = 1, #had, 4000 do
    local claim, kept = { 'XCLAIM', STREAM, GROUP, member, 0 }, {}
    for i = at, math.min(at + 3999, #had) do claim[#claim + 1] = had[i][1] end
    local last = #claim
    for _, option in ipairs(options) do claim[#claim + 1] = option end
    for _, id in ipairs(redis.call(unpack(claim))) do given[#given + 1], kept[id] = id, true end
    for i = 6, last do
      if not kept[claim[i]] then redis.call('HSET', HELD, claim[i], member) end
    end
  end
  return #had, given
end
