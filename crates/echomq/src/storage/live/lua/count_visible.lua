-- Returns how many entries of the stream are not hidden, and then the greatest id that is.
local stream = read_stream_state(keys.stream, keys.meta, true)
local visible = stream.length

if stream.meta_is_current and stream.first_id then
  local added_when_cleared = string.match(stream.meta.cleared or '', ' (%d+)$')
  local cleared_through = string.match(stream.meta.cleared or '0-0', '^%S+')
  if added_when_cleared and not id_before(cleared_through, stream.first_id) then
    visible = math.min(visible, stream.entries_added - added_when_cleared)
  end
  visible = visible - redis.call('ZLEXCOUNT', keys.deleted_ids, '[' .. to_sortable(stream.first_id), '+')
end

-- What was hidden under an earlier key of this name is no delete from this one.
local last_hidden = last_hidden_id(keys)
if not stream.meta_is_current or not id_before(stream.meta.absent or '0-0', last_hidden) then
  last_hidden = '0-0'
end
return { math.max(visible, 0), last_hidden }
