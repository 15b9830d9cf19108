-- Tells the server what its volume holds as of a commit. Only what is published here can be trimmed.
--
-- Returns 1 once the server knows of this commit or a later one.
-- Returns 0, with nothing written, if the stream is no longer as the caller saw it.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local last_archived_key = KEYS[3]
local key_heads_key = KEYS[4]
-- KEYS[5] onwards: each group's archive backlog.

-- `Publication` in publish.rs writes this.
local publication = cjson.decode(ARGV[1])
-- ARGV[2] onwards: each group's name, in the same order as its key.

local backlog_key_by_group = {}
for place = 1, #ARGV - 1 do
  local group_name = ARGV[1 + place]
  backlog_key_by_group[group_name] = KEYS[4 + place]
end

-- A script may touch only the keys that it was given, and a group made a moment ago has none here.
local function caller_knows_every_group(stream)
  for _, group in ipairs(stream.groups) do
    if not backlog_key_by_group[group.name] then
      return false
    end
  end
  return true
end

-- The archive has events in this range that this server never had.
-- Every group is owed them from now on, even one that has yet to get there.
-- A stock member would pass over the range without a word, and nothing would be left to show that it had.
local function owe_to_every_group(stream, after, through)
  if id_before(after, through) then
    for _, group in ipairs(stream.groups) do
      add_to_backlog(backlog_key_by_group[group.name], after, through)
    end
  end
end

local function apply_repair(stream, repair)
  owe_to_every_group(stream, repair.after, repair.through)

  -- Key heads that skipped those events are wrong. They are built again on first use.
  local indexed_through = redis.call('HGET', key_heads_key, 'through')
  if indexed_through and id_before(repair.after, indexed_through) then
    redis.call('UNLINK', key_heads_key)
  end
end

local stream = read_stream_state(stream_key, meta_key)
if stream.epoch ~= publication.epoch then
  return 0
end

local meta = {}
if stream.meta_is_current then
  meta = stream.meta
end
local published_commit = tonumber(meta.commit or 0)

local changes_store = meta.store and meta.store ~= publication.meta_fields.store
if changes_store then
  -- Another store may take over only as a complete copy of the present one.
  if meta.store ~= publication.moved_from or published_commit > publication.commit then
    return 0
  end
elseif published_commit == publication.commit then
  -- The first release publishes a commit without these.
  if meta.totals ~= publication.meta_fields.totals then
    redis.call('HSET', meta_key, 'totals', publication.meta_fields.totals)
  end
  return 1
elseif published_commit > publication.commit then
  -- A slow caller must not take the server back to an older commit.
  return 1
end

local repair = publication.repair
local has_new_repair = repair and repair.commit > published_commit
-- An archiver that had read from the lost key may have committed after the new key's epoch was claimed.
local absent_at_claim = meta.absent or '0-0'
local archive_outran_claim = meta.claim and id_before(absent_at_claim, publication.meta_fields.absent)
if (has_new_repair or archive_outran_claim) and not caller_knows_every_group(stream) then
  return 0
end
if archive_outran_claim then
  owe_to_every_group(stream, absent_at_claim, publication.meta_fields.absent)
end
if has_new_repair then
  apply_repair(stream, repair)
end

if stream.meta_is_current then
  -- This closes any claim. The policy is written again below, if the volume still has one.
  redis.call('HDEL', meta_key, 'policy', 'claim', 'claim_removed', 'claim_added', 'claim_top')
else
  redis.call('DEL', meta_key)
  if stream.meta.hidden then
    redis.call('HSET', meta_key, 'hidden', 'changed')
  end
end
redis.call('HSET', meta_key, 'epoch', publication.epoch, 'commit', to_digits(publication.commit))
for name, value in pairs(publication.meta_fields) do
  redis.call('HSET', meta_key, name, value)
end
park_marker(stream, publication.meta_fields.policy, publication.meta_fields.last)

-- This key is part of the EchoMQ protocol, so that clients in other languages can find the seam.
if publication.meta_fields.last_id then
  redis.call('SET', last_archived_key, publication.meta_fields.last_id)
end
return 1
