import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from pytest_yunikorn.errors import InputError
from pytest_yunikorn.record.objects import Pod
from pytest_yunikorn.record.resources import parse_duration, parse_quantities


def build_container(cpu, name="c", **fields):
    return {"name": name, "resources": {"requests": {"cpu": f"{cpu}m"}}, **fields}


def build_sidecar(cpu):
    return build_container(cpu, "sidecar", restartPolicy="Always")


def build_resize_status(allocated, actual, **fields):
    status = {
        "name": "c",
        "allocatedResources": {"cpu": f"{allocated}m"},
        "resources": {"requests": {"cpu": f"{actual}m"}},
    }
    return {"containerStatuses": [status], **fields}


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ({"containers": [build_container(100), build_container(50, "d")]}, {}, 150),
        ({"initContainers": [build_container(300, "i")]}, {}, 300),
        ({"initContainers": [build_container(30, "i")]}, {}, 100),
        ({"initContainers": [build_sidecar(50)]}, {}, 150),
        ({"initContainers": [build_sidecar(50), build_container(300, "i")]}, {}, 350),
        ({"initContainers": [build_container(300, "i"), build_sidecar(50)]}, {}, 300),
        ({"overhead": {"cpu": "10m"}}, {}, 110),
        ({"resources": {"requests": {"cpu": "1"}}, "overhead": {"cpu": "10m"}}, {}, 1010),
        ({}, build_resize_status(50, 50), 100),
        ({}, build_resize_status(200, 50), 200),
        ({}, build_resize_status(50, 300), 300),
        ({}, build_resize_status(50, 50, **INFEASIBLE), 50),
        ({}, build_resize_status(50, 50, resize="Infeasible"), 50),
    ],
)
def test_size_follows_kubernetes(spec, status, millicores):
    pod = msgspec.convert(
        {"metadata": {}, "spec": {"containers": [build_container(100)]} | spec, "status": status}, Pod
    )
    assert pod.size() == {"vcore": millicores, "pods": 1}


@settings(derandomize=True, database=None)
@given(st.integers(0, 10**6), st.sampled_from(["", "k", "M", "G", "T", "Ki", "Mi", "Gi", "e3", "E2", "000m"]))
def test_quantities_agree_with_the_official_client(number, suffix):
    assert parse_quantities({"memory": f"{number}{suffix}"}) == {"memory": parse_quantity(f"{number}{suffix}")}


def test_fractions_round_up_and_an_invalid_quantity_is_named():
    assert parse_quantities({"cpu": "0.0001", "memory": "0.1Ki"}) == {"vcore": 1, "memory": 103}
    with pytest.raises(InputError, match="'much' is not a quantity of cpu"):
        parse_quantities({"cpu": "much"})


@pytest.mark.parametrize(("text", "expected"), [("1m30s", 90), ("20ms", 0.02), ("1.5h", 5400), ("30", 0), ("", 0)])
def test_go_duration_is_parsed(text, expected):
    assert parse_duration(text) == expected
