-- Hands a few dead letters back to the group, with their attempts renewed. Returns how many.
local last_letter_id = ARGV[3]
-- This says which of the group's two streams of dead letters is meant.
local stored_name = ARGV[4]

local letters_key = keys.dead_letters
if stored_name == 'later:dead' then
  letters_key = keys.later_dead_letters
end

-- A letter may hold a whole event, so only a few are moved in one call.
local LETTERS_PER_CALL = 16

-- After a seek, an event may be in its key's queue again already. It must not also come out of turn.
-- A link alone does not show that, since a member of the first release leaves one behind when it gives up.
local function will_come_in_its_turn(id)
  if redis.call('HEXISTS', keys.key_links, id) == 0 then
    return false
  end
  return redis.call('HEXISTS', keys.key_waiting, id) == 1 or owner_of(id)
end

-- This fails if there is no such group.
read_stream_and_group()

local letters = redis.call('XRANGE', letters_key, '-', last_letter_id, 'COUNT', LETTERS_PER_CALL)
for _, letter in ipairs(letters) do
  local letter_id = letter[1]
  local fields = pairs_to_table(letter[2])
  -- A copy is kept, because the log itself may no longer have the event.
  if fields.event ~= '' then
    redis.call('HSET', keys.redriven, fields.entry, fields.event)
  end
  if not will_come_in_its_turn(fields.entry) then
    redis.call('HSET', keys.trimmed_pending, fields.entry, RELEASED)
  end
  redis.call('XDEL', letters_key, letter_id)
end
if #letters > 0 and read_order_field() then
  note_unqueued_events()
end
return #letters
