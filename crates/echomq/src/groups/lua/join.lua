-- Makes the group unless it is there, and orders it by key if the member asks for that.
--
-- Returns "made", "ordered" or "joined", and then the field that the group is ordered by, if there is one.
-- Returns nil, with nothing written, if the key has been lost since the caller reconciled it.

-- This is "existing", "new", "oldest", or the id after which the group starts.
local start = ARGV[3]
-- This says that a running member is making the group again, because the server has lost it.
local is_rejoining = ARGV[4] == '1'
-- This is empty if the key had no epoch then.
local reconciled_epoch = ARGV[5]
-- This is the field that the member orders events by. It is empty if there is none.
local named_field = ARGV[6]
local orders_across_members = ARGV[7] == '1'

local stream = read_stream_state(keys.stream, keys.meta)
if reconciled_epoch ~= '' and stream.epoch ~= reconciled_epoch then
  return false
end

local is_new = not stream.groups_by_name[group_name]
if is_new then
  if start == 'existing' then
    return redis.error_reply('NOGROUP no such group')
  end
  -- A stock client may have destroyed an earlier group of this name, which leaves our keys for it behind.
  if not is_rejoining then
    forget_earlier_group()
  elseif read_order_field() then
    -- The queues have outlived the server's pending list, so they are built again from what is left.
    forget_key_queues()
    note_unqueued_events()
  end
  redis.call('XGROUP', 'CREATE', keys.stream, group_name, '0-0', 'MKSTREAM')
  place_group(stream, start)
end

local outcome = is_new and 'made' or 'joined'
local order_field = read_order_field()
if order_field and named_field ~= '' and named_field ~= order_field then
  return redis.error_reply('EMQINVALID the group ' .. group_name .. ' keeps its order by ' .. cjson.encode(order_field)
    .. ', not by ' .. cjson.encode(named_field) .. '; name that field, or remove the group and make it again')
end
if orders_across_members and not order_field then
  order_field = named_field
  redis.call('HSET', keys.members, 'order_by', order_field)
  if not is_new then
    note_unqueued_events()
    outcome = 'ordered'
  end
end

redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))
return { outcome, order_field }
