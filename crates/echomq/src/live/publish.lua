-- Tells the server what its volume holds as of a commit. Only what is published can be trimmed.
-- KEYS: stream, meta, archived, heads, then each group's owed list.
-- ARGV: the publication as JSON, then each group's name.
-- Returns 0, with nothing written, for another epoch or store, or if a repair would miss a group.
local s, new = survey(KEYS[1], KEYS[2]), cjson.decode(ARGV[1])
local meta = s.current and s.meta or {}
local published = tonumber(meta.commit or 0)

if s.epoch ~= new.epoch then return 0 end
if meta.store and meta.store ~= new.fields.store then
  if meta.store ~= new.moved_from or published > new.commit then return 0 end
elseif published >= new.commit then
  return 1
end

local repair = new.repair and new.repair.commit > published and new.repair
if repair then
  local owed = {}
  for i = 2, #ARGV do owed[ARGV[i]] = KEYS[i + 3] end
  for _, group in ipairs(s.groups) do
    if not owed[group.name] then return 0 end
  end
  -- A group that is not yet past the range finds it missing by itself.
  for _, group in ipairs(s.groups) do
    local through = earlier(group.position, repair.through)
    if before(repair.after, through) then owe(owed[group.name], repair.after, through) end
  end
  local heads = redis.call('HGET', KEYS[4], 'through')
  if heads and before(repair.after, heads) then redis.call('UNLINK', KEYS[4]) end
end

if s.current then
  redis.call('HDEL', KEYS[2], 'policy', 'claim', 'claim_removed', 'claim_added', 'claim_top')
else
  redis.call('DEL', KEYS[2])
end
redis.call('HSET', KEYS[2], 'v', '1', 'epoch', new.epoch, 'commit', digits(new.commit))
for name, value in pairs(new.fields) do redis.call('HSET', KEYS[2], name, value) end
if new.fields.last_id then redis.call('SET', KEYS[3], new.fields.last_id) end
return 1
