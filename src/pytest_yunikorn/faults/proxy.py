"""The `proxy` fixture: lost replies, 409 and 429 responses, interrupted watches, and a kill at a selected call."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from aiohttp import web

from pytest_yunikorn.faults.admission_handler import find_pod
from pytest_yunikorn.faults.injector import FaultBlock, Faults
from pytest_yunikorn.faults.proxy_server import Forward, ProxyServer, build_error_response
from pytest_yunikorn.faults.rules import FaultTriggerOptions, Rule, Selector, any_pod
from pytest_yunikorn.record.events import ApiCall, CallFaulted, WatchHeld, WatchRecovery
from pytest_yunikorn.record.objects import PLACEHOLDER, Metadata, Pod
from pytest_yunikorn.workloads.context import Context
from pytest_yunikorn.workloads.validation import Seconds, require_choice, validate_public_methods

# In seconds. A client detects a lost reply only by a timeout, and meanwhile its watches show the call's effects.
LOST_REPLY_DELAY = 0.3
# client-go backs off for up to a minute before it lists again.
RECONNECT_TIMEOUT = 70


@validate_public_methods
class Proxy:
    """The `proxy` fixture: faults between the scheduler and the API server. It needs the local cluster."""

    def __init__(self, context: Context, faults: Faults, server: ProxyServer) -> None:
        self._context = context
        self._faults = faults
        self._server = server
        self.rules: list[Rule] = []
        server.interceptor = self._intercept_call
        context.cleanup_stack.callback(self._remove_interceptor)

    def lose_reply(self, call: ApiCall, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]) -> FaultBlock:
        """Forward the `call` on `pods`, then respond with status 504 after 0.3 s."""
        return self._faults.arm(Rule("lose_reply", call, pods, **trigger), self.rules)

    def conflict(self, call: ApiCall, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]) -> FaultBlock:
        """Respond to the `call` on `pods` with status 409, without forwarding it."""
        return self._faults.arm(Rule("conflict", call, pods, **trigger), self.rules)

    def throttle(self, call: ApiCall, pods: Selector = any_pod, **trigger: Unpack[FaultTriggerOptions]) -> FaultBlock:
        """Respond to the `call` on `pods` with status 429 and `Retry-After`, without forwarding it."""
        return self._faults.arm(Rule("throttle", call, pods, **trigger), self.rules)

    def kill_at(self, call: ApiCall, pods: Selector = any_pod, *, carried_out: bool, after: int = 0) -> FaultBlock:
        """Kill and restart the scheduler at one `call` on `pods`. If `carried_out`, forward the call first."""
        rule = Rule("kill_after" if carried_out else "kill_before", call, pods, times=1, after=after)
        return self._faults.arm(rule, self.rules)

    @contextmanager
    def hold_watch(
        self, resource: str = "pods", then: WatchRecovery = "resume", timeout: Seconds = RECONNECT_TIMEOUT
    ) -> Iterator[None]:
        """Withhold the scheduler's watch events for `resource` during the `with` block.

        Then deliver them (`"resume"`), close the connection (`"drop"`), or expire the watch so that the scheduler
        lists again (`"relist"`). The last two wait up to `timeout` seconds for the new watch.
        """
        server = self._server
        monitor = self._context.monitor
        require_choice("watched resource", resource, sorted(server.watch_counts))
        with monitor.suspend_oracles():
            server.hold_watch(resource)
            try:
                yield
            finally:
                previous_count = server.watch_counts[resource]
                server.release_watch(resource, drop=then != "resume", expire=then == "relist")
                self._context.recorder.record_event(WatchHeld(resource, then))
            if then != "resume":
                what = f"a new watch on {resource}"
                monitor.wait(what, lambda: server.watch_counts[resource] > previous_count, timeout=timeout)

    def _remove_interceptor(self) -> None:
        self._server.interceptor = None

    async def _intercept_call(self, call: str, namespace: str, name: str, forward: Forward) -> web.StreamResponse:
        if not self.rules or namespace not in self._context.namespaces:
            return await forward()
        pod: Pod | None
        if name:
            pod = await find_pod(self._context.recorder, namespace, name)
        else:
            # The request body can be protobuf, but the scheduler creates only placeholders.
            pod = Pod(Metadata("a placeholder", namespace, annotations={PLACEHOLDER: "true"}))
        for rule in list(self.rules):
            if pod and (event := rule.try_fire(call, pod)):
                return await self._inject_fault(rule, event, forward)
        return await forward()

    async def _inject_fault(self, rule: Rule, event: CallFaulted, forward: Forward) -> web.Response:
        rule.in_flight += 1
        try:
            self._context.recorder.record_event(event)
            if rule.effect in ("lose_reply", "kill_after"):
                await forward()
            if rule.effect == "lose_reply":
                await asyncio.sleep(LOST_REPLY_DELAY)
            if rule.effect in ("kill_before", "kill_after"):
                # The kill closes the scheduler's connection, which cancels this handler but not the thread.
                await asyncio.shield(asyncio.to_thread(self._restart_scheduler))
        finally:
            rule.in_flight -= 1
        if rule.effect == "conflict":
            return build_error_response(409, "Conflict", event.describe())
        if rule.effect == "throttle":
            return build_error_response(429, "TooManyRequests", event.describe())
        return build_error_response(504, "Timeout", event.describe())

    def _restart_scheduler(self) -> None:
        recorder = self._context.recorder
        with recorder.harness_errors.capture("the restart after a kill fault"):
            recorder.restart_scheduler()
