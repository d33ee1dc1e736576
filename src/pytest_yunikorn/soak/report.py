"""Turns the samples of a soak run into its result, as text and as a page with plots."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pytest_yunikorn.record.model import SystemUnderTest
from pytest_yunikorn.record.redaction import redact_text
from pytest_yunikorn.report.html import write_page
from pytest_yunikorn.soak.leaks import Checkpoints, Leak, find_leaks
from pytest_yunikorn.soak.runner import BASELINE_PROFILE_FILE, FINAL_PROFILE_FILE, read_samples
from pytest_yunikorn.soak.samples import Kind

REQUIRED_CHECKPOINT_COUNT = 3


class SoakResult(msgspec.Struct):
    """What a soak run found. With an `inconclusive_reason`, an empty `leaks` proves nothing."""

    subject: str
    # What was created between the baseline and the last checkpoint.
    load: dict[str, int] = msgspec.field(default_factory=dict)
    leaks: list[Leak] = msgspec.field(default_factory=list)
    # The report of the round in which an oracle did not hold.
    violation: str = ""
    inconclusive_reason: str = ""

    def get_new_leaks(self) -> list[Leak]:
        """Return the leaks that no known leak explains."""
        return [leak for leak in self.leaks if not leak.known_leak]


@dataclass
class Plot:
    """The sum of the measurements `names` over time, or of all of `kind` if `names` is empty."""

    kind: Kind
    names: list[str]
    points: list[tuple[float, int]] = field(default_factory=list)

    def get_peak(self) -> int:
        """Return the largest value."""
        return max((value for _, value in self.points), default=0)

    def format_points(self) -> str:
        """Return the points of an SVG polyline in a box of 100 by 100."""
        duration = max((seconds for seconds, _ in self.points), default=1)
        peak = max(1, self.get_peak())
        return " ".join(f"{100 * at / duration:.1f},{96 - 90 * value / peak:.1f}" for at, value in self.points)


def analyze_samples(directory: Path, subject: SystemUnderTest) -> SoakResult:
    """Return the result of the checkpoints in `directory`, of which only three are in memory at once."""
    description = redact_text(str(subject))
    checkpoint_count = sum(1 for sample in read_samples(directory) if sample.is_checkpoint)
    if checkpoint_count < REQUIRED_CHECKPOINT_COUNT:
        reason = f"the run ended after {checkpoint_count} of the {REQUIRED_CHECKPOINT_COUNT} required checkpoints"
        return SoakResult(description, inconclusive_reason=reason)
    indexes = (0, checkpoint_count // 2, checkpoint_count - 1)
    samples = (sample for sample in read_samples(directory) if sample.is_checkpoint)
    checkpoints = Checkpoints(*(sample for index, sample in enumerate(samples) if index in indexes))
    load = {unit: checkpoints.get_added_load(unit) for unit in checkpoints.final.load}
    leaks = sorted(find_leaks(checkpoints, subject.release), key=lambda leak: leak.known_leak)
    return SoakResult(description, load, leaks)


def format_result(result: SoakResult) -> list[str]:
    """Return the lines for a terminal. A known leak takes one line, however many measurements it explains."""
    lines = []
    for leak in result.get_new_leaks():
        lines.append(f"LEAK  {leak.kind} {leak.name}: {leak.baseline} -> {leak.final}, {leak.rate}")
        if leak.sites:
            lines.append("        at " + ", ".join(site.rpartition(" ")[2] for site in leak.sites))
    lines += [f"known {title}" for title in sorted({leak.known_leak for leak in result.leaks} - {""})]
    if result.violation:
        lines.append(result.violation)
    if result.inconclusive_reason:
        lines.append(f"inconclusive: {result.inconclusive_reason}")
    if result.load:
        lines.append(f"new leaks: {len(result.get_new_leaks())}")
        lines.append(f"load: {format_load(result.load)}")
    return lines


def format_load(load: dict[str, int]) -> str:
    """Return the amount of each unit of `load`."""
    return ", ".join(f"{amount} {unit}s" for unit, amount in sorted(load.items()))


def write_soak_page(result: SoakResult, directory: Path) -> Path:
    """Write the page of `result`, with a plot for each leak and for each total."""
    leak_plots = [Plot(leak.kind, leak.sites or [leak.name]) for leak in result.leaks]
    total_plots = [Plot(kind, []) for kind in Kind]
    for sample in read_samples(directory):
        for plot in (*leak_plots, *total_plots):
            names = plot.names or sample.values.get(plot.kind, {})
            plot.points.append((sample.seconds, sum(sample.get_value(plot.kind, name) for name in names)))
    return write_page(
        "soak.html",
        directory,
        result=result,
        load=format_load(result.load),
        leak_plots=list(zip(result.leaks, leak_plots, strict=True)),
        total_plots=total_plots,
        profiles=[name for name in (BASELINE_PROFILE_FILE, FINAL_PROFILE_FILE) if (directory / name).exists()],
    )
