"""A work queue on redis-py, which acknowledges and deletes each job in one pipeline."""

import signal
import sys

import redis

port, consumer, fatal_event = sys.argv[1:]
client = redis.Redis(host="127.0.0.1", port=int(port), decode_responses=True, protocol=2)
try:
    client.xgroup_create("jobs", "workers", id="0", mkstream=True)
except redis.ResponseError as error:
    if "BUSYGROUP" not in str(error):
        raise

while True:
    abandoned = client.xpending_range("jobs", "workers", min="-", max="+", count=20, idle=1000)
    if abandoned:
        jobs = client.xclaim("jobs", "workers", consumer, 1000, [job["message_id"] for job in abandoned])
    else:
        streams = client.xreadgroup("workers", consumer, {"jobs": ">"}, count=20, block=100)
        jobs = streams[0][1] if streams else []

    for job_id, fields in jobs:
        if fields["n"] == fatal_event:
            print("hanging", flush=True)
            signal.pause()
        print(fields["n"], flush=True)
        results = client.pipeline().xack("jobs", "workers", job_id).xdel("jobs", job_id).execute()
        assert results == [1, 1], results
