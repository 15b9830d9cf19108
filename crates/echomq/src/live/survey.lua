-- Helpers that say what a stream holds and what has left it. They need ids.lua.

local EPOCH_GROUP = '~emq:'

local function record(pairs)
  local named = {}
  for i = 1, #pairs, 2 do named[pairs[i]] = pairs[i + 1] end
  return named
end

local function survey(key, meta_key)
  local s = { key = key, length = 0, added = 0, top = '0-0', deleted = '0-0', groups = {} }
  s.meta_pairs = redis.call('HGETALL', meta_key)
  s.meta = record(s.meta_pairs)
  if s.meta.v and s.meta.v ~= '1' then
    error(redis.error_reply('EMQINCOMPATIBLE its state on the server has format ' .. s.meta.v .. '; upgrade this client'))
  end
  local kind = redis.call('TYPE', key).ok
  s.exists = kind == 'stream'
  if s.exists then
    local info = record(redis.call('XINFO', 'STREAM', key))
    s.length, s.added = info['length'], info['entries-added']
    s.top, s.deleted = info['last-generated-id'], info['max-deleted-entry-id']
    s.first = info['first-entry'] and info['first-entry'][1] or nil
    for _, pairs in ipairs(info['groups'] > 0 and redis.call('XINFO', 'GROUPS', key) or {}) do
      local group = record(pairs)
      if string.sub(group.name, 1, #EPOCH_GROUP) == EPOCH_GROUP then
        s.epoch = string.sub(group.name, #EPOCH_GROUP + 1)
      else
        group.pairs, group.position = pairs, group['last-delivered-id']
        s.groups[#s.groups + 1], s.groups[group.name] = group, group
      end
    end
  elseif kind ~= 'none' then
    error(redis.error_reply('EMQINVALID its key holds a ' .. kind .. ', not a stream; use another name'))
  end
  s.removed = s.added - s.length
  -- The settings outlive the key, and say nothing about one that was made anew.
  s.current = s.epoch ~= nil and s.epoch == s.meta.epoch
  return s
end

-- The id through which entries after `after` may be gone from the server, or nil if none can be.
-- `passed`, if known, is how many entries were ever added at or before `after`.
local function lacks(s, after, passed)
  local meta = s.meta
  local through = s.current and meta.absent or (not s.current and meta.last) or after
  local edge = s.first and predecessor(s.first) or s.top
  if s.removed > 0 and before(through, edge) then
    local function explains(id, count)
      return s.current and id and not before(after, id) and s.removed <= tonumber(count)
    end
    local archived = explains(meta.last or meta.origin, meta.accounted) and not before(after, meta.gapped or '0-0')
    if not (archived or explains(meta.trimmed, meta.removed) or (passed and s.removed <= passed)) then
      through = edge
    end
  end
  return before(after, through) and through or nil
end
