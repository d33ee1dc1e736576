"""Decides from three checkpoints of the drained scheduler which measurements grow with the load."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import msgspec

from pytest_yunikorn.soak.known_leaks import find_known_leak
from pytest_yunikorn.soak.retention import RETAINED_OBJECTS, is_bounded
from pytest_yunikorn.soak.samples import Kind, Sample, get_site_function, is_yunikorn_function

# The least growth that counts, in each half of the run. Below it are pools and other fluctuations of the runtime.
MIN_GROWTH_PER_ROUND = 0.75
MIN_GROWTH = 3
MIN_HEAP_OBJECT_GROWTH = 16
# For counts that include retained objects or tiny blocks. It is below one per group, user or application.
MIN_INEXACT_GROWTH_PER_ROUND = 5
MIN_TINY_BLOCK_GROWTH_PER_POD = 0.05
# A tiny block has 16 bytes, and the next size class has 24.
MAX_TINY_MEAN_BYTES = 20
MIN_HEAP_BYTE_GROWTH = 2048
MIN_CONTAINER_BYTES = 512
# `append` enlarges a slice by at least a quarter.
MIN_REALLOCATION_FACTOR = 1.2
# A slice or map doubles in steps, so it may stay constant in one half. This factor takes more than one step.
REPEATED_DOUBLING_FACTOR = 3
# A site that has less than this fraction of its function's growth is not listed.
MIN_SITE_SHARE = 0.1
# How far the growth per unit of load may be from a whole number, as a fraction of it.
UNIT_TOLERANCE = 0.03


class Leak(msgspec.Struct):
    """A measurement that grows with the load. `growth` is `final - baseline` without YuniKorn's retention."""

    kind: Kind
    name: str
    baseline: int
    final: int
    growth: int
    # For example "1 per application".
    rate: str
    # For a heap leak, the allocation sites in the function `name` that grew.
    sites: list[str]
    # The title of the known leak that explains it, or "".
    known_leak: str = ""


@dataclass(frozen=True)
class Checkpoints:
    """The samples of the drained scheduler that divide the load into two halves."""

    baseline: Sample
    middle: Sample
    final: Sample

    def get_series(self, kind: Kind, names: list[str]) -> list[int]:
        """Return the sum of the measurements `names` at each checkpoint."""
        samples = (self.baseline, self.middle, self.final)
        return [sum(sample.get_value(kind, name) for name in names) for sample in samples]

    def get_load_series(self, unit: str) -> list[int]:
        """Return the amount of `unit` that had been created at each checkpoint."""
        return [sample.load.get(unit, 0) for sample in (self.baseline, self.middle, self.final)]

    def get_added_load(self, unit: str) -> int:
        """Return the amount of `unit` that was created after the baseline."""
        return self.final.load.get(unit, 0) - self.baseline.load.get(unit, 0)


def find_leaks(checkpoints: Checkpoints, release: str) -> list[Leak]:
    """Return what grows in both halves of the load, beyond bounded caches and documented retention."""
    leaks = _find_heap_leaks(checkpoints)
    for kind in (Kind.GOROUTINES, Kind.FILE_DESCRIPTORS, Kind.METRIC_SERIES, Kind.COLLECTION):
        for name in sorted(checkpoints.final.values.get(kind, {})):
            series = checkpoints.get_series(kind, [name])
            if not is_bounded(kind, name) and _grows_in_both_halves(series, checkpoints, MIN_GROWTH):
                leaks.append(_build_leak(kind, name, [], series[-1] - series[0], checkpoints))
    for leak in leaks:
        growth_per_round = leak.growth / checkpoints.get_added_load("round")
        leak.known_leak = find_known_leak(leak.kind, leak.name, growth_per_round, release)
    return leaks


def _find_heap_leaks(checkpoints: Checkpoints) -> list[Leak]:
    """Sites are grouped by function, because line numbers differ between builds."""
    sites_by_function = defaultdict(list)
    for site in sorted(checkpoints.final.values.get(Kind.HEAP_OBJECTS, {})):
        sites_by_function[get_site_function(site)].append(site)
    leaks = []
    for function, sites in sites_by_function.items():
        if growth := _find_object_growth(function, sites, checkpoints):
            leaks.append(_build_leak(Kind.HEAP_OBJECTS, function, sites, growth, checkpoints))
        elif container_sites := [site for site in sites if _is_growing_container(function, site, checkpoints)]:
            byte_counts = checkpoints.get_series(Kind.HEAP_BYTES, container_sites)
            growth = byte_counts[-1] - byte_counts[0]
            leaks.append(_build_leak(Kind.HEAP_BYTES, function, container_sites, growth, checkpoints))
    return leaks


def _find_object_growth(function: str, sites: list[str], checkpoints: Checkpoints) -> int:
    """Return how many objects `function` has leaked since the baseline, or 0."""
    if is_bounded(Kind.HEAP_OBJECTS, function):
        return 0
    counts = checkpoints.get_series(Kind.HEAP_OBJECTS, sites)
    min_rate = MIN_GROWTH_PER_ROUND
    if _grows_by_tiny_blocks(sites, checkpoints):
        if not is_yunikorn_function(function):
            return 0
        pods_per_round = checkpoints.get_added_load("pod") / checkpoints.get_added_load("round")
        min_rate = max(MIN_INEXACT_GROWTH_PER_ROUND, MIN_TINY_BLOCK_GROWTH_PER_POD * pods_per_round)
    for unit, retained_count in RETAINED_OBJECTS.get(function, {}).items():
        min_rate = max(min_rate, MIN_INEXACT_GROWTH_PER_ROUND)
        for index, amount in enumerate(checkpoints.get_load_series(unit)):
            counts[index] -= retained_count * amount
    if _grows_in_both_halves(counts, checkpoints, MIN_HEAP_OBJECT_GROWTH, min_rate):
        return counts[-1] - counts[0]
    return 0


def _grows_by_tiny_blocks(sites: list[str], checkpoints: Checkpoints) -> bool:
    """Go packs smaller objects into shared blocks, and the profile charges a live block to its first object's site."""
    object_counts = checkpoints.get_series(Kind.HEAP_OBJECTS, sites)
    byte_counts = checkpoints.get_series(Kind.HEAP_BYTES, sites)
    return byte_counts[-1] - byte_counts[0] < MAX_TINY_MEAN_BYTES * (object_counts[-1] - object_counts[0])


def _grows_in_both_halves(
    series: list[int], checkpoints: Checkpoints, min_growth: int, min_growth_per_round: float = MIN_GROWTH_PER_ROUND
) -> bool:
    growths = [later - earlier for earlier, later in pairwise(series)]
    round_counts = [later - earlier for earlier, later in pairwise(checkpoints.get_load_series("round"))]
    for growth, round_count in zip(growths, round_counts, strict=True):
        if growth < max(min_growth, min_growth_per_round * round_count):
            return False
    return True


def _is_growing_container(function: str, site: str, checkpoints: Checkpoints) -> bool:
    """A slice or map that only gains entries is few objects of a growing size. Libraries' buffer pools look alike."""
    if is_bounded(Kind.HEAP_BYTES, function) or not is_yunikorn_function(function):
        return False
    baseline, middle, final = checkpoints.get_series(Kind.HEAP_BYTES, [site])
    if final < MIN_CONTAINER_BYTES * checkpoints.final.get_value(Kind.HEAP_OBJECTS, site):
        return False
    object_counts = checkpoints.get_series(Kind.HEAP_OBJECTS, [site])
    if _grows_in_both_halves(object_counts, checkpoints, MIN_HEAP_OBJECT_GROWTH):
        return False  # These are many large objects, which the allowance for retention has covered.
    if final - baseline < MIN_HEAP_BYTE_GROWTH or not 0 < baseline <= middle <= final:
        return False
    has_grown_twice = min(middle / baseline, final / middle) >= MIN_REALLOCATION_FACTOR
    if baseline < MIN_CONTAINER_BYTES:
        return has_grown_twice  # From a small baseline, one lazy allocation exceeds any factor.
    return has_grown_twice or final >= REPEATED_DOUBLING_FACTOR * baseline


def _build_leak(kind: Kind, name: str, sites: list[str], growth: int, checkpoints: Checkpoints) -> Leak:
    growing_sites = []
    for site in sites:
        site_growth = checkpoints.final.get_value(kind, site) - checkpoints.baseline.get_value(kind, site)
        if site_growth >= MIN_SITE_SHARE * growth:
            growing_sites.append(site)
    baseline, _, final = checkpoints.get_series(kind, growing_sites or [name])
    rate = _format_rate(kind, growth, checkpoints)
    return Leak(kind, name, baseline, final, growth, rate, growing_sites)


def _format_rate(kind: Kind, growth: int, checkpoints: Checkpoints) -> str:
    """Name the unit of load of which `growth` is the smallest whole multiple, or else give the growth per round."""
    per_round = f"{growth / checkpoints.get_added_load('round'):.1f} per round"
    if kind is Kind.HEAP_BYTES:
        return per_round
    units = [unit for unit in checkpoints.final.load if unit != "round" and checkpoints.get_added_load(unit)]
    for multiple in (1, 2, 3):
        for unit in units:
            expected_growth = multiple * checkpoints.get_added_load(unit)
            if abs(growth - expected_growth) <= UNIT_TOLERANCE * expected_growth:
                return f"{multiple} per {unit}"
    return per_round
