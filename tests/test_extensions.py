"""A project's own oracle and known bug, from a hook and from an entry point."""

import os
import subprocess
import sys

from pytest_yunikorn.cli import main

EXTENSION = """
from pytest_yunikorn.extensions import Checked, Component, Message, PodFinding, define_bug, define_oracle

TEAM = define_oracle("TEAM", "bound pods have a team label")


class PodWithoutTeam(PodFinding, frozen=True):
    def describe(self):
        return self.build_message("is bound without a team label", "a team label, or pending")


@TEAM.add_check("team_label")
def check_team_label(state):
    yield Checked(state.bound_pods, "bound pods")
    for uid, pod in state.bound_pods.items():
        if not pod.foreign and "team" not in pod.metadata.labels:
            yield PodWithoutTeam(state.get_pod_views(uid))


@define_bug("OURS-1", "pods of a priority class bypass the team check", Component.CORE)
def is_priority_pod_without_team(finding, state):
    return isinstance(finding, PodWithoutTeam) and finding.pod.api_pod.spec.priority > 0
"""
TESTS = """
    def test_with_label(cluster, queue):
        cluster.nodes(1)
        queue.submit(labels={"team": "a"}).wait_running()

    def test_without_label(cluster, queue):
        cluster.nodes(1)
        queue.submit().wait_running()

    @pytest.mark.known_bug("OURS-1", violates="TEAM", on="pod/*")
    def test_known(cluster, queue):
        cluster.nodes(1)
        queue.submit(priority_class=cluster.priority_class(5)).wait_running()
"""


def test_hook_and_entry_point_extend_pytest_and_the_commands(run_suite, pytester, capsys, best_build_option):
    pytester.makepyfile(team_rules=EXTENSION)
    pytester.makeconftest("def pytest_yunikorn_extend(config):\n    import team_rules\n")
    result = run_suite(TESTS, best_build_option)
    result.assert_outcomes(passed=1, failed=1, xfailed=1)
    result.stdout.fnmatch_lines(["TEAM bound pods have a team label: violated"])

    evidence = pytester.path / "build/e2e/mine/test_known"
    capsys.readouterr()
    assert main(["check", str(evidence)]) == 3
    assert "the oracle TEAM" in capsys.readouterr().out

    metadata = pytester.mkdir("team_rules-1.dist-info")
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: team-rules\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[pytest_yunikorn.extensions]\nteam = team_rules\n")
    command = [sys.executable, "-c", "from pytest_yunikorn.cli import main; exit(main())", "check", evidence]
    environment = os.environ | {"PYTHONPATH": str(pytester.path)}
    check = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (check.returncode, "looks like OURS-1" in check.stdout) == (1, True)

    pytester.makepyfile(team_rules="raise RuntimeError('a typo')")
    check = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (check.returncode, "The extension team (team_rules) failed to load" in check.stderr) == (2, True)


def test_timeout_does_not_replace_a_violation_that_lacks_only_more_passes(run_suite, pytester):
    pytester.makepyfile(team_rules=EXTENSION)
    # More passes than fit into the timeout, as on a machine where each pass takes seconds.
    pytester.makeconftest("""
        from pytest_yunikorn.monitor import confirmer
        confirmer.MIN_PASS_COUNT = 30
        def pytest_yunikorn_extend(config):
            import team_rules
    """)
    result = run_suite("""
        @pytest.mark.known_bug("OURS-1", violates="TEAM", on="pod/*")
        def test_known(cluster, queue):
            cluster.nodes(1)
            queue.submit(priority_class=cluster.priority_class(5)).wait_running()
            cluster.wait("an event that the bug prevents", lambda: False, timeout=6)
    """)
    result.assert_outcomes(xfailed=1)
