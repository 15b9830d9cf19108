-- Queues pending events that are in no key's queue, and lets the group go on once none is left.

-- This is empty until the caller has passed them all. Then it is the value that "unqueued" had when it began.
local covered_mark = ARGV[3]
-- From here on come the events, as keyed_events.lua describes.
local FIRST_EVENT_ARGUMENT = 4

-- This fails if there is no such group.
read_stream_and_group()

-- When the queues are built anew, an event that was waiting may now be first. Nobody would ever take it over.
local function take_those_that_wait_no_more(ids)
  local taken_ids = {}
  for _, id in ipairs(ids) do
    if owner_of(id) == WAITING and redis.call('HEXISTS', keys.key_waiting, id) == 0 then
      taken_ids[#taken_ids + 1] = id
    end
  end
  give_events(taken_ids, member_name, { 'JUSTID' })
end

local ids, queue_names = read_keyed_events(FIRST_EVENT_ARGUMENT, owner_of)
if read_order_field() and #ids > 0 then
  add_to_key_queues(ids, queue_names)
  take_those_that_wait_no_more(ids)
  note_work_changed_hands()
end
if redis.call('HGET', keys.members, 'unqueued') == covered_mark then
  redis.call('HDEL', keys.members, 'unqueued')
end
return 1
