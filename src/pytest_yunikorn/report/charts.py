"""The geometry of a report's timeline and usage charts. Times become percentages of the run's duration."""

from collections import defaultdict
from dataclasses import dataclass, field

from pytest_yunikorn.record.dump import Queue
from pytest_yunikorn.record.events import SchedulerRestarted
from pytest_yunikorn.record.model import NodeChange, PodChange
from pytest_yunikorn.record.resources import Resources
from pytest_yunikorn.state.cluster_state import ClusterState

MAX_LANES = 40
# Objects that a fault hit get a lane beyond MAX_LANES, up to this total.
MAX_LANES_WITH_FAULTS = 300
MAX_MARKS_PER_LANE = 200
MAX_USAGE_CHARTS = 8
MAX_POINTS_PER_LINE = 400


@dataclass(frozen=True)
class TimedLabel:
    """An object's state from the time `at` on, or an event at that time. `kind` is a CSS class, or "" for none."""

    at: float
    kind: str
    text: str
    # The id of the page element that has the details, if there is one.
    anchor: str = ""


@dataclass
class Span:
    """A box on a lane."""

    left: float
    width: float
    kind: str
    title: str
    anchor: str = ""


@dataclass
class Lane:
    """One object's row in the timeline."""

    ref: str
    is_at_fault: bool = False
    spans: list[Span] = field(default_factory=list)
    marks: list[Span] = field(default_factory=list)


@dataclass
class Timeline:
    """The lanes that are shown, and the number of those that are not."""

    lanes: list[Lane]
    omitted_count: int
    omitted_fault_count: int


@dataclass
class UsageChart:
    """One queue's usage of `resource`. `lines` has the points of each step line, in a box of 100 by 100."""

    queue: str
    resource: str
    peak: int
    lines: dict[str, str]


class Charts:
    """Builds the charts of a record that has a history."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._record = state.record
        self._history = state.history
        end_times = [self._record.final.at if self._record.final else 0]
        end_times += [entries[-1].at for entries in (self._history.pods, self._history.events) if entries]
        self.duration = max(0.01, max(end_times) - self._history.start_time)

    def build_timeline(self, refs_at_fault: set[str], fault_anchors: dict[int, str]) -> Timeline:
        """Return the scheduler's lane and those of the objects, preferring `refs_at_fault` if there are too many.

        `fault_anchors` has the link target of each fault, by its index in `History.find_faults`.
        """
        faults = self._history.find_faults()
        faulted_refs = dict.fromkeys(ref for fault in faults for ref in fault.objects)
        states = self._collect_states(refs_at_fault | set(faulted_refs))
        for ref in faulted_refs:
            states.setdefault(ref, [])  # The pod of a denied create never existed.
        ranked_refs = sorted(states, key=lambda ref: (ref not in refs_at_fault, ref not in faulted_refs))
        shown_refs = set(ranked_refs[:MAX_LANES])
        for ref in faulted_refs:
            if len(shown_refs) < MAX_LANES_WITH_FAULTS:
                shown_refs.add(ref)
        lanes = {"scheduler": Lane("scheduler", "scheduler" in refs_at_fault)}
        for ref in states:
            if ref in shown_refs:
                lanes[ref] = Lane(ref, ref in refs_at_fault, self._build_spans(states[ref]))
        omitted_fault_count = 0
        for index, fault in enumerate(faults):
            label = TimedLabel(fault.at, "fault", fault.describe(), fault_anchors.get(index, ""))
            if not self._add_mark(lanes, fault.objects or ("scheduler",), label):
                omitted_fault_count += 1
        for ref, label in self._collect_events():
            self._add_mark(lanes, (ref if ref in lanes else "scheduler",), label)
        return Timeline(list(lanes.values()), len(states) - len(shown_refs), omitted_fault_count)

    def build_usage_charts(self) -> list[UsageChart]:
        """Return a chart for each queue below root that has pods of its own or a limit."""
        if self._record.final is None:
            return []
        samples: defaultdict[str, list[tuple[float, Resources]]] = defaultdict(list)
        for at, path, usage in self._state.replay.iterate_queue_usage():
            samples[path].append((at, usage))
        versions: defaultdict[str, list[tuple[float, Queue]]] = defaultdict(list)
        for reload in self._history.reloads:
            for queue in reload.root.walk():
                versions[queue.path].append((reload.active_at, queue))
        leaf_paths = {self._state.replay.get_queue(change.pod) for change in self._state.replay.last_changes.values()}
        charts = []
        for path in sorted((samples.keys() | leaf_paths) - {"", "root"}):
            limited = [name for _, queue in versions[path] for name in queue.guaranteed_resource | queue.max_resource]
            if limited or path in leaf_paths:
                resource = "vcore" if "vcore" in limited or not limited else limited[0]
                charts.append(self._build_usage_chart(path, resource, samples[path], versions[path]))
            if len(charts) == MAX_USAGE_CHARTS:
                break
        return charts

    def _collect_states(self, required_refs: set[str]) -> dict[str, list[TimedLabel]]:
        states: defaultdict[str, list[TimedLabel]] = defaultdict(list)
        for node_change in self._history.nodes:
            ref = f"node/{node_change.node.name}"
            if self._record.is_in_scope(ref):
                states[ref].append(_label_node(node_change))
        for change in self._history.pods:
            ref = change.pod.ref
            is_relevant = not change.pod.foreign or change.at > self._history.start_time
            if ref in required_refs or (is_relevant and self._record.is_in_scope(ref)):
                states[ref].append(_label_pod(change))
        return states

    def _collect_events(self) -> list[tuple[str, TimedLabel]]:
        history = self._history
        refs_by_uid = {change.pod.uid: change.pod.ref for change in history.pods}
        events = []
        for restart in history.find_events(SchedulerRestarted):
            events.append(("scheduler", TimedLabel(restart.at, "restart", restart.describe())))
        for reload in history.reloads[1:]:
            events.append(("scheduler", TimedLabel(reload.active_at, "reload", "the queues were reloaded")))
        for uid, at in history.find_preemption_times().items():
            events.append((refs_by_uid.get(uid, ""), TimedLabel(at, "eviction", "evicted by the core")))
        return events

    def _add_mark(self, lanes: dict[str, Lane], refs: tuple[str, ...], label: TimedLabel) -> bool:
        """Mark `label` on each lane of `refs` that is shown and not full, and return whether there was one."""
        open_lanes = [lanes[ref] for ref in refs if ref in lanes and len(lanes[ref].marks) < MAX_MARKS_PER_LANE]
        for lane in open_lanes:
            lane.marks.append(self._build_span(label, width=0))
        return bool(open_lanes)

    def _to_percent(self, at: float) -> float:
        return round(min(100, max(0, 100 * (at - self._history.start_time) / self.duration)), 2)

    def _build_span(self, label: TimedLabel, width: float) -> Span:
        title = f"{label.at - self._history.start_time:.2f} s: {label.text}"
        return Span(self._to_percent(label.at), width, label.kind, title, label.anchor)

    def _build_spans(self, states: list[TimedLabel]) -> list[Span]:
        changes = [state for index, state in enumerate(states) if index == 0 or state.kind != states[index - 1].kind]
        if not changes:
            return []
        ends = [self._to_percent(state.at) for state in changes[1:]] + [100]
        return [
            self._build_span(state, round(end - self._to_percent(state.at), 2))
            for state, end in zip(changes, ends, strict=True)
            if state.kind
        ]

    def _build_usage_chart(
        self, path: str, resource: str, samples: list[tuple[float, Resources]], versions: list[tuple[float, Queue]]
    ) -> UsageChart:
        series: dict[str, list[tuple[float, int]]] = {"used": [(self._history.start_time, 0)]}
        series["used"] += [(at, usage.get(resource, 0)) for at, usage in samples]
        for at, queue in versions:
            for name, amounts in ("guaranteed", queue.guaranteed_resource), ("maximum", queue.max_resource):
                if resource in amounts:
                    series.setdefault(name, []).append((at, amounts[resource]))
        peak = max(1, *(value for points in series.values() for _, value in points))
        return UsageChart(
            path, resource, peak, {name: self._format_line(points, peak) for name, points in series.items()}
        )

    def _format_line(self, points: list[tuple[float, int]], peak: int) -> str:
        stride = 1 + len(points) // MAX_POINTS_PER_LINE
        sampled = [*points[:-1:stride], points[-1]]
        ends = [self._to_percent(at) for at, _ in sampled[1:]] + [100]
        segments = []
        for (at, value), end in zip(sampled, ends, strict=True):
            y = round(96 - 90 * value / peak, 1)
            segments.append(f"{self._to_percent(at)},{y} {end},{y}")
        return " ".join(segments)


def _label_node(change: NodeChange) -> TimedLabel:
    if change.deleted:
        return TimedLabel(change.at, "", "deleted")
    if change.node.spec.unschedulable:
        return TimedLabel(change.at, "cordoned", "cordoned")
    return TimedLabel(change.at, "node", "present")


def _label_pod(change: PodChange) -> TimedLabel:
    pod = change.pod
    kind = "placeholder" if pod.placeholder else "bound"
    if change.deleted:
        kind = ""
    elif pod.ended or pod.terminating:
        kind = "ending"
    elif not pod.node:
        kind = "waiting"
    return TimedLabel(change.at, kind, f"{pod.status.phase} {pod.node}")
