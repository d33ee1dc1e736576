"""A group is the set of findings with one cause, with their best reproducer. This module also writes their page."""

import hashlib
from pathlib import Path

import msgspec

from pytest_yunikorn.explorer.attempt import Attempt
from pytest_yunikorn.explorer.state import CAMPAIGN_FILE, load_campaign_state
from pytest_yunikorn.explorer.symptom import Symptom
from pytest_yunikorn.record.formats import FileType
from pytest_yunikorn.record.objects import Data
from pytest_yunikorn.report.html import write_page
from pytest_yunikorn.scenario.loader import format_scenario
from pytest_yunikorn.scenario.steps import KIND_BY_STEP_TYPE, ChangeNode, ChangePod, Fault, Step

GROUP_FILE = "group.json"
GROUP_FORMAT = 1
# A reproducer that recurs in a smaller fraction of its replays is a race.
MIN_RECURRENCE_RATE = 0.9
MAX_GOOD_STEP_COUNT = 8
# Almost every scenario has these steps, so they do not distinguish causes.
COMMON_STEP_KINDS = {"node", "queue", "pod", "wait"}


class Group(Data):
    """The content of group.json, and one element of the output of `explore --json`."""

    format: int
    key: str
    subject: str
    known_bugs: list[str] = msgspec.field(name="known")
    summary: str
    message: str
    # The text of the scenario file.
    scenario: str
    step_count: int = msgspec.field(name="steps")
    occurrence_count: int = msgspec.field(default=1, name="seen")
    # Both are 0 until the scenario has been shrunk.
    replay_count: int = msgspec.field(default=0, name="replays")
    recurrence_count: int = msgspec.field(default=0, name="recurred")

    @property
    def is_race(self) -> bool:
        """Whether the scenario was replayed and did not recur reliably."""
        return self.recurrence_count < MIN_RECURRENCE_RATE * self.replay_count

    @property
    def has_good_reproducer(self) -> bool:
        """Whether the scenario is short and recurs reliably, so that shrinking another would gain little."""
        return self.replay_count > 0 and not self.is_race and self.step_count <= MAX_GOOD_STEP_COUNT

    def get_reproducer_rank(self) -> tuple[bool, bool, int]:
        """Return a sort key that is lowest for the best reproducer: replayed, then reliable, then short."""
        return self.replay_count == 0, self.is_race, self.step_count

    def format_recurrence(self) -> str:
        """Return how often the finding recurred in replays."""
        if not self.replay_count:
            return "not shrunk or replayed"
        text = f"{self.recurrence_count} of {self.replay_count} replays"
        return f"{text}, a race" if self.is_race else text


def compute_group_key(symptom: Symptom, shrunk_steps: list[Step] | None = None) -> str:
    """Return the ids of the known bugs, or else the violated check with a hash of the uncommon `shrunk_steps`."""
    if symptom.known:
        return "+".join(symptom.known)
    check = symptom.check.replace(" ", "-")
    if not shrunk_steps:
        return f"{check}-unshrunk"
    actions: set[str] = set()
    for step in shrunk_steps:
        actions.add(step.do if isinstance(step, ChangeNode | ChangePod | Fault) else KIND_BY_STEP_TYPE[type(step)])
    digest = hashlib.sha256(" ".join(sorted(actions - COMMON_STEP_KINDS)).encode()).hexdigest()
    return f"{check}-{digest[:6]}"


def build_group(attempt: Attempt, subject: str, *, is_shrunk: bool) -> Group:
    """Return a group with the failing `attempt` as its only occurrence."""
    assert attempt.symptom
    return Group(
        format=GROUP_FORMAT,
        key=compute_group_key(attempt.symptom, attempt.steps if is_shrunk else None),
        subject=subject,
        known_bugs=list(attempt.symptom.known),
        summary=attempt.summary,
        message=attempt.message,
        scenario=format_scenario(attempt.steps),
        step_count=len(attempt.steps),
    )


def load_group(file: Path) -> Group:
    """Read a group.json. Raise `InputError` if it is corrupt or has an unsupported format."""
    return FileType(GROUP_FILE, Group, GROUP_FORMAT).load(file)


def write_campaign_page(directory: Path) -> Path:
    """Write one page for all campaigns under `directory`, with the best reproducer of each cause. Return its path."""
    states = [load_campaign_state(file) for file in sorted(directory.rglob(CAMPAIGN_FILE))]
    groups_by_file = {file: load_group(file) for file in sorted(directory.rglob(GROUP_FILE))}
    best_groups: dict[str, Group] = {}
    relative_paths: dict[str, str] = {}
    for file, group in sorted(groups_by_file.items(), key=lambda item: item[1].get_reproducer_rank()):
        if group.key in best_groups:
            best_groups[group.key].occurrence_count += group.occurrence_count
        else:
            best_groups[group.key] = group
            relative_paths[group.key] = file.parent.relative_to(directory).as_posix()
    groups = sorted(best_groups.values(), key=lambda group: (group.known_bugs, group.key))
    return write_page("campaign.html", directory, states=states, groups=groups, relative_paths=relative_paths)
