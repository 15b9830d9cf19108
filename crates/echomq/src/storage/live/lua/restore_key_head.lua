-- Gives a cold key its head back, with the last id that the caller has found for it in the archive.
--
-- Returns 1, or 0 with nothing written if keys have been evicted beyond where the caller searched.
local heads_key = KEYS[3]

local epoch = ARGV[1]
local key_field = ARGV[2]
local searched_through = ARGV[3]
local key = ARGV[4]
-- This is "0-0" if the archive has no event of the key.
local last_id = ARGV[5]

local built_field, built_epoch, cold_through = unpack(redis.call('HMGET', heads_key, 'field', 'epoch', 'cold_through'))
if built_field ~= EVICTING_PREFIX .. key_field or built_epoch ~= epoch or id_before(searched_through, cold_through) then
  return 0
end
local flag = last_id == '0-0' and '=' or '+'
redis.call('HSETNX', heads_key, 'k' .. key, last_id .. ' ' .. flag)
return 1
