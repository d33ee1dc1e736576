"""Orders the tests that reach a mutant, so that those most likely to kill it run first."""

import math
import re
from collections import Counter, defaultdict
from pathlib import Path

# Words that start with the same letters, as "preemptor" and "preemption" do, count as one.
WORD_STEM_LENGTH = 6


def find_word_stems(text):
    """Return the stems of the words in `text`, which may have names in camel case or snake case."""
    return {word.lower()[:WORD_STEM_LENGTH] for word in re.findall(r"[A-Za-z][a-z]{3,}", text)}


def add_links(specificity, links, weight):
    """Add each of `links`, which is a list of test ids, to their `specificity`. A rare link adds the most."""
    for test_ids in links:
        for test_id in test_ids:
            specificity[test_id] += weight / math.sqrt(len(test_ids))


class TestRanker:
    """Ranks tests by their links to a mutant, which are shared code and shared words."""

    def __init__(self, core, tests_by_mutant, baseline, read_test_source):
        self._core = core
        self._tests_by_mutant = tests_by_mutant
        self._baseline = baseline
        self._tests_by_name_stem = defaultdict(list)
        self._tests_by_source_stem = defaultdict(list)
        for test_id in sorted(baseline):
            for stem in find_word_stems(test_id):
                self._tests_by_name_stem[stem].append(test_id)
            for stem in find_word_stems(read_test_source(test_id)):
                self._tests_by_source_stem[stem].append(test_id)

    def rank_tests(self, mutant):
        """Return the tests that reach `mutant`, the most specific and fastest first."""
        line = (self._core.source_directory / mutant.file).read_text().splitlines()[mutant.line - 1]
        specificity = Counter()
        code_links = self._list_code_links(mutant, line)
        # The many links of a long function must not outweigh the words of its one mutated line.
        add_links(specificity, code_links, weight=1 / math.sqrt(len(code_links)))
        add_links(specificity, self._list_word_links(mutant, line), weight=1)
        return sorted(
            self._tests_by_mutant[mutant.id],
            key=lambda test_id: -specificity[test_id] / (10 + self._baseline[test_id].seconds),
        )

    def _list_code_links(self, mutant, line):
        """Return the tests that reach each mutant in the function of `mutant`, or in one that its `line` calls."""
        called_functions = re.findall(r"(\w+)\(", line)
        links = []
        for other in self._core.mutants:
            if (other.file, other.function) == (mutant.file, mutant.function) or other.function in called_functions:
                links.append(self._tests_by_mutant.get(other.id, []))
        return links

    def _list_word_links(self, mutant, line):
        """Return the tests whose id, and those whose source, has each word of `line`, its function or its file."""
        links = []
        for stem in sorted(find_word_stems(f"{Path(mutant.file).stem} {mutant.function} {line}")):
            links.append(self._tests_by_name_stem[stem])
            links.append(self._tests_by_source_stem[stem])
        return links
