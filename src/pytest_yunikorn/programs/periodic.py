"""Periodic work on a background thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def run_periodically(interval: float, action: Callable[[], object]) -> Iterator[None]:
    """Call `action` every `interval` seconds while the block runs."""
    stop_requested = threading.Event()

    def run_loop() -> None:
        while not stop_requested.wait(interval):
            action()

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()
