"""Applies the armed rules to the admission requests for the scheduler's calls."""

import asyncio
import time
from dataclasses import dataclass

import msgspec

from pytest_yunikorn.cluster.api import Json, build_path
from pytest_yunikorn.faults.rules import Rule
from pytest_yunikorn.observe.recorder import Recorder
from pytest_yunikorn.record.events import ApiCall
from pytest_yunikorn.record.objects import Pod

# A dry run that creates a pod of this name is denied, which proves that the webhook is called.
PROBE_POD_NAME = "is-the-fault-webhook-live"
# In seconds. The API server repeats the admission request of one call much sooner.
REPEATED_REQUEST_WINDOW = 1


@dataclass(frozen=True)
class _DeleteDecision:
    resource_version: str
    decided_at: float
    denial_reason: str


class AdmissionHandler:
    """A callable that returns the reason to deny an admission request, or "" to allow it."""

    def __init__(self, recorder: Recorder, namespaces: list[str]) -> None:
        self.rules: list[Rule] = []
        self._recorder = recorder
        self._namespaces = namespaces
        self._delete_decision_by_uid: dict[str, _DeleteDecision] = {}

    async def __call__(self, request: Json) -> str:
        """Apply the armed rules to one admission request."""
        # kopf would turn an exception into a denial, which would look like the fault.
        with self._recorder.harness_errors.capture("a fault's handler"):
            return await self._review_request(request)
        return ""

    async def _review_request(self, request: Json) -> str:
        metadata = request["object"]["metadata"]
        if request["dryRun"]:
            return PROBE_POD_NAME if metadata.get("name") == PROBE_POD_NAME else ""
        if request["user"] != self._recorder.backend.scheduler_user or metadata["namespace"] not in self._namespaces:
            return ""
        if request["subResource"] == "binding":
            return await self._review_bind(metadata["namespace"], metadata["name"])
        pod = msgspec.convert(request["object"], Pod)
        if request["operation"] == "DELETE":
            return await self._review_delete(pod)
        return await self._apply_rules("create", pod)

    async def _review_bind(self, namespace: str, name: str) -> str:
        if self.rules and (pod := await find_pod(self._recorder, namespace, name)):
            return await self._apply_rules("bind", pod)
        return ""

    async def _review_delete(self, pod: Pod) -> str:
        """Within one call, the API server repeats the request whenever the pod has changed, even after a denial."""
        version = pod.metadata.resource_version
        previous = self._delete_decision_by_uid.get(pod.uid)
        is_recent = previous is not None and time.monotonic() <= previous.decided_at + REPEATED_REQUEST_WINDOW
        if previous and is_recent and previous.resource_version != version:
            denial_reason = previous.denial_reason
        else:
            denial_reason = await self._apply_rules("delete", pod)
        self._delete_decision_by_uid[pod.uid] = _DeleteDecision(version, time.monotonic(), denial_reason)
        return denial_reason

    async def _apply_rules(self, call: ApiCall, pod: Pod) -> str:
        for rule in list(self.rules):
            event = rule.try_fire(call, pod)
            if event is None:
                continue
            self._recorder.record_event(event)
            if not rule.delay:
                return event.describe()
            rule.in_flight += 1
            try:
                await asyncio.sleep(rule.delay)
            finally:
                rule.in_flight -= 1
        return ""


async def find_pod(recorder: Recorder, namespace: str, name: str) -> Pod | None:
    """Return the pod from the informer, or from the API server if the informer lags behind the scheduler's."""
    if pod := recorder.informers.get_pod(namespace, name):
        return pod
    path = build_path("v1", "Pod", namespace, name)
    body = await asyncio.to_thread(recorder.backend.api.call, "GET", path, ignore=[404])
    return msgspec.json.decode(body, type=Pod) if body else None
