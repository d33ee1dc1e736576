"""Finds the aspects in which one run on each build differ."""

from dataclasses import dataclass, field
from enum import StrEnum

from pytest_yunikorn.comparison.outcome import Aspect, AspectKind, FailedCheck, Outcome
from pytest_yunikorn.known_bugs.bug import BUGS

HOLDS = "holds"
VIOLATED = "violated"
COMPLETION = Aspect(AspectKind.COMPLETION, ("the scenario",))


class Category(StrEnum):
    """The list that a difference belongs to. The values appear in JSON."""

    FIXED = "fixed"
    BROKEN = "broken"
    DIFFERENT = "different"


@dataclass(frozen=True)
class Contrast:
    """An aspect with one value on the base build and another on the new one. Until it recurs, it may be chance."""

    category: Category
    aspect: Aspect
    base_value: str
    new_value: str
    # These describe one run, and are not part of the identity.
    bug_ids: tuple[str, ...] = field(default=(), compare=False)
    detail: str = field(default="", compare=False)

    @property
    def signature(self) -> tuple[Category, str]:
        """What contrasts with a probable common cause share: the known bugs, the check or the aspect's kind."""
        if self.category is Category.DIFFERENT:
            return self.category, self.aspect.kind
        return self.category, "+".join(self.bug_ids) or str(self.aspect)


@dataclass(frozen=True)
class OutcomePair:
    """One run of the same steps on each build."""

    base: Outcome
    new: Outcome

    @property
    def is_unsupported(self) -> bool:
        """Whether either build cannot run the steps."""
        return self.base.is_unsupported or self.new.is_unsupported

    @property
    def inconclusive_reason(self) -> str:
        """Why a run was inconclusive, or "" if neither was."""
        return self.base.inconclusive_reason or self.new.inconclusive_reason


def find_contrasts(pair: OutcomePair) -> list[Contrast]:
    """Return the contrasts of `pair`, most significant first."""
    base = pair.base
    new = pair.new
    if pair.is_unsupported or (base.inconclusive_reason and new.inconclusive_reason):
        return []
    if base.inconclusive_reason:
        return [Contrast(Category.DIFFERENT, COMPLETION, "inconclusive", "conclusive", detail=pair.inconclusive_reason)]
    if new.inconclusive_reason:
        return [Contrast(Category.DIFFERENT, COMPLETION, "conclusive", "inconclusive", detail=pair.inconclusive_reason)]
    contrasts = []
    for name in _find_exclusive_checks(new, base):
        check = new.failed_checks[name]
        aspect = Aspect(AspectKind.ORACLE, (name,))
        contrasts.append(Contrast(Category.BROKEN, aspect, HOLDS, VIOLATED, _select_bugs(check, base), check.summary))
    for name in _find_exclusive_checks(base, new):
        check = base.failed_checks[name]
        aspect = Aspect(AspectKind.ORACLE, (name,))
        contrasts.append(Contrast(Category.FIXED, aspect, VIOLATED, HOLDS, _select_bugs(check, new), check.summary))
    # A fix changes behaviour too, and must not be listed as a difference. Any other finding may be provable in only
    # some runs, so the behaviour that it comes with is tested as well.
    if base.is_violated or (new.is_violated and not contrasts):
        return contrasts
    for aspect, base_value in base.values.items():
        # An aspect that one run lacks, such as the node of an unbound pod, follows from another that differs.
        new_value = new.values.get(aspect, base_value)
        if new_value != base_value:
            contrasts.append(Contrast(Category.DIFFERENT, aspect, base_value, new_value))
    return sorted(contrasts, key=lambda contrast: list(AspectKind).index(contrast.aspect.kind))


def _select_bugs(check: FailedCheck, holding: Outcome) -> tuple[str, ...]:
    """A finding can show several bugs. Those that the release of `holding` lacks are the ones that changed."""
    absent_bug_ids = tuple(bug_id for bug_id in check.bug_ids if not BUGS[bug_id].affects(holding.subject))
    return absent_bug_ids or check.bug_ids


def _find_exclusive_checks(outcome: Outcome, other: Outcome) -> list[str]:
    """Return the checks that fail in `outcome`, and that `other` ran far enough to fail but did not."""
    if other.is_violated and other.started_step_count < outcome.started_step_count:
        return []
    if other.has_scheduler_failure and other.started_step_count == outcome.started_step_count:
        return []
    # One bug can have other consequences on another build.
    other_bug_ids = {bug_id for check in other.failed_checks.values() for bug_id in check.bug_ids}
    return [
        name
        for name, check in outcome.failed_checks.items()
        if name not in other.failed_checks and not (check.bug_ids and other_bug_ids.issuperset(check.bug_ids))
    ]
