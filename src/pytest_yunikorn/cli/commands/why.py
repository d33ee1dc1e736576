"""Explain why pods are pending, from a state dump, a snapshot, a saved run or a live cluster."""

from argparse import ArgumentParser, Namespace

import msgspec

from pytest_yunikorn.cli import HOLDS, INCONCLUSIVE, USAGE_ERROR, VIOLATED, print_error
from pytest_yunikorn.cli.inputs import add_input_arguments, load_records, raise_garbage_collection_threshold
from pytest_yunikorn.cli.options import add_json_argument
from pytest_yunikorn.errors import InputError
from pytest_yunikorn.explanation import Cause, Explainer, Explanation
from pytest_yunikorn.explanation.rendering import build_explanation_json, format_groups, format_totals
from pytest_yunikorn.record.model import Record
from pytest_yunikorn.report.text import escape_control_characters
from pytest_yunikorn.state.cluster_state import ClusterState


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_json_argument(parser)
    add_input_arguments(parser)
    parser.add_argument("--pod", metavar="NAMESPACE/NAME", help="explain only this pod")


def run_command(arguments: Namespace) -> int:
    """Run the command. The exit status is 1 for a scheduler fault, and 3 if the input cannot show some cause."""
    pod_key = arguments.pod
    if pod_key is not None and (pod_key.count("/") != 1 or not all(pod_key.split("/"))):
        raise InputError(f"--pod must be NAMESPACE/NAME, not {pod_key!r}")
    raise_garbage_collection_threshold()
    read_errors: list[InputError] = []
    statuses = set()
    for record in load_records(arguments, on_unreadable=read_errors.append):
        state = ClusterState(record)
        if record.final is None:
            print_error(f"{record.name} has no state dump")
            statuses.add(INCONCLUSIVE)
        elif pod_key is None or f"pod/{pod_key}" in state.pod_refs.values():
            statuses.add(_explain_state(state, pod_key, arguments.json))
    for error in read_errors:
        print_error(str(error))
        statuses.add(USAGE_ERROR)
    if pod_key and not statuses:
        raise InputError(f"The input has no pod {pod_key}.")
    return next((status for status in (VIOLATED, USAGE_ERROR, INCONCLUSIVE) if status in statuses), HOLDS)


def _explain_state(state: ClusterState, pod_key: str | None, as_json: bool) -> int:
    """Print the explanations of one record, and return its exit status."""
    record = state.record
    explainer = Explainer(state)
    pods = [pod for pod in explainer.pending_pods if pod_key is None or pod.ref == f"pod/{pod_key}"]
    explanations = [explainer.explain_pod(pod) for pod in pods]
    if as_json:
        for explanation in explanations:
            print(msgspec.json.encode(build_explanation_json(explanation)).decode())
    else:
        lines = [record.name] if record.name else []
        lines += format_groups(explanations)
        if pod_key is None:
            lines.append(format_totals(explanations))
        elif not explanations:
            lines.append(f"{pod_key} does not wait for a scheduler: it is bound, has ended or is being deleted.")
        print(escape_control_characters("\n".join(lines)))
    for reason in record.inconclusive_reasons:
        print_error(f"inconclusive: {reason}")
    return _get_exit_status(record, explanations)


def _get_exit_status(record: Record, explanations: list[Explanation]) -> int:
    causes = {explanation.cause for explanation in explanations if not explanation.is_in_flight}
    if Cause.SCHEDULER_FAULT in causes:
        return VIOLATED
    return INCONCLUSIVE if Cause.UNKNOWN in causes or record.inconclusive_reasons else HOLDS
