"""Errors of the harness itself, which make a run inconclusive."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class HarnessErrorLog:
    """A thread-safe list of error messages. A later success does not clear an earlier error."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        """Append `message` unless it is already listed."""
        with self._lock:
            if message not in self._messages:
                self._messages.append(message)

    @contextmanager
    def capture(self, component: str) -> Iterator[None]:
        """Log an exception of the block as a failure of `component`, and suppress it."""
        try:
            yield
        except Exception as error:
            self.add(f"{component} failed: {type(error).__name__}: {error}")

    def get_messages(self) -> list[str]:
        """Return the messages, oldest first."""
        with self._lock:
            return list(self._messages)
