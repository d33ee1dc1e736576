"""The sequential test that separates a difference between the builds from YuniKorn's nondeterminism.

A contrast says that the base build gives x and the new one y. If both builds give x with the same probability p, then a
further pair of runs repeats the contrast with probability at most p(1 - p), which is at most 1/4: the coin flip is the
worst case. A repetition adds 1 to the contrast's score, and a miss subtracts 3, so that one race does not refute a real
difference. It counts at a score of n, and is dropped below 0. For identical builds 3.95 to the power of the score does
not grow on average, so by Ville's inequality the score reaches n with a probability of at most 3.95 to the power of -n.

A fixed n cannot suit every duration: with n = 5, 500 scenarios with one coin flip each give a false difference in 22%
of comparisons. So the j-th tested scenario gets the share 1/(j(j + 1)) of the permitted rate, divided among its
contrasts. The shares sum to 1 for any number of scenarios.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pytest_yunikorn.comparison.contrast import COMPLETION, Contrast, OutcomePair, find_contrasts

# The permitted probability that a comparison of identical builds confirms any contrast.
FALSE_POSITIVE_RATE = 0.001
EVIDENCE_PER_REPETITION = 3.95
MISS_PENALTY = 3
MAX_MISS_COUNT = 2
MAX_INCONCLUSIVE_PAIR_COUNT = 3


@dataclass(frozen=True)
class Recurrence:
    """The contrasts that reached the required score. Without `is_decided`, too few pairs were conclusive."""

    contrasts: list[Contrast]
    is_decided: bool = True
    # The conclusive pairs that ran, and those of them that did not repeat `contrasts`.
    pair_count: int = 0
    miss_count: int = 0

    @property
    def is_confirmed(self) -> bool:
        """Whether some contrast recurred as often as required."""
        return self.is_decided and bool(self.contrasts)


def compute_repetition_count(test_number: int, contrast_count: int, shard_count: int = 1) -> int:
    """Return the score that confirms one of the `contrast_count` contrasts of test `test_number`, from 1."""
    permitted_rate = FALSE_POSITIVE_RATE / (shard_count * test_number * (test_number + 1) * contrast_count)
    return math.ceil(-math.log(permitted_rate, EVIDENCE_PER_REPETITION))


def check_recurrence(
    contrasts: list[Contrast], run_pair: Callable[[], OutcomePair], repetition_count: int, max_miss_count: int = 0
) -> Recurrence:
    """Call `run_pair` until some of `contrasts` have the score `repetition_count`, or none remains."""
    miss_counts: Counter[Contrast] = Counter()
    pair_count = 0
    inconclusive_count = 0

    def get_score(contrast: Contrast) -> int:
        return pair_count - miss_counts[contrast] - MISS_PENALTY * miss_counts[contrast]

    while contrasts:
        pair = run_pair()
        # An inconclusive run is no evidence for or against a contrast, unless that is the contrast.
        if pair.inconclusive_reason and contrasts[0].aspect != COMPLETION:
            inconclusive_count += 1
            if inconclusive_count > MAX_INCONCLUSIVE_PAIR_COUNT:
                return Recurrence(contrasts, is_decided=False)
            continue
        pair_count += 1
        observed_contrasts = find_contrasts(pair)
        miss_counts.update(set(contrasts) - set(observed_contrasts))
        contrasts = [each for each in contrasts if get_score(each) >= 0 and miss_counts[each] <= max_miss_count]
        # The latest instances have the details of the latest run.
        confirmed = [each for each in observed_contrasts if each in contrasts and get_score(each) >= repetition_count]
        if confirmed:
            return Recurrence(confirmed, pair_count=pair_count, miss_count=miss_counts[confirmed[0]])
    return Recurrence([])
