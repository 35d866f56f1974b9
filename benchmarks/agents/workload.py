"""The job that every framework gets: 60 trivial tools, and some sessions of some turns."""

import json
import resource
import sys
import time

TURNS, SESSIONS = int(sys.argv[1]), int(sys.argv[2])
# agno costs least with async tools and no storage. Remit gets the same tools, and still stores.
CHEAPEST = "cheapest" in sys.argv


def make_function(number):
    def lookup(key: str, count: int = 1) -> str:
        return f"{key} has {count} entries in table {number}"

    async def lookup_async(key: str, count: int = 1) -> str:
        return f"{key} has {count} entries in table {number}"

    if CHEAPEST:
        lookup = lookup_async
    lookup.__name__ = lookup.__qualname__ = f"lookup_{number}"
    lookup.__doc__ = f"Look a key up in table {number}."
    return lookup


FUNCTIONS = [make_function(number) for number in range(60)]


class Measured:
    """Prints the CPU time of the block, in all threads, and the process's peak memory."""

    def __enter__(self):
        self.start = time.process_time()

    def __exit__(self, *_):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"cpu": time.process_time() - self.start, "mb": peak}))
