"""The `faults` fixture."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Unpack

from pytest_yunikorn.cluster.admission import require_admission, stop_admission
from pytest_yunikorn.cluster.builds import prepare_build
from pytest_yunikorn.errors import Inconclusive, WaitTimeout
from pytest_yunikorn.faults.admission_handler import AdmissionHandler
from pytest_yunikorn.faults.rules import FaultTriggerOptions, Rule, Selector, any_pod, placeholders
from pytest_yunikorn.faults.webhook_registration import register_webhook
from pytest_yunikorn.record.events import FlapMethod, NodeFlapped, PlaceholdersTimedOut
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.gangs import Gang
from pytest_yunikorn.workloads.nodes import Node
from pytest_yunikorn.workloads.validation import OptionError, Seconds, validate_public_methods

if TYPE_CHECKING:
    from pytest_yunikorn.faults.webhook import WebhookServer

# In seconds. The API server's webhook timeout and YuniKorn's deadlock timeout are both 30 s.
MAX_DELAY = 20


def _validate_delay(key: str, seconds: float) -> None:
    if not 0 < seconds <= MAX_DELAY:
        raise OptionError(f"{key} must be above 0 and at most {MAX_DELAY}, not {seconds}")


Delay = Annotated[float, _validate_delay]
"""A number of seconds, above 0 and at most 20."""
FaultBlock = AbstractContextManager[Rule]
"""A `with` block in which a fault is armed. It ends once the fault has fired and delays no call."""


@validate_public_methods
class Faults:
    """The `faults` fixture: faults that work on every cluster. They apply only to the scheduler's calls."""

    fire_timeout: float
    """How many seconds the end of a block waits for its fault to fire. 10 by default."""

    def __init__(self, context: Context, get_server: Callable[[], "WebhookServer"]) -> None:
        context.require_exclusive("Injecting faults")
        self._context = context
        self._get_server = get_server
        self.fire_timeout = 10

    def deny_bind(self, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]) -> FaultBlock:
        """Reject binds of `pods` with status 500."""
        return self.arm(Rule("deny", "bind", pods, **trigger))

    def deny_delete(self, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]) -> FaultBlock:
        """Reject deletions of `pods` with status 500."""
        return self.arm(Rule("deny", "delete", pods, **trigger))

    def deny_create(self, pods: Selector = placeholders, **trigger: Unpack[FaultTriggerOptions]) -> FaultBlock:
        """Reject the creation of `pods` with status 500. The scheduler creates only placeholders."""
        return self.arm(Rule("deny", "create", pods, **trigger))

    def delay_bind(
        self, seconds: Delay, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]
    ) -> FaultBlock:
        """Delay binds of `pods` by `seconds`."""
        return self.arm(Rule("delay", "bind", pods, seconds, **trigger))

    def delay_delete(
        self, seconds: Delay, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]
    ) -> FaultBlock:
        """Delay deletions of `pods` by `seconds`."""
        return self.arm(Rule("delay", "delete", pods, seconds, **trigger))

    def delay_create(
        self, seconds: Delay, pods: Selector = placeholders, **trigger: Unpack[FaultTriggerOptions]
    ) -> FaultBlock:
        """Delay the creation of `pods` by `seconds`."""
        return self.arm(Rule("delay", "create", pods, seconds, **trigger))

    @contextmanager
    def node_flap(self, node: Node, how: FlapMethod = "delete") -> Iterator[None]:
        """Delete, cordon or taint `node` for the duration of the `with` block. Its pods stay bound."""
        disable, enable = {
            "delete": (node.delete, node.restore),
            "cordon": (node.cordon, node.uncordon),
            "taint": (node.taint, node.untaint),
        }[how]
        with self._context.monitor.suspend_oracles():
            disable()
            try:
                yield
            finally:
                pod_refs = [pod.ref for pod in self._context.informers.list_pods() if pod.node == node.name]
                self._context.recorder.record_event(NodeFlapped(node.name, how, tuple(pod_refs)))
                enable()

    def restart_scheduler(self, to: str | None = None, *, downtime: Seconds = 0) -> None:
        """Restart the scheduler, and return once the new process has registered its nodes.

        `to` is any value of `--yunikorn`. That build then runs until the test ends: an upgrade or a rollback.
        No scheduler runs for `downtime` seconds.
        """
        __tracebackhide__ = True
        if to == "":
            raise OptionError("Faults.restart_scheduler(): to must name a build; omit it to keep the running one")
        build = prepare_build(self._context.backend, to) if to else None
        with self._context.monitor.suspend_oracles():
            self._context.recorder.restart_scheduler(build, downtime)

    def restart_admission_controller(self) -> None:
        """Restart the admission controller, and return once it handles the test's namespace. It needs `admission`."""
        __tracebackhide__ = True
        context = self._context
        if not context.uses_admission_controller:
            raise OptionError("Faults.restart_admission_controller(): the test must request the fixture `admission`")
        # The new process keeps some of this test's settings, so a later test must start its own.
        context.cleanup_stack.callback(stop_admission, context.backend)
        stop_admission(context.backend)
        require_admission(context.backend, context.namespaces[0])

    def placeholder_timeout(self, gang: Gang, timeout: Seconds | None = None) -> None:
        """Wait until the core has timed out placeholders of `gang`.

        By default, `timeout` is the gang's placeholder timeout plus `fire_timeout`.
        """
        __tracebackhide__ = True
        if timeout is None:
            gang_spec = gang.originator.state.gang()
            assert gang_spec, f"{gang.originator.name} declares no valid task groups"
            timeout = gang_spec.timeout + self.fire_timeout

        def has_timed_out() -> bool:
            return any(timed_out_count for _, _, timed_out_count in gang.placeholder_counts().values())

        self._wait_until_fired("the placeholder timeout", has_timed_out, gang.placeholder_counts, timeout)
        self._context.recorder.record_event(PlaceholdersTimedOut(gang.originator.ref))

    @contextmanager
    def arm(self, rule: Rule, active_rules: list[Rule] | None = None) -> Iterator[Rule]:
        """Keep `rule` in `active_rules` during the `with` block. By default, those are the webhook's `rules`."""
        __tracebackhide__ = True
        monitor = self._context.monitor
        if active_rules is None:
            active_rules = self.rules

        def format_progress() -> str:
            return f"{len(rule.hit)} of {rule.times or 1}"

        with monitor.suspend_oracles():
            active_rules.append(rule)
            try:
                yield rule
                self._wait_until_fired(f"fault {rule.name}", lambda: rule.has_fired, format_progress, self.fire_timeout)
            finally:
                active_rules.remove(rule)
            monitor.wait("delayed calls to complete", lambda: not rule.in_flight)

    @cached_property
    def rules(self) -> list[Rule]:
        """The rules that the webhook applies. The first access registers the webhook."""
        server = self._get_server()
        handler = AdmissionHandler(self._context.recorder, self._context.namespaces)
        server.handler = handler
        register_webhook(self._context, server)
        return handler.rules

    def _wait_until_fired(
        self, fault_name: str, has_fired: Callable[[], bool], get_progress: Callable[[], object], timeout: float
    ) -> None:
        __tracebackhide__ = True
        try:
            self._context.monitor.wait(fault_name, has_fired, timeout=timeout)
        except WaitTimeout:
            reason = f"{fault_name} was armed and never fired as requested: {get_progress()}"
            self._context.recorder.harness_errors.add(reason)
            raise Inconclusive(reason) from None
