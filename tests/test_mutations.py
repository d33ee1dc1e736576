"""Real recorded runs, mutated one field at a time. The responsible oracle must report each mutation."""

import random
import sys
from collections import Counter

import msgspec

from pytest_yunikorn.oracles import evaluate_oracles
from pytest_yunikorn.oracles.registry import ORACLES
from pytest_yunikorn.record import dump
from pytest_yunikorn.record.model import Record
from tests.mutations import MUTATIONS, UNCOMPARED_FIELDS
from tests.recorded import HEALTHY_NAMES, RECORDED_ORACLES, load_recording


def test_every_mutation_is_detected(capsys):
    random_source = random.Random(1)
    originals = {name: msgspec.msgpack.encode(load_recording(name)) for name in HEALTHY_NAMES}
    tried, caught, missed, mutated_fields = Counter(), Counter(), [], set()
    for index, mutation in enumerate(MUTATIONS):
        applied = 0
        for name, original in originals.items():
            record = msgspec.msgpack.decode(original, type=Record)
            record.strict = ["VICTIM", "THRIFT"]
            if not (targets := mutation.targets(record)):
                continue
            mutation.apply(target := random_source.choice(targets), random_source)
            mutated_fields.add((type(target), mutation.field))
            applied += 1
            tried[mutation.oracle] += 1
            if mutation.oracle in {finding.oracle for finding in evaluate_oracles(record).violations}:
                caught[mutation.oracle] += 1
            else:
                missed.append(f"{index}: {mutation.oracle} missed {type(target).__name__}.{mutation.field} in {name}")
        if not applied:
            missed.append(f"{index}: no run has a {mutation.field} for {mutation.oracle}")
    with capsys.disabled():
        scores = ", ".join(f"{oracle} {caught[oracle]}/{tried[oracle]}" for oracle in ORACLES if oracle in tried)
        print(f"\nmutation score {caught.total()}/{tried.total()}: {scores}", file=sys.stderr)
    assert missed == []
    assert RECORDED_ORACLES - set(tried) == set()
    kinds = [k for k in vars(dump).values() if isinstance(k, type) and k.__module__ == dump.__name__]
    fields = {(kind, f) for kind in kinds if UNCOMPARED_FIELDS.get(kind) != "*" for f in kind.__struct_fields__}
    assert {(k.__name__, f) for k, f in fields - mutated_fields if f not in UNCOMPARED_FIELDS.get(k, ())} == set()
