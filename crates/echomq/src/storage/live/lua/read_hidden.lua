-- Lists what is hidden in a range of ids, from one of its ends.
--
-- Returns up to `limit` deleted ids, and then up to `limit` hidden ranges as pairs. Some ranges may lie outside.
local after = ARGV[1]
local through = ARGV[2]
local is_reverse = ARGV[3] == '1'
local limit = ARGV[4]

local id_members
local range_members
if is_reverse then
  id_members = redis.call('ZRANGE', keys.deleted_ids, '[' .. to_sortable(through), '(' .. to_sortable(after), 'BYLEX', 'REV', 'LIMIT', 0, limit)
  -- A range that ends beyond `through` may still begin before it.
  local reaching = first_range_reaching(keys, through)
  local highest = '(' .. to_sortable(reaching and reaching.through or through) .. PAST_RANGE
  range_members = redis.call('ZRANGE', keys.hidden_ranges, highest, '(' .. to_sortable(after) .. PAST_RANGE, 'BYLEX', 'REV', 'LIMIT', 0, limit)
else
  id_members = redis.call('ZRANGE', keys.deleted_ids, '(' .. to_sortable(after), '[' .. to_sortable(through), 'BYLEX', 'LIMIT', 0, limit)
  range_members = redis.call('ZRANGE', keys.hidden_ranges, '(' .. to_sortable(after) .. PAST_RANGE, '+', 'BYLEX', 'LIMIT', 0, limit)
end

local ids = {}
for index, member in ipairs(id_members) do
  ids[index] = from_sortable(member)
end
local ranges = {}
for index, member in ipairs(range_members) do
  local range = parse_hidden_range(member)
  ranges[index] = { range.after, range.through }
end
return { ids, ranges }
