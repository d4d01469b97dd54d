"""A contender's process: calls the functions of one module as `driver.Worker` asks.

Requests and replies are JSON lines on pipes of their own, since libraries print to stdout. The
imports here count towards every contender's start-up time, so they stay few.
"""

import importlib
import json
import sys
import time


def serve(module_name, requests, replies):
    module = importlib.import_module(module_name)
    for line in requests:
        name, arguments = json.loads(line)
        start = time.perf_counter()
        value = getattr(module, name)(**arguments)
        print(json.dumps([value, time.perf_counter() - start]), file=replies, flush=True)


if __name__ == "__main__":
    with open(int(sys.argv[2])) as requests, open(int(sys.argv[3]), "w") as replies:
        serve(sys.argv[1], requests, replies)
