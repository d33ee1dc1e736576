"""A campaign's groups: which group counts each occurrence, and which finding is shrunk next."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pytest_yunikorn.explorer.attempt import Attempt
from pytest_yunikorn.explorer.group_directory import delete_group, save_group, save_group_counts
from pytest_yunikorn.explorer.groups import GROUP_FILE, Group, load_group
from pytest_yunikorn.explorer.symptom import Symptom

# Findings with one symptom can have different causes, so a symptom is shrunk up to this many times.
MAX_SHRINK_COUNT = 3


@dataclass(frozen=True)
class ShrinkTask:
    """A failing attempt to shrink. `key` is its group key before shrinking."""

    key: str
    attempt: Attempt
    # The known bugs that the shrunk scenario must still reproduce. If empty, it must have the same symptom.
    required_bugs: set[str]


class GroupIndex:
    """The groups in the campaign directory `directory`. Known bugs are shrunk only with `shrink_known`."""

    def __init__(self, directory: Path, *, shrink_known: bool = False) -> None:
        self._directory = directory
        self._shrink_known = shrink_known
        self.groups: dict[str, Group] = {}
        for file in sorted(directory.glob(f"*/{GROUP_FILE}")):
            group = load_group(file)
            if group.key == file.parent.name:  # Any other directory is a copy that the user made.
                self.groups[group.key] = group
        # The keys of the shrink tasks in progress.
        self.shrinking_keys: set[str] = set()
        # For each key, the shortest attempt that has not been shrunk.
        self._shrink_candidates: dict[str, Attempt] = {}
        self._shrink_counts = Counter[str]()
        # Later occurrences of a symptom are counted in the group that shrinking it produced.
        self._shrunk_key_by_key: dict[str, str] = {}

    def add_occurrence(self, attempt: Attempt, group: Group, evidence_directory: Path) -> bool:
        """Count the failing `attempt`, whose unshrunk group is `group`. Return whether it had occurred before."""
        key = self._resolve_key(group.key)
        is_duplicate = key in self.groups or self._is_combination(group)
        self.merge_group(group, evidence_directory, key)
        candidate = self._shrink_candidates.get(group.key)
        if candidate is None or len(attempt.steps) < len(candidate.steps):
            self._shrink_candidates[group.key] = attempt
        return is_duplicate

    def is_novel(self, symptom: Symptom) -> bool:
        """Return whether `symptom` is unattributed, or includes a known bug that no group has."""
        found_bugs = {bug for group in self.groups.values() for bug in group.known_bugs}
        return not symptom.known or not found_bugs.issuperset(symptom.known)

    def start_shrink_task(self) -> ShrinkTask | None:
        """Return the next task, if any. Keys that were shrunk least often come first, and then new findings."""
        tasks = []
        for key, attempt in self._shrink_candidates.items():
            if self._needs_shrinking(key):
                tasks.append(ShrinkTask(key, attempt, self._find_ungrouped_bugs(_get_known_bugs(attempt))))
        if not tasks:
            return None
        task = min(tasks, key=lambda task: (self._shrink_counts[task.key], len(task.required_bugs)))
        del self._shrink_candidates[task.key]
        self._shrink_counts[task.key] += 1
        self.shrinking_keys.add(task.key)
        return task

    def finish_shrink_task(self, task: ShrinkTask, group: Group, evidence_directory: Path) -> None:
        """Record `group`, the result of `task`."""
        self.shrinking_keys.remove(task.key)
        unshrunk_group = self.groups.get(task.key)
        if not group.recurrence_count:
            if unshrunk_group and not unshrunk_group.recurrence_count:
                unshrunk_group.replay_count += group.replay_count
                self._save_group(unshrunk_group)
            return
        # The occurrence was counted before shrinking, so it moves with its group and is not added again.
        is_superseded = unshrunk_group is not None and group.key != task.key
        if unshrunk_group and is_superseded:
            group.occurrence_count = unshrunk_group.occurrence_count
        elif group.key in self.groups:
            group.occurrence_count = 0
        self._shrunk_key_by_key[task.key] = group.key
        if is_superseded:
            self._delete_group(task.key)
        self.merge_group(group, evidence_directory, group.key)

    def merge_group(self, group: Group, evidence_directory: Path, key: str) -> None:
        """Add the occurrences of `group` to the group `key`, which keeps the better reproducer and its evidence."""
        existing = self.groups.get(key)
        if existing:
            group.occurrence_count += existing.occurrence_count
        if existing is None or group.get_reproducer_rank() < existing.get_reproducer_rank():
            self._save_group(group, evidence_directory)
        else:
            existing.occurrence_count = group.occurrence_count
            save_group_counts(existing, self._directory / existing.key)
        # Known bugs that coincide in one scenario are not a cause of their own, so each of their groups counts it.
        for combination in [group for group in self.groups.values() if self._is_combination(group)]:
            self._delete_group(combination.key)
            for component in self._find_component_groups(combination.known_bugs):
                component.occurrence_count += combination.occurrence_count
                save_group_counts(component, self._directory / component.key)

    def _needs_shrinking(self, key: str) -> bool:
        group = self.groups.get(self._resolve_key(key))
        if group is None or key in self.shrinking_keys or self._shrink_counts[key] >= MAX_SHRINK_COUNT:
            return False
        known_bugs = _get_known_bugs(self._shrink_candidates[key])
        if known_bugs:
            return self._shrink_known and not group.has_good_reproducer and bool(self._find_ungrouped_bugs(known_bugs))
        return True

    def _resolve_key(self, key: str) -> str:
        shrunk_key = self._shrunk_key_by_key.get(key, key)
        return shrunk_key if shrunk_key in self.groups else key

    def _save_group(self, group: Group, evidence_directory: Path | None = None) -> None:
        self.groups[group.key] = group
        save_group(group, self._directory / group.key, evidence_directory)

    def _delete_group(self, key: str) -> None:
        del self.groups[key]
        delete_group(self._directory / key)

    def _find_component_groups(self, known_bugs: list[str]) -> list[Group]:
        """Return the groups whose known bugs are a proper subset of `known_bugs`."""
        return [group for group in self.groups.values() if group.known_bugs and set(group.known_bugs) < set(known_bugs)]

    def _find_ungrouped_bugs(self, known_bugs: list[str]) -> set[str]:
        ungrouped_bugs = set(known_bugs)
        for group in self._find_component_groups(known_bugs):
            ungrouped_bugs -= set(group.known_bugs)
        return ungrouped_bugs

    def _is_combination(self, group: Group) -> bool:
        return bool(group.known_bugs) and not self._find_ungrouped_bugs(group.known_bugs)


def _get_known_bugs(attempt: Attempt) -> list[str]:
    return list(attempt.symptom.known) if attempt.symptom else []
