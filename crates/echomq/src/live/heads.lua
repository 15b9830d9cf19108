-- Helpers for the key heads: a hash of each key's most recent ids. They need ids.lua and survey.lua.
--   field, epoch   what the hash was built for
--   through        the id that it is complete through
--   k<key>         "<last id> <flag><up to 31 older ids, 10 bytes each>"; the flag is + if there are more

local function heads_through(s, heads, field)
  local built = redis.call('HMGET', heads, 'field', 'epoch', 'through')
  return built[1] == field and built[2] == s.epoch and built[3] or nil
end

local function start_heads(s, heads, field)
  redis.call('UNLINK', heads)
  redis.call('HSET', heads, 'field', field, 'epoch', s.epoch, 'through', '0-0')
  return '0-0'
end

local function note_head(heads, key, id)
  local ms, seq, flag, older = string.match(redis.call('HGET', heads, 'k' .. key) or '', '^(%d+)-(%d+) (.)(.*)$')
  if not ms then
    flag, older = '=', ''
  elseif #ms < 15 and #seq < 10 then
    older = older .. struct.pack('>I6I4', tonumber(ms), tonumber(seq))
    if #older > 310 then flag, older = '+', string.sub(older, 11) end
  else
    flag, older = '+', ''
  end
  redis.call('HSET', heads, 'k' .. key, id .. ' ' .. flag .. older)
end

local function key_of(id, pairs, field)
  if field == 'id' and pairs[1] == 'id' then
    local ms, seq = halves(id)
    local front, last = brand(tonumber(ms), tonumber(seq))
    if pairs[2] == front .. string.sub(BASE_62, last + 1, last + 1) then field = '~id' end
  end
  for i = 1, #pairs, 2 do
    if pairs[i] == field then return pairs[i + 1] end
  end
end

-- Takes in up to about `limit` live entries. Returns the id now reached, and whether going on needs the archive.
local function follow_heads(s, heads, field, limit)
  local through = heads_through(s, heads, field) or start_heads(s, heads, field)
  local deleted = before(through, s.deleted) and before(through, s.meta.last or '0-0')
  if s.meta.store and (deleted or lacks(s, through)) then return through, true end
  while limit > 0 and before(through, s.top) do
    local entries = redis.call('XRANGE', s.key, '(' .. through, '+', 'COUNT', 32)
    for _, entry in ipairs(entries) do
      local key = key_of(entry[1], entry[2], field)
      if key then note_head(heads, key, entry[1]) end
    end
    through, limit = #entries == 32 and entries[32][1] or s.top, limit - 32
    redis.call('HSET', heads, 'through', through)
  end
  return through, false
end
