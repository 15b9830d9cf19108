-- Notes until when a tail reader is at work on a stream, if that is still in the reader's epoch.
local meta_key = KEYS[2]

local epoch = ARGV[1]
local lifetime_ms = tonumber(ARGV[2])

if redis.call('HGET', meta_key, 'epoch') == epoch then
  redis.call('HSET', meta_key, 'tail_until', to_digits(now_ms() + lifetime_ms))
end
return 1
