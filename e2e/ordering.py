"""Orders tests by their recorded durations, so that pytest-xdist's workers finish together."""

import json
from pathlib import Path

# The seconds of each test that waits for a timer. `benchmarks/speed.py durations` writes it.
DURATIONS_FILE = Path(__file__).with_name("durations.json")
# A worker's slow tests are spread over this fraction of its share. Idle workers steal from the rest.
SLOW_TEST_FRACTION = 0.6


def order_for_workers(items, worker_count):
    """Return `items` as the consecutive shares that `--dist worksteal` gives to `worker_count` workers.

    Slow tests mostly wait and the others use CPU, so each share alternates between them, the slowest first.
    """
    durations = json.loads(DURATIONS_FILE.read_text())
    slow_items = sorted((item for item in items if item.nodeid in durations), key=lambda item: -durations[item.nodeid])
    fast_items = [item for item in items if item.nodeid not in durations]
    ordered_items = []
    for index in range(worker_count):
        slow_share = slow_items[index::worker_count]
        # Consecutive tests often need the same set-up, such as the admission controller.
        fast_share = fast_items[len(fast_items) * index // worker_count : len(fast_items) * (index + 1) // worker_count]
        positions = {item: SLOW_TEST_FRACTION * rank / len(slow_share) for rank, item in enumerate(slow_share)}
        positions |= {item: rank / len(fast_share) for rank, item in enumerate(fast_share)}
        ordered_items += sorted(positions, key=positions.get)
    return ordered_items
