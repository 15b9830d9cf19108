-- Deletes dead letters by their own ids, of which there may be none.
local letters_key = KEYS[1]
local copy_key = KEYS[2]

if #ARGV > 0 then
  redis.call('XDEL', letters_key, unpack(ARGV))
end
-- A copy that compact_dead_letters.lua has begun may hold them, so it must begin again.
redis.call('UNLINK', copy_key)
return 1
