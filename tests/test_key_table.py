"""docs/keys.md agrees with the marks in e2e/, the list of documented keys and the scenario generator."""

from docs.generate_key_table import PAGE_PATH, find_mismatches, generate_page, index_tests, load_sections
from pytest_yunikorn.explorer.generator import ScenarioGenerator
from pytest_yunikorn.scenario.steps import KIND_BY_STEP_TYPE, get_explicit_fields


def test_every_documented_key_has_its_tests_and_the_page_is_current(e2e_marks):
    sections = load_sections()
    test_ids = index_tests(e2e_marks)
    assert find_mismatches(sections, test_ids) == []
    assert PAGE_PATH.read_text() == generate_page(sections, test_ids), "run: python docs/generate_key_table.py"


def test_missing_test_and_unlisted_key_are_mismatches():
    sections = [{"sources": ["startup", "reload"], "keys": {"listed": {}, "exempt": {"untested": "A reason"}}}]
    test_ids = index_tests([["a.py::test_a", "covers_keys", "startup", "listed", "misspelled"]])
    assert find_mismatches(sections, test_ids) == [
        "a.py::test_a covers misspelled (startup), which is not listed as tested",
        "listed has no test for the source reload",
    ]


def test_generator_sets_every_scenario_field_of_the_table():
    generated = set()
    for seed in range(1500):
        for step in ScenarioGenerator(str(seed)).generate_scenario():
            for name, value in get_explicit_fields(step).items():
                field = f"{KIND_BY_STEP_TYPE[type(step)]}.{name}"
                generated |= {field, f"{field}={value}"}
                if isinstance(value, dict):
                    generated.update(f"{field}[{key}]" for key in value)
    entries = [entry for section in load_sections() for entry in section["keys"].values()]
    assert {field for entry in entries for field in entry.get("scenario", [])} - generated == set()
