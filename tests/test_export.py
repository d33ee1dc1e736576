"""`yunikorn-e2e export`, on constructed records and on a real cluster."""

import ast
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from pytest_yunikorn.cli import main
from pytest_yunikorn.errors import InputError, Unsupported
from pytest_yunikorn.explorer.generator import ScenarioGenerator
from pytest_yunikorn.export.directory import build_files, write_files
from pytest_yunikorn.export.plan import quote_word
from pytest_yunikorn.export.python_test import format_python_test
from pytest_yunikorn.export.translator import translate_scenario
from pytest_yunikorn.programs import tools
from pytest_yunikorn.record.events import PodSubmitted
from pytest_yunikorn.record.store import save_record
from pytest_yunikorn.scenario import steps
from pytest_yunikorn.scenario.execution import run_scenario
from pytest_yunikorn.scenario.loader import Scenario, format_scenario, load_scenario
from pytest_yunikorn.settings import Settings
from pytest_yunikorn.trial import Testbed
from tests.histories import RunBuilder

FOUND = sorted((Path(__file__).parents[1] / "e2e" / "found").glob("*.yaml"))
HOSTILE_TEXT = 'it\'s "$(touch marker)" `touch marker` $HOME \\ """ ; touch marker'
PREEMPTION_STEPS = [
    steps.Node(name="n1", slots=2),
    steps.Queue(name="a", guaranteed=1),
    steps.Queue(name="b", guaranteed=2),
    steps.Pod(name="large", queue="a", size=2),
    steps.Pod(name="urgent", queue="b"),
]


@pytest.fixture
def finding_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.histories.NAMESPACE", "t00abcd")
    history = RunBuilder()
    history.configure_queue("root.a", guaranteed=1)
    history.configure_queue("root.b", guaranteed=2)
    history.add_node(slots=2)
    history.run_pod("large", size=2)
    history.wait(1)
    history.history.events.append(PodSubmitted("pod/t00abcd/urgent", "root.b", at=history.now))
    history.submit("urgent", queue="root.b")
    history.wait(40)
    history.evict("large")
    history.bind("urgent")
    directory = tmp_path / "finding"
    directory.mkdir()
    save_record(history.build(), directory)
    (directory / "scenario.yaml").write_text(format_scenario(PREEMPTION_STEPS, HOSTILE_TEXT))
    return directory


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def run_script(directory, **environment):
    command = ["/bin/sh", directory / "reproduce.sh"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_export_has_manifests_queues_script_and_ticket_and_never_names_the_product(finding_directory, tmp_path):
    assert main(["export", str(finding_directory), "-o", str(tmp_path / "out")]) == 0
    files = read_files(tmp_path / "out")
    pod = yaml.safe_load(files["manifests/05-pod-large.yaml"])
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "200m"}
    assert "vcore: 200m" in files["queues/04-queues.yaml"]
    assert "large was evicted from root.a" in files["ticket.md"]
    assert files["reproduce.sh"].endswith("report pod large\n")
    assert [name for name, text in files.items() if "pytest" in text or "e2e" in text] == []


def test_export_never_overwrites_files(finding_directory, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "ticket.md").write_text("my notes")
    assert main(["export", str(finding_directory), "-o", str(tmp_path / "out")]) == 2
    assert "is not an empty directory" in capsys.readouterr().err
    assert read_files(tmp_path / "out") == {"ticket.md": "my notes"}


def test_script_cannot_tell_if_kubectl_fails(finding_directory, tmp_path):
    main(["export", str(finding_directory), "-o", str(tmp_path / "out")])
    (tmp_path / "kubectl").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "kubectl").chmod(0o755)
    result = run_script(tmp_path / "out", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert (result.returncode, result.stderr) == (2, "could not tell: cannot list the pods\n")


def test_script_cleans_up_if_its_standard_error_is_a_closed_pipe(finding_directory, tmp_path):
    main(["export", str(finding_directory), "-o", str(tmp_path / "out")])
    (tmp_path / "empty").mkdir()
    (tmp_path / "kubectl").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "kubectl").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(tmp_path / "empty")}
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end) as pipe:
        result = subprocess.run(["/bin/sh", tmp_path / "out/reproduce.sh"], env=environment, stderr=pipe, timeout=60)
    assert (result.returncode, list((tmp_path / "empty").iterdir())) == (2, [])


def test_script_expects_the_recorded_state_before_its_last_step(finding_directory, tmp_path):
    main(["export", str(finding_directory), "-o", str(tmp_path / "out")])
    lines = (tmp_path / "out/reproduce.sh").read_text().splitlines()
    last_step_index = lines.index("create manifests/06-pod-urgent.yaml")
    assert lines[last_step_index - 2 : last_step_index] == [
        "expect count_binds large -eq 1",
        "expect count_evictions '.*' -eq 0",
    ]


def test_script_with_a_hurried_step_cannot_report_that_the_bug_is_absent():
    plan = translate_scenario([steps.Pod(name="first", hurry=True), steps.Pod(name="second")])
    assert [command for command in plan.commands if command.startswith("diverge 'step 1 races")]


def test_text_stays_text_in_the_shell(tmp_path):
    script = f"id=repro-7; printf %s {quote_word(HOSTILE_TEXT + ' repro-0')}"
    result = subprocess.run(["/bin/sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, list(tmp_path.iterdir())) == (HOSTILE_TEXT + " repro-7", [])


@pytest.mark.parametrize(
    "step",
    [
        steps.HoldWatch(),
        steps.Fault(do="delay", call="bind"),
        steps.Fault(do="deny", call="bind", after=1),
        steps.Pod(name="short", seconds=1),
        steps.ChangePod(pod="large", do="resize"),
        steps.Restart(to="1.8.0"),
    ],
)
def test_step_that_kubectl_cannot_do_is_refused_by_name(step):
    with pytest.raises(Unsupported) as refusal:
        translate_scenario([*PREEMPTION_STEPS, step])
    assert str(refusal.value).startswith(f"step 6 ({steps.format_step(step)}) cannot be done with kubectl: ")


def test_every_found_scenario_is_refused_or_translated_without_the_product_name():
    translated_count = 0
    for path in FOUND:
        try:
            plan = translate_scenario(load_scenario(path).steps)
        except Unsupported:
            continue
        translated_count += 1
        assert "pytest" not in repr(plan), path
    assert translated_count > len(FOUND) / 2


def test_python_export_of_every_found_scenario_imports_only_the_public_api():
    for path in FOUND:
        tree = ast.parse(format_python_test(load_scenario(path)))
        modules = {node.module for node in tree.body if isinstance(node, ast.ImportFrom)}
        assert modules <= {"contextlib", "pytest_yunikorn"}, path


def test_python_export_spells_out_waits_and_gang_defaults_and_keeps_the_title_text():
    gang_steps = [steps.Gang(name="g", hurry=True), steps.Member(gang="g", name="m")]
    (function,) = ast.parse(format_python_test(Scenario(format=1, title=HOSTILE_TEXT, steps=gang_steps))).body[2:]
    assert ast.get_docstring(function) == HOSTILE_TEXT
    submission, member, wait = map(ast.unparse, function.body[1:])
    assert submission.endswith("style='Soft', timeout=600, with_members=False, size=0)")
    assert (member, wait) == ("gang_g.submit_members(count=1)", "cluster.settle()")


def test_script_exits_1_with_the_bug_0_without_it_and_2_without_its_situation(tmp_path):
    scheduler = shutil.which("yunikorn-scheduler")
    if not scheduler:
        pytest.skip("it needs yunikorn-scheduler on PATH")
    node, _, queue_b, *pods = PREEMPTION_STEPS
    steps_by_exit_status = {
        1: PREEMPTION_STEPS,
        # The guarantee protects the victim.
        0: [node, steps.Queue(name="a", guaranteed=2), queue_b, *pods],
        # The preemptor never reaches the core.
        2: [*PREEMPTION_STEPS[:-1], steps.Pod(name="urgent", queue="b", foreign=True)],
    }
    options = {"cluster": "local", "yunikorn": scheduler, "yunikorn_output": str(tmp_path / "evidence")}
    with Testbed(Settings.resolve(options.get, {}.get)) as testbed:
        record = run_scenario(testbed, PREEMPTION_STEPS, name="preemption").trial_result.record
        if not record.history.find_preemption_times():
            pytest.skip("this build does not preempt below a guarantee")
        backend = testbed.backend
        backend.reset_scheduler()
        original_data = backend.config.data()
        environment = {
            "KUBECONFIG": str(backend.kubeconfig),
            "PATH": f"{tools.get_kubectl().parent}:{os.environ['PATH']}",
            "YUNIKORN_URL": backend.rest.address,
        }
        for exit_status, scenario_steps in steps_by_exit_status.items():
            directory = tmp_path / str(exit_status)
            write_files(directory, build_files(Scenario(format=1, steps=scenario_steps), record))
            result = run_script(directory, **environment)
            assert result.stdout.startswith("expected: a preemptor within the laws\nactual:   pod large: "), result
            assert result.returncode == exit_status, result
            assert backend.config.data() == original_data
            assert backend.api.get("/api/v1/pods")["items"] + backend.api.get("/api/v1/nodes")["items"] == []


def test_generated_scenarios_become_valid_shell_and_python():
    commands = []
    for seed in range(60):
        scenario_steps = ScenarioGenerator(str(seed), {"proxy", "watches", "resizes"}).generate_scenario()
        compile(format_python_test(Scenario(format=1, steps=scenario_steps)), "test.py", "exec")
        with suppress(Unsupported, InputError):  # The generator also emits steps that have no effect.
            plan = translate_scenario(scenario_steps)
            assert "pytest" not in repr(plan)
            commands += plan.commands
    assert {"create", "load_queues", "patch_pod", "delete_pod", "run_kubectl"} <= {line.split()[0] for line in commands}
    subprocess.run(["/bin/sh", "-n"], input="\n".join(commands), text=True, check=True)


def test_python_export_ignores_no_field_that_the_generator_sets():
    seen_fields = set()
    exported_fields = set()
    for seed in range(200):
        scenario_steps = ScenarioGenerator(str(seed), {"proxy", "watches", "resizes"}).generate_scenario()
        for index, step in enumerate(scenario_steps):
            for name in steps.get_explicit_fields(step).keys() - steps.get_required_field_names(step):
                field = (type(step).__name__, name)
                seen_fields.add(field)
                if field not in exported_fields and changes_python_export(scenario_steps, index, name):
                    exported_fields.add(field)
    assert seen_fields == exported_fields


def changes_python_export(scenario_steps, index, field_name):
    changed_steps = list(scenario_steps)
    changed_steps[index] = steps.reset_fields(scenario_steps[index], {field_name})
    sources = {format_python_test(Scenario(format=1, steps=each)) for each in (scenario_steps, changed_steps)}
    return len(sources) == 2


def test_step_before_a_short_placeholder_timeout_gets_time_and_is_timed():
    gang_steps = [
        steps.Gang(name="g", timeout=2),
        steps.Pod(name="early"),
        steps.Wait(seconds=3),
        steps.Pod(name="late"),
    ]
    plan = translate_scenario(gang_steps)
    assert "placeholderTimeoutInSeconds=18" in plan.files["manifests/03-pod-g.yaml"]
    assert [command for command in plan.commands[2:] if command != "settle"] == [
        "create manifests/03-pod-g.yaml",
        "start_timer step-1 18",
        "create manifests/04-pod-early.yaml",
        "check_timer step-1",
        "sleep 19",
        "create manifests/05-pod-late.yaml",
    ]


def test_step_before_a_quota_delay_ends_gets_time_and_is_timed():
    plan = translate_scenario([steps.Queue(name="a", max=1, quota_delay=3, hurry=True), steps.Restart()])
    assert "quota.preemption.delay: 19s" in plan.files["queues/03-queues.yaml"]
    assert plan.commands[-4:] == ["start_timer step-1 19", "restart_scheduler", "settle", "check_timer step-1"]
