-- Reads live entries for a group that is ordered by key, and queues each under its key in the same step.
-- So no peer can queue a later event of a key first.
--
-- It returns the group's status, and then the entries that the member may start. The status is the first range of
-- the archive backlog, the group's position after the read, how many events are pending, how many entries it has
-- read, and 1 if the group may take nothing now.
local order_field = ARGV[3]
local entries_to_read = ARGV[4]

local stream, group = read_stream_and_group()
if read_order_field() ~= order_field then
  -- This is another group of the same name, so the member must join it first.
  return redis.error_reply('NOGROUP no such group')
end
backlog_missing_entries(stream, group)

local first_backlog_range = redis.call('LINDEX', keys.backlog, 0)
local is_held_up = is_intake_held_up()
local entries = {}
-- What the group is owed is older, and must be queued first.
if not first_backlog_range and not is_held_up then
  local read = redis.call('XREADGROUP', 'GROUP', group_name, member_name, 'COUNT', entries_to_read, 'STREAMS', keys.stream, '>')
  entries = read and read[1][2] or {}
end

local ids, queue_names = {}, {}
for index, entry in ipairs(entries) do
  local id, fields = entry[1], entry[2]
  ids[index] = id
  queue_names[index] = queue_name(key_of_entry(id, fields, order_field))
end

local waiting_ids, known_ids = add_to_key_queues(ids, queue_names)
local is_withheld = {}
for _, id in ipairs(waiting_ids) do
  is_withheld[id] = true
end
-- After a seek, an event can be read that has been redriven too. It keeps the place and the member that it has.
for _, id in ipairs(known_ids) do
  if redis.call('HEXISTS', keys.trimmed_pending, id) == 1 then
    redis.call('XACK', keys.stream, group_name, id)
    is_withheld[id] = true
  end
end

local startable = {}
for _, entry in ipairs(entries) do
  if not is_withheld[entry[1]] then
    startable[#startable + 1] = entry
  end
end

local pending_count = group.pending + #entries + redis.call('HLEN', keys.trimmed_pending)
local status = { first_backlog_range, ids[#ids] or group.position, pending_count, #entries, is_held_up and 1 or 0 }
return { status, startable }
