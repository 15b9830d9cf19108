-- Helpers for what the key heads keep of a key's events once those have left its head.
--
-- The field "o<key>" holds a byte that counts its spans, those spans, and then some ids, oldest first. A span is a first
-- and a last id. Every event of the key up to the record's last id is either among the ids or within a span.
-- So a reader searches only the spans, and not the whole log. The field "record_count" counts the records.

local PACKED_ID_BYTES = 10
local PACKED_MIN_ID = string.rep('\0', PACKED_ID_BYTES)

-- Past `most_ids`, all but the newest `ids_kept` are turned into spans.
local FULL_RECORD = { most_ids = 160, ids_kept = 96, most_spans = 16 }
local BRIEF_RECORD = { most_ids = 1, ids_kept = 1, most_spans = 4 }
-- Once there are this many records, they become brief. That bounds their memory to about 20 MB.
local MAX_FULL_RECORDS = 8000

local function pack_id(ms, sequence)
  return struct.pack('>I6I4', ms, sequence)
end

local function packed_id_before(left, right)
  local left_ms, left_sequence = struct.unpack('>I6I4', left)
  local right_ms, right_sequence = struct.unpack('>I6I4', right)
  return left_ms < right_ms or (left_ms == right_ms and left_sequence < right_sequence)
end

local function packed_id_at(packed, place)
  return string.sub(packed, (place - 1) * PACKED_ID_BYTES + 1, place * PACKED_ID_BYTES)
end

-- Covers the packed spans and ids with at most `most_spans` spans. The longest pauses are left between those.
local function cover_with_spans(packed_spans, packed_ids, most_spans)
  local spans = {}
  local function add_span(first, last)
    spans[#spans + 1] = { first = first, last = last, first_ms = struct.unpack('>I6', first) }
  end
  for place = 1, #packed_spans / PACKED_ID_BYTES, 2 do
    add_span(packed_id_at(packed_spans, place), packed_id_at(packed_spans, place + 1))
  end
  for place = 1, #packed_ids / PACKED_ID_BYTES do
    local id = packed_id_at(packed_ids, place)
    add_span(id, id)
  end
  table.sort(spans, function(left, right)
    return left.first_ms < right.first_ms
  end)

  local pauses = {}
  local reached_ms = 0
  for index, span in ipairs(spans) do
    span.pause = index == 1 and math.huge or math.max(span.first_ms - reached_ms, 0)
    pauses[index] = span.pause
    reached_ms = math.max(reached_ms, (struct.unpack('>I6', span.last)))
  end
  table.sort(pauses)
  local longest_joined_pause = pauses[#pauses - most_spans] or 0

  local ends = {}
  for _, span in ipairs(spans) do
    if span.pause > longest_joined_pause then
      ends[#ends + 1] = span.first
      ends[#ends + 1] = span.last
    elseif packed_id_before(ends[#ends], span.last) then
      ends[#ends] = span.last
    end
    -- The sort has left the spans that start in one millisecond in any order.
    if packed_id_before(span.first, ends[#ends - 1]) then
      ends[#ends - 1] = span.first
    end
  end
  return table.concat(ends)
end

-- Returns the record that covers the packed ids of a full head as well. `record` is false if the key has none yet.
-- `has_older_ids` says whether the head has lost any ids already.
local function extend_older_record(record, head_ids, has_older_ids, limits)
  local spans, ids = '', ''
  if record then
    local spans_end = 1 + 2 * PACKED_ID_BYTES * string.byte(record)
    spans, ids = string.sub(record, 2, spans_end), string.sub(record, spans_end + 1)
  end

  local last_covered = record and string.sub(ids, -PACKED_ID_BYTES) or PACKED_MIN_ID
  local oldest_in_head = packed_id_at(head_ids, 1)
  if oldest_in_head == last_covered then
    head_ids = string.sub(head_ids, PACKED_ID_BYTES + 1)
  elseif has_older_ids then
    -- The first release keeps no record, so it may have dropped ids from the head in between.
    spans = cover_with_spans(spans .. last_covered .. oldest_in_head, '', limits.most_spans)
  end
  ids = ids .. head_ids

  if #ids > limits.most_ids * PACKED_ID_BYTES then
    local kept_bytes = limits.ids_kept * PACKED_ID_BYTES
    spans = cover_with_spans(spans, string.sub(ids, 1, -kept_bytes - 1), limits.most_spans)
    ids = string.sub(ids, -kept_bytes)
  end
  return string.char(#spans / (2 * PACKED_ID_BYTES)) .. spans .. ids
end

-- Call this before a full head drops its oldest id. It copies the whole head at once, and so mostly has nothing to do.
local function keep_older_ids(heads_key, key, head_ids, has_older_ids)
  local record = redis.call('HGET', heads_key, 'o' .. key)
  if record and packed_id_before(head_ids, string.sub(record, -PACKED_ID_BYTES)) then
    return
  end
  local record_count = redis.call('HINCRBY', heads_key, 'record_count', record and 0 or 1)
  local limits = record_count > MAX_FULL_RECORDS and BRIEF_RECORD or FULL_RECORD
  redis.call('HSET', heads_key, 'o' .. key, extend_older_record(record, head_ids, has_older_ids, limits))
end

-- Takes the names of the records' fields.
local function forget_older_ids(heads_key, ...)
  local forgotten_count = redis.call('HDEL', heads_key, ...)
  if forgotten_count > 0 then
    redis.call('HINCRBY', heads_key, 'record_count', -forgotten_count)
  end
end
