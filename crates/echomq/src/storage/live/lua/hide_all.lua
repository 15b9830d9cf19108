-- Hides every event up to an id, which is what a DEL means to the gateway's clients.
--
-- Returns 1, or 0 if they had deleted the stream already. It returns nil if the stream must be reconciled first.

-- This is the greatest id, unless the same transaction has added entries after its DEL. Then this many follow it.
local last_id = ARGV[1]
local later_entries = tonumber(ARGV[2])
-- This says that the transaction has given the key an expiry after its DEL.
local keeps_expiry = ARGV[3] == '1'

local stream = read_stream_state(keys.stream, keys.meta)
if not stream.meta_is_current then
  return false
end
require_writable(stream.meta)

last_id = earlier_id(last_id, stream.top)
local cleared = last_id .. ' ' .. to_digits(math.max(stream.entries_added - later_entries, 0))
if stream.meta.cleared == cleared and #stream.groups == 0 then
  return 0
end

if last_id == stream.top then
  redis.call('UNLINK', keys.deleted_ids, keys.hidden_ranges)
else
  redis.call('ZREMRANGEBYLEX', keys.deleted_ids, '-', '[' .. to_sortable(last_id))
  redis.call('ZREMRANGEBYLEX', keys.hidden_ranges, '-', '(' .. to_sortable(last_id) .. PAST_RANGE)
end
-- The old stream's expiry must not take the key before its events are archived, nor pass to a new stream.
if last_id == stream.top or not keeps_expiry then
  redis.call('PERSIST', keys.stream)
end
if last_id ~= '0-0' then
  hide_range(keys, '0-0', last_id)
end
note_hidden_changed(keys)
-- The wish has a sweep take the entries out of memory, even if new ones keep the key itself alive.
redis.call('HSET', keys.meta, 'cleared', cleared, 'wish_id', later_id(last_id, stream.meta.wish_id or '0-0'))
return 1
