"""The one computation of resource usage by node, queue and user."""

from functools import lru_cache

from pytest_yunikorn.record.resources import Resources, add_resources, subtract_resources


@lru_cache(maxsize=4096)
def get_queue_ancestry(path: str) -> tuple[str, ...]:
    """Return `path` and the paths of its ancestors, from the queue up to root."""
    names = path.split(".")
    return tuple(".".join(names[:depth]) for depth in range(len(names), 0, -1))


class UsageLedger:
    """Running totals. An update replaces a total's dict, so a returned total never changes."""

    def __init__(self) -> None:
        self.by_node: dict[str, Resources] = {}
        self.by_queue: dict[str, Resources] = {}
        # By user, then by queue path.
        self.by_user: dict[str, dict[str, Resources]] = {}
        self._charges: dict[str, Resources] = {}

    def get_charge(self, key: str) -> Resources | None:
        """Return what the pod or application `key` is charged, or None if it never was."""
        return self._charges.get(key)

    def set_charge(self, key: str, size: Resources, *, queue: str, node: str = "", user: str = "") -> None:
        """Charge `size` for `key`, in place of its previous charge, to `node`, `queue` and its ancestors."""
        previous = self._charges.get(key)
        if size == previous:
            return
        self._charges[key] = size
        delta = subtract_resources(size, previous) if previous else size
        if node:
            self.by_node[node] = add_resources(self.by_node.get(node, {}), delta)
        for path in get_queue_ancestry(queue):
            self.by_queue[path] = add_resources(self.by_queue.get(path, {}), delta)
            if user:
                user_usage = self.by_user.setdefault(user, {})
                user_usage[path] = add_resources(user_usage.get(path, {}), delta)
