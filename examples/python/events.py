"""Appends branded events and joins a consumer group, with the stock client (pip install valkey).

python events.py URL QUEUE/STREAM append NAME=VALUE...
python events.py URL QUEUE/STREAM consume GROUP COUNT
"""

import json
import os
import random
import string
import sys
import time
from typing import Any

from valkey import ResponseError, Valkey

EPOCH_MS = 1704067200000
BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
NODE = random.randrange(1024)


def check_fence(client: Any) -> None:
    client.set("{emq}:version", "echomq:3.0.0", nx=True)
    version = client.get("{emq}:version")
    if not version.startswith("echomq:3."):
        sys.exit(f"this bus speaks {version}, not echomq:3")


def branded(brand: str, ms: int, low: int) -> str:
    snowflake = (ms - EPOCH_MS) << 22 | low
    return brand + "".join(BASE62[snowflake // 62**place % 62] for place in range(10, -1, -1))


def append(client: Any, key: str, fields: dict[str, str]) -> str:
    escaped = {"~" + n if n == "id" or n.startswith("~") else n: value for n, value in fields.items()}
    for _ in range(1000):
        ms, low = time.time_ns() // 1_000_000, NODE << 12
        event_id = branded("EVT", ms, low)
        try:
            client.xadd(key, {"id": event_id, **escaped}, id=f"{ms}-{low}")
            return event_id
        except ResponseError as error:
            if "equal or smaller" not in str(error):
                raise
            time.sleep(0.001)  # The stream already has a later id in this millisecond.
    sys.exit("the stream's newest id is ahead of this clock")


def consume(client: Any, key: str, group: str, count: int) -> None:
    try:
        client.xgroup_create(key, group, id="0", mkstream=True)
    except ResponseError as error:
        if "BUSYGROUP" not in str(error):
            raise
    while count > 0:
        for _, entries in client.xreadgroup(group, f"python-{os.getpid()}", {key: ">"}, 1, block=1000):
            for entry_id, fields in entries:
                print(json.dumps({"entry": entry_id, "fields": fields}), flush=True)
                client.xack(key, group, entry_id)  # Only after the work, so that a crash loses nothing.
                count -= 1


def main() -> None:
    match sys.argv[1:]:
        case [url, stream, verb, *rest] if "/" in stream and verb in ("append", "consume"):
            client = Valkey.from_url(url, decode_responses=True)
            check_fence(client)
            queue, name = stream.split("/")
            key = f"emq:{{{queue}}}:stream:{name}"
            if verb == "append":
                print(append(client, key, dict(pair.split("=", 1) for pair in rest)))
            else:
                consume(client, key, rest[0], int(rest[1]))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
