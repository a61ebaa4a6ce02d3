-- Runs the batch. This comes last in the script.

local function run(operation) return operations[operation[1]](unpack(operation, 2)) end

function operations.both(first, second)
  run(first)
  run(second)
end

local replies = {}
for index, operation in ipairs(cjson.decode(ARGV[2])) do replies[index] = run(operation) or 0 end
save_buckets()
save_lifetimes()
save_accounts()
return cjson.encode(replies)
