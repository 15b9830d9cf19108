-- Deletes fields of a group's hash "effects", unless an ack has changed them since the caller read them.
-- The arguments are each field's name, and then its value as it was read.
local effects_key = KEYS[1]

for argument = 1, #ARGV, 2 do
  local field, value_read = ARGV[argument], ARGV[argument + 1]
  if redis.call('HGET', effects_key, field) == value_read then
    redis.call('HDEL', effects_key, field)
  end
end
return 1
