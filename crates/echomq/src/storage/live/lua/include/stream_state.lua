-- Helpers that read what the server knows of a stream. Almost every script starts with this.

-- The marker group is an empty consumer group whose name is this prefix and then the epoch.
-- It lives inside the stream's key, so the epoch disappears whenever the key does.
local MARKER_PREFIX = '~emq:'

-- The features of format 2 that this release knows. model/format.rs has the same list, and says what they are for.
local KNOWN_FEATURES = {
  detach = true, pattern = true, max_delay = true, clients_see_live = true, close = true, columns = true, erasure = true,
}

-- Turns a reply of the form { name, value, name, value, ... } into a table by name.
local function pairs_to_table(names_and_values)
  local by_name = {}
  for index = 1, #names_and_values, 2 do
    by_name[names_and_values[index]] = names_and_values[index + 1]
  end
  return by_name
end

-- `features` is a field of the meta hash, with spaces between the names.
local function require_features(features, action)
  for feature in string.gmatch(features or '', '%S+') do
    if not KNOWN_FEATURES[feature] then
      error(redis.error_reply('EMQINCOMPATIBLE ' .. action .. ' it needs the feature ' .. feature .. '; upgrade this client'))
    end
  end
end

local function require_readable(meta)
  if meta.v and meta.v ~= '1' and meta.v ~= '2' then
    error(redis.error_reply('EMQINCOMPATIBLE its state on the server has format ' .. meta.v .. '; upgrade this client'))
  end
  require_features(meta.needs_read, 'reading')
end

local function require_writable(meta)
  require_features(meta.needs_write, 'changing')
end

local function is_from_pattern(policy_json)
  return policy_json ~= nil and cjson.decode(policy_json).pattern ~= nil
end

-- Since Redis 8.2, trims and deletes take the option ACKED. It came with the command XDELEX.
local function server_deletes_acked(key)
  local is_known_command = pcall(redis.acl_check_cmd, 'XDELEX', key, 'IDS', '1', '0-1')
  return is_known_command
end

-- A trim normally takes entries from the oldest end, and XDEL leaves its mark in `max_deleted_id`.
-- But a trim with ACKED can take entries from the middle, and leaves no mark. Our own trims never use it.
local function may_have_hidden_holes(stream)
  local others_remove_entries = stream.entries_removed > tonumber(stream.meta.ours or 0)
  return others_remove_entries and server_deletes_acked(stream.key)
end

-- This costs the same however many groups the stream has.
local function has_marker(key, epoch)
  return not redis.pcall('XPENDING', key, MARKER_PREFIX .. epoch).err
end

-- Fills in the stream's groups, and its epoch from the marker group.
local function read_groups(stream)
  for _, reply in ipairs(redis.call('XINFO', 'GROUPS', stream.key)) do
    local group = pairs_to_table(reply)
    if string.sub(group.name, 1, #MARKER_PREFIX) == MARKER_PREFIX then
      stream.epoch = string.sub(group.name, #MARKER_PREFIX + 1)
      stream.marker_position = group['last-delivered-id']
    else
      group.reply = reply
      group.position = group['last-delivered-id']
      -- The server sends a null when it does not know this count, and Lua turns a null into false.
      group.entries_read = group['entries-read'] or nil
      stream.groups[#stream.groups + 1] = group
      stream.groups_by_name[group.name] = group
    end
  end
end

-- Returns a table that describes the stream. A key that does not exist looks like an empty stream.
--
--   key, exists
--   length           how many entries it holds
--   entries_added    how many entries were ever added
--   entries_removed  how many of those have been trimmed or deleted
--   first_id         the oldest entry's id, or nil if there is none
--   end_entries      its oldest and its newest entry, if it has any
--   top              the last id ever added
--   max_deleted_id   the greatest id that XDEL has removed
--   may_have_holes   whether a trim may have taken entries from the middle
--   groups           its consumer groups, without the marker; each has name, position, pending and entries_read
--   groups_by_name   the same groups
--   epoch            the epoch in its marker group, or nil
--   marker_position  the marker group's last delivered id, or nil
--   meta             our meta hash by field name; meta_reply is the same as the server sent it
--   meta_is_current  whether the meta hash was written for this very key
--
-- With `may_skip_groups`, the groups and the marker's position are left out, unless they are needed anyway.
local function read_stream_state(key, meta_key, may_skip_groups)
  local meta_reply = redis.call('HGETALL', meta_key)
  local meta = pairs_to_table(meta_reply)
  require_readable(meta)

  local key_type = redis.call('TYPE', key).ok
  -- If a pattern's key now holds another type, its stream has gone, and the new value is none of our concern.
  if key_type ~= 'stream' and key_type ~= 'none' and not is_from_pattern(meta.policy) then
    error(redis.error_reply('EMQINVALID its key holds a ' .. key_type .. ', not a stream; use another name'))
  end

  local stream = {
    key = key,
    exists = key_type == 'stream',
    length = 0,
    entries_added = 0,
    entries_removed = 0,
    top = '0-0',
    max_deleted_id = '0-0',
    groups = {},
    groups_by_name = {},
    meta = meta,
    meta_reply = meta_reply,
  }
  if stream.exists then
    local info = pairs_to_table(redis.call('XINFO', 'STREAM', key))
    stream.length = info['length']
    stream.entries_added = info['entries-added']
    stream.entries_removed = stream.entries_added - stream.length
    stream.top = info['last-generated-id']
    stream.max_deleted_id = info['max-deleted-entry-id']
    if info['first-entry'] then
      stream.first_id = info['first-entry'][1]
      stream.end_entries = { info['first-entry'], info['last-entry'] }
    end
    stream.may_have_holes = may_have_hidden_holes(stream)

    local skips_groups = may_skip_groups and not stream.may_have_holes
    if skips_groups and meta.epoch and has_marker(key, meta.epoch) then
      stream.epoch = meta.epoch
    elseif info['groups'] > 0 then
      read_groups(stream)
    end
  end

  -- The meta hash outlives the stream's key. After a DEL, it says nothing about a new key of that name.
  stream.meta_is_current = stream.epoch ~= nil and stream.epoch == meta.epoch
  return stream
end
