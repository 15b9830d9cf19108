-- Takes erased events off a group's pending lists, with their copies and error texts.
select_group(1, ARGV[1], RELEASED)
local ids = { unpack(ARGV, 2) }

local is_any_queued = false
for _, link in ipairs(redis.call('HMGET', keys.key_links, unpack(ids))) do
  is_any_queued = is_any_queued or link ~= false
end

redis.call('XACK', keys.stream, group_name, unpack(ids))
forget_events(ids)
-- Members then drop whichever of these they have in hand.
note_work_changed_hands()

-- A queue is named after its key, and is linked one way only. So the members build them all again.
if is_any_queued then
  redis.call('UNLINK', keys.key_tails, keys.key_links, keys.key_waiting)
  note_unqueued_events()
end
return 1
