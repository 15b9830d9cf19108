-- Makes the group unless it is there. Returns 1 if it made it.
-- ARGV: where it starts ("existing", "new", "oldest", or the id to start after); "1" if it is being made again.
local s, start = survey(STREAM, META), ARGV[3]
-- A first sweep may have come since the caller looked.
if start == 'oldest' and s.meta.last then start = s.meta.origin or '0-0' end
local made = not s.groups[GROUP]
if made then
  if start == 'existing' then return redis.error_reply('NOGROUP no such group') end
  if ARGV[4] ~= '1' then redis.call('UNLINK', STATE, OWED, HELD, TRIES, COPIES) end
  if start == 'new' then
    redis.call('XGROUP', 'CREATE', STREAM, GROUP, s.top, 'MKSTREAM', 'ENTRIESREAD', s.added)
  else
    redis.call('XGROUP', 'CREATE', STREAM, GROUP, '0-0', 'MKSTREAM')
    if start == 'oldest' then
      redis.call('XGROUP', 'SETID', STREAM, GROUP, placed(s, s.first and predecessor(s.first) or s.top))
    else
      redis.call('XGROUP', 'SETID', STREAM, GROUP, start)
      guard(s, { name = GROUP, position = start })
    end
  end
end
redis.call('SADD', REGISTRY, unpack(KEYS, 4))
return made and 1 or 0
