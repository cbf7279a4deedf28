-- Asks for the features of a random sample user and 20 random items.
local requests, at = {}, 0

function init()
  for i = 1, 50000 do
    local items = {}
    for j = 1, 20 do items[j] = "item=item" .. math.random(1000) end
    requests[i] = wrk.format("GET", "/users/" .. math.random(10000) .. "/features?" .. table.concat(items, "&"))
  end
end

function request()
  at = at % #requests + 1
  return requests[at]
end
