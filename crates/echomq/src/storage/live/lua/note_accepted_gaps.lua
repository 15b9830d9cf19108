-- Notes how many of a stream's gaps are accepted. `AcceptedGapsNote` in state.rs is the note.
local meta_key = KEYS[2]
local note_json = ARGV[1]

-- A stream whose state has been dropped must not get a meta hash again.
if redis.call('EXISTS', meta_key) == 1 then
  redis.call('HSET', meta_key, 'accepted', note_json)
end
return 1
