-- Notes that a client's own XGROUP CREATE has made the group at "$". stock_group.lua says why that matters.
redis.call('HSET', keys.members, 'starts_new', 1)
redis.call('SADD', keys.key_set, unpack(KEYS, FIRST_GROUP_KEY))
return 1
