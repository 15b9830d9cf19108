"""Enqueues one job with the stock client (pip install valkey). It uses no stream.

python enqueue.py URL QUEUE PAYLOAD
"""

import sys
import time

from events import NODE, branded, check_fence
from valkey import Valkey

ENQUEUE = """
local job, pending, wake = KEYS[1], KEYS[2], KEYS[3]
if redis.call('EXISTS', job) == 1 then return 0 end
redis.call('HSET', job, 'state', 'pending', 'attempts', 0, 'payload', ARGV[2])
redis.call('ZADD', pending, 0, ARGV[1])
if redis.call('LLEN', wake) < 64 then redis.call('LPUSH', wake, 1) end
return 1
"""


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    url, queue, payload = sys.argv[1:]
    client = Valkey.from_url(url, decode_responses=True)
    check_fence(client)
    job_id = branded("JOB", time.time_ns() // 1_000_000, NODE << 12)
    keys = [f"emq:{{{queue}}}:{suffix}" for suffix in (f"job:{job_id}", "pending", "wake")]
    if not client.eval(ENQUEUE, len(keys), *keys, job_id, payload):
        sys.exit(f"another producer took the id {job_id}; try again")
    print(job_id)


if __name__ == "__main__":
    main()
