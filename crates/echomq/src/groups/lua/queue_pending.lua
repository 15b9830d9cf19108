-- Queues pending events that are in no key's queue, and lets the group go on once none is left.

-- This is empty until the caller has passed them all. Then it is the count that "unqueued" had when it began.
local covered_count = ARGV[3]
-- From here on come the events, as keyed_events.lua describes.
local FIRST_EVENT_ARGUMENT = 4

-- This fails if there is no such group.
read_stream_and_group()

if read_order_field() then
  local waiting_ids = add_to_key_queues(read_keyed_events(FIRST_EVENT_ARGUMENT, owner_of))
  if #waiting_ids > 0 then
    note_work_changed_hands()
  end
end
if redis.call('HGET', keys.members, 'unqueued') == covered_count then
  redis.call('HDEL', keys.members, 'unqueued')
end
return 1
