-- Raises the stream's top to the volume's last id, so that no new entry can land among archived ones.
-- KEYS: stream, meta.  ARGV: epoch, id.
local s = survey(KEYS[1], KEYS[2])
if s.epoch == ARGV[1] and before(s.top, ARGV[2]) then
  redis.call('XSETID', s.key, ARGV[2])
  -- XSETID does not end a WATCH on every server, so the settings, which writers watch too, are touched.
  redis.call('HSET', KEYS[2], 'v', '1')
end
return 1
