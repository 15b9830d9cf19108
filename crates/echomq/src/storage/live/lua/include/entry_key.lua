-- Finds an entry's key among its fields. It needs ids.lua and brand.lua.

local function needs_escape(name)
  return name == 'id' or string.sub(name, 1, 1) == '~'
end

local function is_branded_entry(id, fields)
  if fields[1] ~= 'id' then
    return false
  end
  local ms, sequence = split_id(id)
  local brand_prefix, last_digit = brand_id(tonumber(ms), tonumber(sequence))
  return fields[2] == brand_prefix .. string.sub(BASE_62, last_digit + 1, last_digit + 1)
end

-- Returns the entry's value in the key field, or nil if it has none.
local function key_of_entry(id, fields, key_field)
  -- On a branded entry, "id" is ours, and so are the names that start with "~". The user's get one more "~".
  local stored_name = key_field
  if needs_escape(key_field) and is_branded_entry(id, fields) then
    stored_name = '~' .. key_field
  end
  for index = 1, #fields, 2 do
    if fields[index] == stored_name then
      return fields[index + 1]
    end
  end
  return nil
end
