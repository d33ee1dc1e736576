"""Reads the fields of the REST API and the metrics that the state dump's types leave out."""

import re

PARTITION = ("partition", "default")
SAMPLE = re.compile(r"^(?P<name>\w+)\{(?P<labels>.*)\} (?P<value>\S+)$", re.MULTILINE)


def fetch_application(cluster, pod):
    return cluster.rest.get(*PARTITION, "application", pod.state.app_id)


def fetch_queue(cluster, path):
    return cluster.rest.get(*PARTITION, "queue", path)


def fetch_node(cluster, node):
    return cluster.rest.get(*PARTITION, "node", node.name)


def fetch_metric(cluster, name, by, **labels):
    """Return the nonzero samples of the metric `name` that have `labels`, by the value of their label `by`."""
    samples = {}
    for match in SAMPLE.finditer(cluster.rest.fetch("/ws/v1/metrics", accept="text/plain").decode()):
        sample_labels = dict(re.findall(r'(\w+)="([^"]*)"', match["labels"]))
        if match["name"] == name and sample_labels.items() >= labels.items() and float(match["value"]):
            samples[sample_labels[by]] = float(match["value"])
    return samples
