"""The documented rules for a valid queues.yaml. Each rejected document has an accepted one that differs minimally."""

import pytest
import yaml

pytestmark = pytest.mark.embedded_core


def build_partition(*queues, **fields):
    return {"name": "default", "queues": [{"name": "root", "queues": list(queues)}], **fields}


def build_chain(*levels):
    """Return a partition with one queue for each of `levels`, each the only child of the previous one."""
    children = []
    for fields in reversed(levels):
        children = [{"name": "a", "queues": children, **fields}]
    return build_partition(*children)


def build_resources(**amounts):
    return {"resources": {key: {"memory": str(amount)} for key, amount in amounts.items()}}


def build_limits(*limits):
    return {"limits": list(limits)}


def assert_boundaries(cluster, cases):
    """Assert, for each rule's builder and two arguments, that the first is accepted and the second is rejected."""
    misjudged = {}
    for rule, (build, valid, invalid) in cases.items():
        documents = [yaml.safe_dump({"partitions": [build(value)]}) for value in (valid, invalid)]
        valid_error, invalid_error = map(cluster.rest.find_validation_error, documents)
        if valid_error or not invalid_error:
            misjudged[rule] = valid_error or "the invalid document is accepted"
    assert misjudged == {}


def test_rules_for_queues(cluster):
    def build_siblings(parent_fields, fields):
        return build_partition({"name": "p", "queues": [{"name": name, **fields} for name in "ab"], **parent_fields})

    def build_root(fields):
        return {"name": "default", "queues": [{"name": "root", **fields}]}

    maximum = build_resources(max=4)
    guarantee = build_resources(guaranteed=4)
    assert_boundaries(
        cluster,
        {
            "name length": (lambda length: build_chain({}, {"name": "a" * length}), 64, 65),
            "dot in a name": (lambda name: build_chain({"name": name}), "a-b", "a.b"),
            "unique name": (lambda name: build_partition({"name": "Ab"}, {"name": name}), "b", "aB"),
            "submit ACL": (lambda acl: build_chain({}, {"submitacl": acl}), "a b", "a b c"),
            "admin ACL": (lambda acl: build_chain({}, {"adminacl": acl}), "a b", "a b c"),
            "root maximum": (build_root, {}, maximum),
            "root guarantee": (build_root, {}, guarantee),
            "quantity of a maximum": (lambda text: build_chain(build_resources(max=text)), "1Ki", "1m"),
            "quantity of a guarantee": (lambda text: build_chain(build_resources(guaranteed=text)), "1k", "-1"),
            "guarantee in maximum": (lambda size: build_chain(build_resources(guaranteed=size, max=4)), 4, 5),
            "ancestor's maximum": (lambda size: build_chain(maximum, {}, build_resources(max=size)), 4, 5),
            "ancestor's guarantee": (lambda size: build_chain(guarantee, {}, build_resources(guaranteed=size)), 4, 5),
            "sum in guarantee": (lambda size: build_siblings(guarantee, build_resources(guaranteed=size)), 2, 3),
            "sum in maximum": (lambda size: build_siblings(maximum, build_resources(guaranteed=size)), 2, 3),
            "applications": (lambda count: build_chain({"maxapplications": 2}, {"maxapplications": count}), 2, 3),
            "no applications": (lambda count: build_chain({"maxapplications": 2}, {"maxapplications": count}), 1, 0),
            "unknown key": (lambda key: build_chain({key: True}), "parent", "leaf"),
        },
    )


@pytest.mark.parametrize("kind", ["users", "groups"])
def test_rules_for_limits(cluster, kind):
    def build_size_limit(name, size):
        return {kind: [name], "maxresources": {"memory": str(size)}}

    def build_count_limit(name, count):
        return {kind: [name], "maxapplications": count}

    def build_names(names):
        return build_chain(build_limits(*[build_count_limit(name, 1) for name in names]))

    def build_nested(build_limit, ancestor_name):
        ancestor = build_limits(build_limit("other", 9), build_limit(ancestor_name, 4))
        return lambda amount: build_chain(ancestor, {}, build_limits(build_limit("ann", amount)))

    def build_in_queue(build_limit, queue_fields):
        return lambda amount: build_chain(queue_fields | build_limits(build_limit("ann", amount)))

    def build_partition_and_root(count):
        root = {"name": "root", **build_limits(build_count_limit("ann", count))}
        return {"name": "default", "queues": [root], **build_limits(build_count_limit("ann", 1))}

    cases = {
        "no names": (lambda names: build_chain(build_limits({kind: names, "maxapplications": 1})), ["ann"], []),
        "first character": (build_names, ["_a"], ["1a"]),
        "duplicate entry": (build_names, ["a", "b"], ["a", "a"]),
        "wildcard last": (build_names, ["a", "*"], ["a", "*", "b"]),
        "zero applications": (build_in_queue(build_count_limit, {}), 1, 0),
        "zero resources": (build_in_queue(build_size_limit, {}), 1, 0),
        "queue's applications": (build_in_queue(build_count_limit, {"maxapplications": 4}), 4, 5),
        "queue's maximum": (build_in_queue(build_size_limit, build_resources(max=4)), 4, 5),
        "partition and root": (build_partition_and_root, 1, 2),
    }
    for name in "ann", "*":
        cases[f"ancestor's resources for {name}"] = (build_nested(build_size_limit, name), 4, 5)
        cases[f"ancestor's applications for {name}"] = (build_nested(build_count_limit, name), 4, 5)
    if kind == "groups":
        cases["wildcard alone"] = (build_names, ["a", "*"], ["*"])
    assert_boundaries(cluster, cases)


def test_rules_for_partitions_and_placement_rules(cluster):
    def build_rule(name="fixed", **fields):
        return build_partition(
            {"name": "leaf"}, {"name": "parent", "parent": True}, placementrules=[{"name": name, **fields}]
        )

    def build_fixed_parent(path, name="user", **fields):
        return build_rule(name, create=True, parent={"name": "fixed", "value": path}, **fields)

    def build_filter(rule_filter):
        return build_rule("user", parent={"name": "provided", "filter": rule_filter})

    def build_weight(weight):
        return build_partition(nodesortpolicy={"resourceweights": {"vcore": weight}})

    assert_boundaries(
        cluster,
        {
            "node sort policy": (lambda name: build_partition(nodesortpolicy={"type": name}), "binpacking", "random"),
            "resource weight": (build_weight, 0, -0.5),
            "preemption flag": (lambda value: build_partition(preemption={"enabled": value}), False, "never"),
            "rule name": (build_rule, "user", "1user"),
            "filter type": (build_filter, {"type": "deny"}, {"type": "block"}),
            "user pattern": (build_filter, {"users": ["a(b)"]}, {"users": ["a(b"]}),
            "group pattern": (build_filter, {"groups": ["a(b)"]}, {"groups": ["a(b"]}),
            "fixed leaf": (lambda path: build_rule(value=path), "root.leaf", "root.parent"),
            "absent queue": (lambda create: build_rule(value="root.absent", create=create), True, False),
            "absent child": (lambda create: build_rule(value="parent.absent", create=create), True, False),
            "child of a leaf": (lambda path: build_rule(value=path, create=True), "root.parent.x", "root.leaf.x"),
            "fixed parent": (build_fixed_parent, "root.parent", "root.leaf"),
            "qualified child": (lambda path: build_fixed_parent("root.parent", "fixed", value=path), "x", "root.x"),
        },
    )
