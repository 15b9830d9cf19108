"""A FastStream application. The consumer called "claimer" takes over what others have left."""

import asyncio
import sys

from faststream import FastStream
from faststream.redis import RedisBroker, StreamSub

port, consumer, fatal_event = sys.argv[1:]
broker = RedisBroker(f"redis://127.0.0.1:{port}", logger=None)

if consumer == "claimer":
    stream = StreamSub("jobs", group="workers", consumer=consumer, min_idle_time=1000)
else:
    start = "0" if consumer == "first" else ">"
    stream = StreamSub("jobs", group="workers", consumer=consumer, last_id=start, max_records=20)


@broker.subscriber(stream=stream)
async def handle(event: dict[str, str]) -> None:
    if event["n"] == fatal_event:
        print("hanging", flush=True)
        await asyncio.Event().wait()
    print(event["n"], flush=True)


asyncio.run(FastStream(broker, logger=None).run())
