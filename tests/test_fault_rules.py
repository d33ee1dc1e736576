"""Which of the scheduler's calls a fault fires on."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest

from pytest_yunikorn import OptionError, Rule, any_pod, placeholders, real_pods
from pytest_yunikorn.cluster.backend import SCHEDULER_USER
from pytest_yunikorn.faults.admission_handler import AdmissionHandler
from pytest_yunikorn.observe.error_log import HarnessErrorLog
from pytest_yunikorn.record.objects import PLACEHOLDER, Pod

NAMESPACE = "test"


def build_manifest(name, namespace=NAMESPACE, placeholder=False, **metadata):
    annotations = {PLACEHOLDER: str(placeholder)}
    return {"metadata": {"name": name, "namespace": namespace, "annotations": annotations, **metadata}}


def build_pod(name, **options):
    return msgspec.convert(build_manifest(name, **options), Pod)


def build_handler(rule):
    harness_errors = HarnessErrorLog()
    recorder = SimpleNamespace(
        harness_errors=harness_errors,
        record_event=lambda event: None,
        backend=SimpleNamespace(scheduler_user=SCHEDULER_USER),
    )
    handler = AdmissionHandler(recorder, [NAMESPACE])
    handler.rules.append(rule)
    return handler, harness_errors


def is_delete_denied(handler, manifest, user=SCHEDULER_USER, dry_run=False):
    request = {"object": manifest, "operation": "DELETE", "subResource": None, "dryRun": dry_run, "user": user}
    return bool(asyncio.run(handler(request)))


def test_times_is_exact_under_concurrency():
    rule = Rule("deny", "bind", any_pod, times=7, after=3)
    with ThreadPoolExecutor(16) as executor:
        events = list(executor.map(lambda index: rule.try_fire("bind", build_pod(f"p{index}")), range(2000)))
    assert sorted(event.count for event in events if event) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(("selector", "expected"), [(placeholders, ["a"]), (real_pods, ["b"])])
def test_rule_fires_only_on_its_call_and_selected_pods(selector, expected):
    rule = Rule("deny", "bind", selector)
    rule.try_fire("bind", build_pod("a", placeholder=True))
    rule.try_fire("bind", build_pod("b"))
    rule.try_fire("delete", build_pod("c", placeholder=True))
    assert [pod.name for pod in rule.hit] == expected


def test_seed_selects_the_same_pods_in_any_order():
    def get_faulted_indexes(seed, indexes):
        rule = Rule("deny", "bind", any_pod, probability=0.3, seed=seed)
        return {index for index in indexes if rule.try_fire("bind", build_pod(f"p{index}"))}

    faulted = get_faulted_indexes(1, range(1000))
    assert faulted == get_faulted_indexes(1, reversed(range(1000)))
    assert faulted != get_faulted_indexes(2, range(1000))
    assert 250 < len(faulted) < 350


@pytest.mark.parametrize(
    ("option", "value"), [("times", 0), ("probability", 0), ("probability", 30), ("after", -1), ("seed", 1)]
)
def test_invalid_trigger_option_is_named(option, value):
    with pytest.raises(OptionError, match=f"^{option}"):
        Rule("deny", "bind", any_pod, **{option: value})


def test_only_scheduler_calls_in_the_test_namespace_are_denied():
    handler, harness_errors = build_handler(Rule("deny", "delete", any_pod))
    assert is_delete_denied(handler, build_manifest("a"))
    assert not is_delete_denied(handler, build_manifest("a"), user="someone")
    assert not is_delete_denied(handler, build_manifest("a"), dry_run=True)
    assert not is_delete_denied(handler, build_manifest("a", namespace="other"))
    assert harness_errors.get_messages() == []


def test_selector_exception_is_a_harness_error_and_not_a_denial():
    def raise_on_one_pod(pod):
        if pod.name == "p5":
            raise RuntimeError("broken selector")
        return False

    handler, harness_errors = build_handler(Rule("deny", "delete", raise_on_one_pod))
    with ThreadPoolExecutor(16) as executor:
        denials = list(executor.map(lambda index: is_delete_denied(handler, build_manifest(f"p{index}")), range(500)))
    assert not any(denials)
    assert harness_errors.get_messages() == ["a fault's handler failed: RuntimeError: broken selector"]


def test_repeated_admission_request_counts_as_one_delete():
    handler, _ = build_handler(Rule("deny", "delete", any_pod, times=1, after=1))

    def is_denied(uid, version):
        return is_delete_denied(handler, build_manifest(uid, uid=uid, resourceVersion=version))

    assert not is_denied("first", "1")
    assert not is_denied("first", "2")
    assert is_denied("second", "3")
    assert is_denied("second", "4")
    assert not is_denied("second", "4"), "a request for an unchanged pod is the scheduler's retry, which is a new call"
