-- Gives a stream its epoch and policy. With a store, the claim stays open, and nothing is trimmed,
-- until the volume has recorded that epoch and it is published.
-- KEYS: stream, meta, archived.
-- ARGV: the epoch that the caller saw or "", the epoch to have, the policy or "", the store or "",
--   the claim as JSON or "", the volume's last id or "".
-- Returns 0, with nothing written, if the stream is no longer as the caller saw it.
local s = survey(KEYS[1], KEYS[2])
local seen, epoch, policy, store, last = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[6]
local claim = ARGV[5] ~= '' and cjson.decode(ARGV[5]) or nil
local kind = claim and claim.kind or 'adopt'

if (s.epoch or '') ~= seen then return 0 end
if kind == 'adopt' and s.meta.store then return 0 end
if kind == 'restore' and last ~= '' and s.first and not before(last, s.first) then return 0 end

if s.epoch ~= epoch then
  if s.epoch then redis.call('XGROUP', 'DESTROY', s.key, EPOCH_GROUP .. s.epoch) end
  redis.call('XGROUP', 'CREATE', s.key, EPOCH_GROUP .. epoch, LAST_ID, 'MKSTREAM')
end
if s.meta.epoch ~= epoch then redis.call('DEL', KEYS[2], KEYS[3]) end
redis.call('HSET', KEYS[2], 'v', '1', 'epoch', epoch)
if policy ~= '' then redis.call('HSET', KEYS[2], 'policy', policy) end
if claim then
  redis.call('HSET', KEYS[2], 'store', store, 'claim', ARGV[5],
    'claim_removed', s.removed, 'claim_added', s.added, 'claim_top', s.top)
end
if last ~= '' then
  redis.call('HSET', KEYS[2], 'absent', last)
  if before(s.top, last) then redis.call('XSETID', s.key, last) end
end
return 1
