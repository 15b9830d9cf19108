-- Takes in keys that the caller read from the merged log, if the heads are still where it started.
-- KEYS: stream, meta, heads.  ARGV: key field, epoch, after, through, then a key and an id for each event.
-- Returns the id that the heads are complete through, or nil if the stream has another epoch.
local s = survey(KEYS[1], KEYS[2])
if s.epoch ~= ARGV[2] then return false end
local through = heads_through(s, KEYS[3], ARGV[1]) or start_heads(s, KEYS[3], ARGV[1])
if before(through, ARGV[3]) or not before(through, ARGV[4]) then return through end
local overlap = through ~= ARGV[3]
for i = 5, #ARGV, 2 do
  overlap = overlap and not before(through, ARGV[i + 1])
  if not overlap then note_head(KEYS[3], ARGV[i], ARGV[i + 1]) end
end
redis.call('HSET', KEYS[3], 'through', ARGV[4])
return ARGV[4]
