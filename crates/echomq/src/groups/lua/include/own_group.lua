-- Every group script starts with its group's keys, and with the names of the group and the member.
select_group(1, ARGV[1], ARGV[2])
local FIRST_GROUP_KEY = 1 + STREAM_KEY_COUNT

-- A stock member can neither wait for a key's turn nor pass it on.
local function refuse_if_ordered()
  if read_order_field() then
    error(redis.error_reply('EMQINVALID this group keeps the order of each key, which a stock member cannot do'))
  end
end
