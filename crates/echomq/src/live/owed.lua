-- Helpers that record what a group is owed, so that Valkey's silent skipping loses it nothing.
-- `owed` is a list of ranges "after through". They need ids.lua.

local function owe(owed, after, through)
  local first, last = string.match(redis.call('LINDEX', owed, -1) or '', '^(%S+) (%S+)$')
  if last == after then
    redis.call('LSET', owed, -1, first .. ' ' .. through)
  else
    redis.call('RPUSH', owed, after .. ' ' .. through)
  end
end

-- The arguments that put a group at `position`, with its count of entries read where that is certain.
local function placed(s, position)
  local at_edge = not (s.first and not before(position, s.first))
  if at_edge and not before(position, s.deleted) then return position, 'ENTRIESREAD', s.removed end
  return position
end

-- Moves a group past what the server no longer has, and owes it that range.
local function pass(s, group, owed, through)
  owe(owed, group.position, through)
  redis.call('XGROUP', 'SETID', s.key, group.name, placed(s, through))
  group.position = through
end
