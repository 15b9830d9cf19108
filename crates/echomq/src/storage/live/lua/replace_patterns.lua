-- Replaces the set of pattern policies. Returns 1, or 0 with nothing written if a rival has changed it first.
local patterns_key = KEYS[1]

local seen_number = ARGV[1]
local new_number = ARGV[2]
local new_set_json = ARGV[3]
local epoch_if_none = ARGV[4]

local number, set_json = unpack(redis.call('HMGET', patterns_key, 'number', 'set'))
-- This call is being repeated, because its reply was lost.
if set_json == new_set_json then
  return 1
end
if (number or '0') ~= seen_number then
  return 0
end
redis.call('HSET', patterns_key, 'number', new_number, 'set', new_set_json)
redis.call('HSETNX', patterns_key, 'epoch', epoch_if_none)
return 1
