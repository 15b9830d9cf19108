-- Takes a member out of the group. What it had not started looks long idle, so peers take it at once.
while hand_over(RELEASED, 4000, 'TIME', 1, 'JUSTID') > 0 do end
redis.call('XGROUP', 'DELCONSUMER', STREAM, GROUP, ME)
return redis.call('HDEL', STATE, 'seen:' .. ME, 'run:' .. ME)
