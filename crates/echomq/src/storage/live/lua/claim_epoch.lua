-- Gives a stream its epoch and its policy.
--
-- If the stream is to be archived, this opens a claim. Nothing is trimmed while a claim is open,
-- and it stays open until the volume has recorded the epoch and that commit has been published.
--
-- Returns 1, or 0 with nothing written if the stream is no longer as the caller saw it.
local stream_key = KEYS[1]
local meta_key = KEYS[2]
local last_archived_key = KEYS[3]
local cursors_key = KEYS[4]
local hidden_keys = { meta = meta_key, key_set = KEYS[5], deleted_ids = KEYS[6], hidden_ranges = KEYS[7] }
-- KEYS[8] onwards: the keys that restore_positions.lua needs, if there are positions to restore.

-- An empty argument means that there is none.
local seen_epoch = ARGV[1]
local new_epoch = ARGV[2]
local policy_json = ARGV[3]
local store_url = ARGV[4]
local claim_json = ARGV[5]
local last_archived = ARGV[6]
local positions_json = ARGV[7]
local was_seen_to_exist = ARGV[8] == '1'
local format_fields = cjson.decode(ARGV[9])

local function unless_empty(argument)
  if argument ~= '' then
    return argument
  end
  return nil
end

-- What was hidden in the archive stays so. Beyond it, the new key may use the old one's ids for other events.
local function keep_hidden_through(last_kept)
  local range_at_end = first_range_reaching(hidden_keys, last_kept)
  redis.call('ZREMRANGEBYLEX', hidden_keys.deleted_ids, '(' .. to_sortable(last_kept), '+')
  redis.call('ZREMRANGEBYLEX', hidden_keys.hidden_ranges, '[' .. to_sortable(last_kept), '+')
  if range_at_end and id_before(range_at_end.after, last_kept) then
    hide_range(hidden_keys, range_at_end.after, last_kept)
  end
  if last_hidden_id(hidden_keys) ~= '0-0' then
    note_hidden_changed(hidden_keys)
  end
end

local stream = read_stream_state(stream_key, meta_key)
local claim_kind = 'adopt'
if claim_json ~= '' then
  claim_kind = cjson.decode(claim_json).kind
end

-- A rival has claimed an epoch since the caller looked.
if (stream.epoch or '') ~= seen_epoch then
  return 0
end
-- The key has been deleted since the caller looked, and making it again may be the last thing that it wants.
if was_seen_to_exist and not stream.exists then
  return 0
end
-- The stream has been given a policy of its own since the caller looked, and a pattern's must not replace that.
if claim_kind == 'adopt' and is_from_pattern(unless_empty(policy_json)) then
  if stream.meta.policy and not is_from_pattern(stream.meta.policy) then
    return 0
  end
end
-- A rival has bound the stream to a store since the caller looked.
if claim_kind == 'adopt' and stream.meta.store then
  return 0
end
-- A writer has since added an id that the archive has passed, so this is no longer a plain restore.
if claim_kind == 'restore' and last_archived ~= '' and stream.first_id then
  if not id_before(last_archived, stream.first_id) then
    return 0
  end
end

if stream.epoch ~= new_epoch then
  if stream.epoch then
    redis.call('XGROUP', 'DESTROY', stream_key, MARKER_PREFIX .. stream.epoch)
  end
  redis.call('XGROUP', 'CREATE', stream_key, MARKER_PREFIX .. new_epoch, '0-0', 'MKSTREAM')
  stream.epoch = new_epoch
  stream.marker_position = '0-0'
end
park_marker(stream, unless_empty(policy_json), unless_empty(last_archived))

-- What was published in another epoch counts the entries of another key.
if stream.meta.epoch ~= new_epoch then
  redis.call('DEL', meta_key, last_archived_key)
  if stream.meta.hidden then
    keep_hidden_through(unless_empty(last_archived) or '0-0')
  end
end
for field, value in pairs(format_fields) do
  redis.call('HSET', meta_key, field, value)
end
redis.call('HSET', meta_key, 'epoch', new_epoch)
if policy_json ~= '' then
  redis.call('HSET', meta_key, 'policy', policy_json)
end

-- A new history uses the old one's ids again, so an old cursor would skip its events.
if claim_kind == 'reuse' then
  redis.call('UNLINK', cursors_key)
end

if claim_json ~= '' then
  -- The counts are taken now, so that every rival commits the same ones.
  redis.call('HSET', meta_key,
    'store', store_url,
    'claim', claim_json,
    'claim_removed', to_digits(stream.entries_removed),
    'claim_added', to_digits(stream.entries_added),
    'claim_top', stream.top)
end

if last_archived ~= '' then
  -- This key never held the archived events, and no new entry may land among them.
  redis.call('HSET', meta_key, 'absent', last_archived)
  if id_before(stream.top, last_archived) then
    redis.call('XSETID', stream_key, last_archived)
  end
end

-- They come back in this very step, so that no member ever finds the epoch without its group.
if positions_json ~= '' then
  restore_positions(stream, cjson.decode(positions_json), claim_kind == 'restore')
  -- This says that the store has positions, so that they are saved again even if every group is removed.
  note_copy_without_digest(meta_key, '0')
end
return 1
