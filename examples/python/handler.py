"""A handler that needs no client: one event a line comes in, and one verdict a line goes out.

emq consume shop/orders --group billing --start beginning --exec 'python3 handler.py'
"""

import json
import sys

for line in sys.stdin:
    event = json.loads(line)
    if "sku" in event["fields"]:
        print(f"billed {event['fields']['sku']} on attempt {event['attempts']}", file=sys.stderr)
        print("ok", flush=True)
    else:
        print("dead the order has no sku", flush=True)
