import pytest

from pytest_yunikorn.monitor.deadlock import find_deadlocked_stacks


def format_goroutine(goroutine_id, state, call):
    frames = ["sync.(*RWMutex).Lock(0x1)", f"github.com/apache/yunikorn-k8shim/pkg/cache.(*Task).{call}(0x2, {{0x3}})"]
    return f"goroutine {goroutine_id} [{state}]:\n" + "".join(f"{frame}\n\tfile.go:1\n" for frame in frames) + "\n"


WRITER, READER = (
    format_goroutine(1, "sync.RWMutex.Lock", "write"),
    format_goroutine(2, "sync.RWMutex.RLock, 2 minutes", "read"),
)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (WRITER + READER, READER + WRITER, [["read"], ["write"]]),
        (WRITER + READER, WRITER + format_goroutine(2, "select", "read"), []),
        (WRITER + READER, WRITER + format_goroutine(2, "sync.Mutex.Lock", "elsewhere"), []),
        (WRITER, WRITER, []),
    ],
)
def test_two_goroutines_must_stay_blocked_at_the_same_call(first, second, expected):
    assert find_deadlocked_stacks(iter([first, second]).__next__, interval=0) == expected
