"""The plugin, from outside. Each test runs a user's file on a real cluster."""

import json

import pytest

from pytest_yunikorn.cli import main
from pytest_yunikorn.trial.directory import write_file


def load_outcomes(pytester):
    run = json.loads((pytester.path / "build/e2e/run.json").read_text())
    return {test["name"].partition("::")[2]: test["outcome"] for test in run["tests"]}


def test_five_lines_get_a_cluster_and_the_run_says_what_was_tested(run_suite, pytester):
    result = run_suite(
        """
        def test_pod(cluster, queue):
            cluster.nodes(1)
            assert queue.submit().wait_running().allocation()

        def test_next_finds_nothing_left(cluster):
            assert [cluster.api.get(f"/api/v1/{kind}")["items"] for kind in ("pods", "nodes")] == [[], []]
            assert cluster.dump().config.partition.queues[0].queues == []
        """,
        "--junitxml=junit.xml",
    )
    result.assert_outcomes(passed=2)
    assert "The k8shim was NOT tested" in "".join(result.outlines[:8])
    assert result.outlines[-1].startswith(
        "tested: YuniKorn's embedded core 1.9.0 on local, Kubernetes 1.34.3. The k8shim"
    )
    assert "embedded core 1.9.0 on local" in (pytester.path / "junit.xml").read_text()
    assert not (pytester.path / "build/e2e/mine").exists()


def test_every_way_to_fail_is_reported_and_leaves_evidence(run_suite, pytester):
    result = run_suite(
        """
        from pytest_yunikorn.faults import named

        @pytest.fixture
        def bad_setup(cluster):
            raise RuntimeError("in set-up")

        @pytest.fixture
        def bad_teardown(cluster, queue):
            cluster.nodes(1)
            yield queue.submit("witness").wait_running()
            raise RuntimeError("in teardown")

        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass

        def test_body(cluster, queue):
            cluster.nodes(1)
            annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
            queue.submit(annotations=annotations, container={"env": [{"name": "A", "value": "hunter2"}]}).wait_running()
            assert 1 == 2

        def test_wait(cluster):
            cluster.nodes(1)
            cluster.queue(max=1).submit("big", size=2).wait_running(timeout=1)

        def test_fault_never_fires(cluster, queue, faults):
            faults.fire_timeout = 0.2
            with pytest.raises(Exception), faults.deny_bind(named("nobody")):
                pass

        def test_handler_error_then_successes(cluster, queue, faults):
            cluster.nodes(1, slots=30)
            with pytest.raises(Exception), faults.deny_bind(lambda pod: 1 / (pod.name != "app-1") < 0):
                queue.submit_app("app", 20).wait_running()

        def test_watch_error(cluster, queue):
            cluster.context.informers.nodes.listener = lambda *_: 1 / 0
            with pytest.raises(Exception):
                cluster.nodes(1)
                cluster.hold("nothing", lambda: True, 5)

        def test_crash(cluster):
            os.kill(cluster.context.backend.scheduler.service.pid, signal.SIGKILL)

        def test_next_test_is_unaffected(cluster, queue):
            cluster.nodes(1)
            queue.submit().wait_running()
        """
    )
    outcomes = load_outcomes(pytester)
    assert outcomes.pop("test_next_test_is_unaffected") == "passed"
    assert list(outcomes.values()) == ["failed"] * 8
    for text in (
        "waited 1 s for big to be Running",
        "last seen: <big: Pending>; YuniKorn says: ",
        "Not enough queue quota",
        "inconclusive: fault deny_bind was armed and never fired",
        "inconclusive: a fault's handler failed: ZeroDivisionError",
        "inconclusive: the watch on /api/v1/nodes failed: ZeroDivisionError",
        "yunikorn-scheduler was killed by SIGKILL",
        "evidence: build/e2e/mine/test_body/report.html",
    ):
        assert text in result.stdout.str()
    evidence = pytester.path / "build/e2e/mine"
    for name in outcomes.keys() - {"test_crash"}:
        suffixes = ["k8sClusterInfo.txt", "ykContainerLog.txt", "ykFullStateDump.json", "ykGoroutines.txt"]
        assert {file.name for file in (evidence / name).iterdir()} == {
            ".manifest.json",
            "record.json",
            "report.html",
            *(f"{name}_{suffix}" for suffix in suffixes),
        }
    assert "collecting the goroutine dump failed" in (evidence / "test_crash/missing.txt").read_text()
    assert (evidence / "test_crash/test_crash_ykContainerLog.txt").stat().st_size > 0
    assert "witness" in (evidence / "test_teardown/test_teardown_ykFullStateDump.json").read_text()
    assert [file for file in evidence.rglob("*.*") if "hunter2" in file.read_text()] == []
    assert [main(["check", str(evidence / name)]) for name in ("test_body", "test_crash", "test_watch_error")] == [
        0,
        1,
        3,
    ]


KNOWN_BUGS = """
    def evict(cluster, **worker):
        first, second = cluster.nodes(2, slots=1)
        preemptor_queue, victim_queue = cluster.queues({"a": {"guaranteed": 1}, "b": {}})
        victim_queue.submit("driver", app="job", node=first).wait_running()
        victim_queue.submit("worker", app="job", node=second, **worker).wait_running()
        preemptor_queue.submit().wait_running()

    def mark_known_bug(bug="YUNIKORN-3452", on="pod/driver"):
        return lambda test: pytest.mark.strict("VICTIM")(pytest.mark.known_bug(bug, violates="VICTIM", on=on)(test))

    @mark_known_bug()
    def test_occurs(cluster): evict(cluster, allow_preemption=False)

    @mark_known_bug()
    def test_does_not_occur(cluster): evict(cluster)

    @mark_known_bug(on="pod/worker")
    def test_other_object(cluster): evict(cluster, allow_preemption=False)

    @mark_known_bug()
    def test_other_failure(cluster):
        # The bug's violation may end a wait in there, and the test's own failure must come either way.
        try: evict(cluster, allow_preemption=False)
        finally: assert False

    @mark_known_bug()
    def test_crash_after_the_caught_bug(cluster):
        try:
            evict(cluster, allow_preemption=False)
            cluster.settle()
        except Exception:
            cluster.context.backend.scheduler.service.stop()

    @mark_known_bug("YUNIKORN-3113")
    def test_other_bug(cluster): evict(cluster, allow_preemption=False)

    @mark_known_bug()
    def test_fixed_in_this_build(cluster, monkeypatch):
        monkeypatch.setattr("pytest_yunikorn.known_bugs.Bug.affects", lambda bug, subject: False)
        evict(cluster, allow_preemption=False)

    @mark_known_bug("YUNIKORN-1")
    def test_unknown(cluster): pass

    def test_advisory_only(cluster): evict(cluster, allow_preemption=False)
"""


def test_known_bug_is_expected_only_as_declared(run_suite, pytester):
    result = run_suite(KNOWN_BUGS)
    result.assert_outcomes(xfailed=1, failed=6, errors=1, passed=1)
    assert (load_outcomes(pytester)["test_occurs"], load_outcomes(pytester)["test_advisory_only"]) == (
        "xfailed",
        "passed",
    )
    for text in (
        "no longer reproduces it",
        "regression of YUNIKORN-3452",
        "looks like YUNIKORN-3452",
        "known bugs reproduced: YUNIKORN-3452",
        "advisory findings",
    ):
        assert text in result.stdout.str()


def test_runxfail_reports_a_known_bug_as_a_failure(run_suite):
    result = run_suite(KNOWN_BUGS, "--runxfail", "-k", "test_occurs")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["VICTIM *: violated", "*expected  *"])


def test_clusters_run_in_parallel_and_the_log_spans_a_restart(run_suite, pytester):
    result = run_suite(
        """
        @pytest.mark.parametrize("n", range(2))
        def test_it(cluster, queue, faults, n):
            cluster.nodes(1)
            queue.submit("before").wait_running()
            faults.restart_scheduler()
            queue.submit("after").wait_running()
            assert len(cluster.dump().core_nodes()) == 1
        """,
        "-n2",
        "--yunikorn-evidence=always",
    )
    result.assert_outcomes(passed=2)
    log = (pytester.path / "build/e2e/mine/test_it[0]/test_it[0]_ykContainerLog.txt").read_text()
    assert log.index("before-t") < log.rindex("web-app started") < log.index("after-t")


def test_test_that_has_not_opted_in_is_skipped_on_the_embedded_core(run_suite):
    result = run_suite("pytestmark = []\ndef test_it(cluster): pass", "-q")
    result.assert_outcomes(skipped=1)
    assert result.outlines[-3].startswith("1 skipped: it needs the k8shim")
    assert result.outlines[-2].endswith("--cluster=local -q --yunikorn=1.9.0")
    assert result.outlines[-1] == "tested: nothing"


def test_unrelated_run_imports_and_starts_nothing(pytester):
    pytester.makepyfile("import sys\ndef test_it(): assert not {'kubernetes', 'kopf', 'msgspec'} & set(sys.modules)")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert "yunikorn:" not in result.stdout.str()
    assert not (pytester.path / "build").exists()


@pytest.mark.parametrize(
    ("options", "expected_order"),
    [(["--cluster=kind"], "bda"), (["--cluster=local"], "abd"), (["--cluster=kind", "--dist=loadfile"], "abd")],
)
def test_exclusive_tests_run_last_on_a_shared_scheduler(pytester, options, expected_order):
    source = """
    import pytest
    pytestmark = pytest.mark.skip
    def test_a(faults): pass
    def test_b(cluster): pass
    def test_d(): pass
    """
    pytester.makepyfile(source)
    result = pytester.runpytest("-n1", "-v", *options)
    assert "".join(line.strip()[-1] for line in result.outlines if "SKIPPED" in line) == expected_order


def test_shards_partition_the_tests(pytester):
    pytester.makepyfile("import pytest\n@pytest.mark.parametrize('n', range(7))\ndef test_it(n): pass")
    shards = [pytester.runpytest("--co", "-q", f"--yunikorn-shard={n}/3").outlines for n in (1, 2, 3)]
    assert sorted(line[-2] for lines in shards for line in lines if "::" in line) == list("0123456")


@pytest.mark.parametrize(
    ("source", "options", "expected_text"),
    [
        ("def test_it(cluster): pass", ["--cluster=local", "--yunikorn=./absent"], "1 failed"),
        ("@pytest.mark.skip\ndef test_it(cluster): pass", [], "1 skipped"),
        ("@pytest.mark.skip\ndef test_it(cluster): pass", ["-n1"], "1 skipped"),
        ("def test_it(cluster): pass", ["-k", "other"], "no tests ran"),
        ("import absent", [], "pytest exited with status 2"),
        ("def test_kill(): os._exit(0)\ndef test_it(cluster): pass", [], "started and not finished"),
    ],
)
def test_summary_describes_a_run_that_tested_nothing(pytester, source, options, expected_text):
    summary = pytester.path / "build/e2e/summary.md"
    write_file(summary, b"2 passed")
    pytester.makepyfile(f"import os, pytest\n{source}")
    pytester.runpytest_subprocess(*options)
    assert "passed" not in summary.read_text()
    assert expected_text in summary.read_text()


def test_output_option_that_names_a_file_is_a_usage_error(pytester):
    path = pytester.makepyfile("def test_it(cluster): pass")
    result = pytester.runpytest_subprocess(f"--yunikorn-output={path}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "is not a directory" in result.stderr.str()


def test_similar_ids_get_their_own_evidence_and_a_rerun_keeps_it(run_suite, pytester):
    source = "import pytest\n@pytest.mark.embedded_core\ndef test_it(cluster): assert {}"
    paths = ["nightly/test_gang", "e2e/test_gang", "tests/test_gang"]
    pytester.makepyfile(**{path: source.format(False) for path in paths})
    run_suite("", "--import-mode=importlib").assert_outcomes(failed=3)
    records = {file: json.loads(file.read_text()) for file in pytester.path.glob("build/e2e/*/*/record.json")}
    assert sorted(record["name"] for record in records.values()) == sorted(f"{path}.py::test_it" for path in paths)

    pytester.makepyfile(**{path: source.format(True) for path in paths})
    run_suite("", "--import-mode=importlib", "--yunikorn-evidence=always").assert_outcomes(passed=3)
    for file, record in records.items():
        (archived_file,) = file.parent.glob("earlier-runs/*/record.json")
        assert json.loads(archived_file.read_text()) == record
        assert json.loads(file.read_text())["name"] == record["name"]


def test_secrets_reach_no_output(run_suite, pytester, scheduler_option):
    result = run_suite(
        """
        SECRET = "plan" + "ted"

        def patch_container(cluster, queue):
            cluster.configure({"ldap.bindDN": SECRET + "-config", "log.level": "DEBUG"})
            cluster.nodes(1)
            assert cluster.rest.get("config")["Extra"]["ldap.key"] == SECRET + "-set"
            with open(f"/proc/{cluster.context.backend.scheduler.service.pid}/fd/1", "a") as log:
                log.write(f"{SECRET}-variable {SECRET}-set {SECRET}-annotation\\n")
            container = {"env": [{"name": "A", "value": SECRET + "-env"}], "args": [SECRET + "-argument"]}
            annotations = {"ci.example.com/yunikorn-token": SECRET + "-annotation"}
            pod = queue.submit(annotations=annotations, container=container).wait_running()
            pod.patch({"spec": {"containers": [{"name": "sleep", "image": "a", "args": [SECRET + "-new"]}]}})

        @pytest.mark.exclusive
        def test_direct(cluster, queue):
            patch_container(cluster, queue)

        @pytest.mark.exclusive
        def test_chained(cluster, queue):
            try:
                patch_container(cluster, queue)
            except Exception as error:
                raise RuntimeError("wrapped") from error
        """,
        scheduler_option,
        "--junitxml=build/junit.xml",
        "--yunikorn-env=A=planted-variable",
        "--yunikorn-env=B=other",
        "--yunikorn-set=ldap.key=planted-set",
        "--yunikorn-registry=user:planted@127.0.0.1:1",
    )
    result.assert_outcomes(failed=2)
    assert result.stdout.str().count("pod updates may not change fields") >= 2
    assert "planted" not in result.stdout.str()
    files = [file for file in (pytester.path / "build").rglob("*") if file.is_file()]
    assert len(files) > 14
    assert [file for file in files if "planted" in file.read_text()] == []
