-- The last part of the script. It runs the operations in ARGV[2] in order, and returns a reply for each.

local replies = {}
for index, operation in ipairs(cjson.decode(ARGV[2])) do
  replies[index] = operations[operation[1]](unpack(operation, 2)) or 0
end
save_buckets()
save_lifetimes()
return cjson.encode(replies)
