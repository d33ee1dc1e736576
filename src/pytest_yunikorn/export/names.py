"""Translates the names of a recorded run's objects into those of a script's run."""

import re

from pytest_yunikorn.export.plan import EXPORT_ID
from pytest_yunikorn.oracles.findings import Finding
from pytest_yunikorn.record.events import get_object_name
from pytest_yunikorn.record.model import History
from pytest_yunikorn.record.objects import Pod

# A trial's id, as the name of its namespace or in the names of its nodes, queues and applications.
_TRIAL_ID = re.compile(r"(?:^pod/|^node/|\.q-|^app/.*-)(t[0-9a-f]{6})\b")


class NameTranslator:
    """Translates the names of the trial that had `finding`."""

    def __init__(self, history: History, finding: Finding) -> None:
        self._pods_by_ref = {change.pod.ref: change.pod for change in history.pods}
        self._trial_id = _find_trial_id(history, finding)

    def replace_trial_id(self, text: str) -> str:
        """Return `text` with `EXPORT_ID` in place of the trial's id."""
        return text.replace(self._trial_id, EXPORT_ID)

    def is_trial_pod(self, pod: Pod) -> bool:
        """Return whether `pod` is in the trial's namespace."""
        return pod.metadata.namespace == self._trial_id

    def is_trial_node(self, name: str) -> bool:
        """Return whether the trial created the node called `name`."""
        return name.startswith(self._trial_id)

    def is_name_generated(self, ref: str) -> bool:
        """Return whether `ref` is a pod whose name has a random part."""
        pod = self._pods_by_ref.get(ref)
        if pod is None:
            return False
        owner_kinds = {owner.kind for owner in pod.metadata.owner_references}
        return pod.placeholder or bool(owner_kinds & {"Job", "ReplicaSet"})

    def build_pattern(self, ref: str) -> str:
        """Return a regular expression for the name that the object `ref` has in a script's run."""
        name = self.replace_trial_id(get_object_name(ref))
        if not self.is_name_generated(ref):
            return name
        if self._pods_by_ref[ref].placeholder:
            return name.rpartition("-")[0] + "-.*"
        return name.partition("-")[0] + "-.*"


def _find_trial_id(history: History, finding: Finding) -> str:
    refs = [*finding.objects, *(ref for event in history.events for ref in event.objects)]
    refs += [change.pod.ref for change in reversed(history.pods)]
    for ref in refs:
        if match := _TRIAL_ID.search(ref):
            return match[1]
    return EXPORT_ID
