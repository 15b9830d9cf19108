-- Helpers for a group that keeps each key's order across its members (law 1). They need pending.lua.
--
-- A key's unfinished events form a queue, and only the first of them is ever with a member. The others are pending
-- under the name WAITING, so retention and the saved positions count them like any unfinished event.
-- Whoever finishes the first is given the next, in the same step.
--
--   key_tails    a hash from a queue's name to its last id
--   key_links    a hash from each queued id to the id behind it, or to its queue's name if it is the last
--   key_waiting  a hash whose fields are the ids that are not first in their queue
--
-- These fields of the group's hash "state" belong to it.
--
--   order_by       the field that holds an event's key
--   unqueued       This is there while some pending events are in no queue. It gets a new value whenever there are more.
--   next:<member>  the ids that have become that member's, and that it has yet to be told of
--   check_cursor   how far the heartbeats have got in checking the queues

-- Past this many waiting events, the group takes no new ones.
local MAX_WAITING = 5000
-- An event with no key is linked to this, which shows that it has been seen and has no queue.
local NO_QUEUE = '-'
local MAX_PLAIN_KEY_BYTES = 64

-- A name never starts with a digit, which tells it from an id. A key may be of any size, so a long one is hashed.
local function queue_name(key)
  if not key then
    return NO_QUEUE
  end
  if #key > MAX_PLAIN_KEY_BYTES then
    return '#' .. redis.sha1hex(key)
  end
  return '=' .. key
end

local function is_id(link)
  return string.find(link, '^%d') ~= nil
end

local function add_pair(list, first, second)
  local length = #list
  list[length + 1] = first
  list[length + 2] = second
end

-- Calls a command that takes a key and then a list, unless that list is empty.
local function call_unless_empty(command, key, list)
  if #list > 0 then
    redis.call(command, key, unpack(list))
  end
end

-- Newer events must not be queued in front of unqueued ones, nor pile up without bound behind a slow key.
local function is_intake_held_up()
  return redis.call('HEXISTS', keys.members, 'unqueued') == 1 or redis.call('HLEN', keys.key_waiting) >= MAX_WAITING
end

-- Puts up to a page of pending events at the ends of their queues, in the order given.
-- Those that are then not first leave their member. Returns their ids, and the ids of those that were queued already.
local function add_to_key_queues(ids, queue_names)
  if #ids == 0 then
    return {}, {}
  end
  local stored_links = redis.call('HMGET', keys.key_links, unpack(ids))
  local stored_tails = redis.call('HMGET', keys.key_tails, unpack(queue_names))

  local tail_by_name = {}
  local new_links, new_tails, new_waiting, waiting_ids, known_ids = {}, {}, {}, {}, {}
  for index, id in ipairs(ids) do
    local name = queue_names[index]
    -- An event that was queued a second time would wait for itself.
    local is_queued_already = stored_links[index]
    if is_queued_already then
      known_ids[#known_ids + 1] = id
    else
      add_pair(new_links, id, name)
    end
    if not is_queued_already and name ~= NO_QUEUE then
      local id_in_front = tail_by_name[name] or stored_tails[index]
      if id_in_front then
        add_pair(new_links, id_in_front, id)
        add_pair(new_waiting, id, '')
        waiting_ids[#waiting_ids + 1] = id
      end
      tail_by_name[name] = id
      add_pair(new_tails, name, id)
    end
  end

  call_unless_empty('HSET', keys.key_links, new_links)
  call_unless_empty('HSET', keys.key_tails, new_tails)
  call_unless_empty('HSET', keys.key_waiting, new_waiting)
  give_events(waiting_ids, WAITING, { 'JUSTID' })
  return waiting_ids, known_ids
end

-- Takes finished events out of their queues, and gives the member the next event of each. Returns the ids of those.
--
-- Only another kind of client can finish an event that is not first. That one keeps its place, and comes again in its turn.
local function pass_keys_on(finished_ids)
  local next_ids = {}
  in_chunks(finished_ids, function(...)
    local links = redis.call('HMGET', keys.key_links, ...)
    local are_waiting = redis.call('HMGET', keys.key_waiting, ...)
    local leaving_ids, emptied_queues = {}, {}
    for index, id in ipairs({ ... }) do
      local link = links[index]
      if link and not are_waiting[index] then
        leaving_ids[#leaving_ids + 1] = id
        if is_id(link) then
          next_ids[#next_ids + 1] = link
        else
          emptied_queues[#emptied_queues + 1] = link
        end
      end
    end
    call_unless_empty('HDEL', keys.key_links, leaving_ids)
    call_unless_empty('HDEL', keys.key_tails, emptied_queues)
  end)

  in_chunks(next_ids, function(...)
    redis.call('HDEL', keys.key_waiting, ...)
  end)
  give_events(next_ids, member_name, { 'JUSTID' })
  return next_ids
end
