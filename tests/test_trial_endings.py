"""However a test ends, its cluster is checked."""

import json

import pytest

# A line in the scheduler's log violates ALIVE at once, on every build.
HELPERS = """
    import unittest

    def violate(cluster):
        with open(f"/proc/{cluster.context.backend.scheduler.service.pid}/fd/1", "a") as log:
            log.write("WARNING: DATA RACE\\n")
"""


def load_results(pytester):
    run = json.loads((pytester.path / "build/e2e/run.json").read_text())
    return {test["name"].rpartition("::")[2]: test for test in run["tests"]}


def test_no_ending_hides_a_violation(run_suite, pytester):
    source = """
    @pytest.fixture
    def violated(cluster): violate(cluster)

    @pytest.fixture
    def skips(violated): pytest.skip()

    @pytest.fixture
    def raises(violated): raise RuntimeError("in setup")

    @pytest.fixture
    def violates_in_teardown(cluster):
        yield
        violate(cluster)
        pytest.skip()

    def test_late_cluster(request): violate(request.getfixturevalue("cluster"))
    def test_skip(violated): pytest.skip()
    def test_require(violated, cluster): cluster.require(real_containers=True)
    def test_xfail_call(violated): pytest.xfail()
    def test_skip_in_setup(skips): pass

    @pytest.mark.xfail
    def test_xfail_mark(violated): assert False

    @pytest.mark.xfail
    def test_error_in_setup(raises): pass

    @pytest.mark.xfail
    def test_teardown(violates_in_teardown): assert False

    def test_caught(violated, cluster):
        try: cluster.wait("nothing", lambda: False)
        except Exception: pass

    @pytest.mark.usefixtures("violated")
    class TestCase(unittest.TestCase):
        def test_unittest_skip(self): self.skipTest("no")

    def test_holds_and_skips(cluster): pytest.skip()

    @pytest.mark.xfail
    def test_holds_and_xfails(cluster): assert False

    def test_exit(violated): pytest.exit("done", returncode=0)
    """
    result = run_suite(HELPERS + source)
    results = load_results(pytester)
    assert results.pop("test_holds_and_skips")["outcome"] == "skipped"
    assert results.pop("test_holds_and_xfails")["outcome"] == "xfailed"
    assert [(test["outcome"], test["cause"]) for test in results.values()] == [("failed", "ALIVE violated")] * 11
    for test in results.values():
        assert "DATA RACE" in (pytester.path / "build/e2e" / test["evidence"] / "report.html").read_text()
    assert result.ret != 0


def test_shared_setup_runs_once_and_again_after_a_violation(run_suite, pytester):
    source = """
    setups = []

    class TestShared:
        @pytest.fixture(scope="class")
        @staticmethod
        def pod(class_cluster):
            class_cluster.nodes(1)
            setups.append(class_cluster.id)
            return class_cluster.queue().submit().wait_running()

        def test_first(self, pod): pass
        def test_second(self, pod, cluster, faults): assert setups == [cluster.id]

        def test_violates(self, pod, cluster):
            violate(cluster)
            pytest.skip()

        def test_after(self, pod): assert (len(setups), pod.phase) == (2, "Running")

    def test_outside(cluster): assert cluster.api.get("/api/v1/pods")["items"] == []

    @pytest.fixture(scope="module")
    def violates_at_the_end(module_cluster):
        yield
        violate(module_cluster)

    def test_module(violates_at_the_end): pass
    def test_last(): pass
    """
    run_suite(HELPERS + source)
    results = load_results(pytester)
    assert len(results) == 7
    failures = {name: test["cause"] for name, test in results.items() if test["outcome"] != "passed"}
    assert failures == {"test_violates": "ALIVE violated", "test_last": "ALIVE violated"}


def test_scheduler_that_stops_outside_the_body_is_never_a_pass(run_suite, pytester):
    source = """
    def kill(cluster):
        cluster.context.backend.scheduler.service.stop()

    @pytest.mark.exclusive
    def test_during_cleanup(cluster):
        cluster.configure({"log.level": "INFO"})
        cluster.context.cleanup_stack.callback(kill, cluster)

    def test_last_action(cluster): cluster.context.cleanup_stack.callback(kill, cluster)

    @pytest.mark.xfail
    def test_at_start(cluster): pass

    def test_recovered(cluster): pass
    """
    result = run_suite(source)
    outcomes = [test["outcome"] for test in load_results(pytester).values()]
    assert outcomes == ["failed", "passed", "failed", "passed"]
    assert "had stopped answering before this trial started" in result.stdout.str()


def test_exclusive_fixtures_work_when_requested_late(run_suite, scheduler_option):
    source = """
    def test_faults(cluster, queue, request):
        cluster.nodes(1)
        with request.getfixturevalue("faults").delay_bind(0.1):
            queue.submit().wait_running()

    def test_proxy(cluster, queue, request):
        cluster.nodes(1)
        with request.getfixturevalue("proxy").throttle("bind", times=1):
            queue.submit().wait_running()

    def test_admission(cluster, request):
        request.getfixturevalue("admission")
    """
    run_suite(source, scheduler_option).assert_outcomes(passed=3)


def test_disabled_hot_refresh_does_not_reach_the_next_test(run_suite, scheduler_option):
    source = """
    pytestmark = pytest.mark.exclusive

    def test_disables(cluster, admission):
        cluster.configure({"service.enableConfigHotRefresh": "false"})

    def test_reloads(cluster, admission):
        cluster.configure({"admissionController.filtering.bypassNamespaces": cluster.namespace})
        pod = cluster.namespace_queue().manifest("pod", scheduler=None)
        get_scheduler = lambda: cluster.api.create(pod, params={"dryRun": "All"})["spec"]["schedulerName"]
        cluster.wait_equal("the scheduler", get_scheduler, "default-scheduler", timeout=10)
    """
    run_suite(source, scheduler_option).assert_outcomes(passed=2)


def test_disabled_event_tracking_does_not_reach_the_next_test(run_suite, scheduler_option):
    source = """
    pytestmark = pytest.mark.exclusive

    def test_disables(cluster):
        cluster.configure({"event.trackingEnabled": "false"})
        cluster.configure()

    def test_reads_events(cluster):
        (node,) = cluster.nodes(1)
        has_event = lambda: node.name in str(cluster.rest.fetch("/ws/v1/events/batch"))
        cluster.wait("the node's event", has_event, timeout=5)
    """
    run_suite(source, scheduler_option).assert_outcomes(passed=2)


def test_scheduler_that_retains_many_applications_is_replaced(run_suite):
    source = """
    @pytest.mark.parametrize(("retained_count", "new_count"), [(0, 1), (1, 2), (0, 0)])
    def test_applications(cluster, queue, retained_count, new_count):
        import pytest_yunikorn.trial.trial
        pytest_yunikorn.trial.trial.MAX_RETAINED_APPLICATIONS = 2
        assert len(cluster.dump().applications) == retained_count
        cluster.nodes(1)
        for _ in range(new_count):
            queue.submit().wait_running()
    """
    run_suite(source).assert_outcomes(passed=3)


def test_repetitions_on_xdist_keep_each_failure_and_end_with_the_rate(run_suite, pytester, best_build_option):
    pytest.importorskip("pytest_repeat")
    source = """
    def test_flaky(cluster, request):
        if "[1-" in request.node.name or "[2-" in request.node.name:
            violate(cluster)
            pytest.skip()
        assert "[3-" not in request.node.name
    """
    result = run_suite(HELPERS + source, "--count=5", "-n2", best_build_option)
    assert result.outlines[-4:-2] == ["test_mine.py::test_flaky: 3 of 5 runs failed (60%)", "  2 (40%) ALIVE violated"]
    assert result.outlines[-2].startswith("  1 (20%) AssertionError at test_mine.py:")
    assert len(list(pytester.path.glob("build/e2e/mine/*/record.json"))) == 3


def test_scenario_file_is_repeated(pytester):
    pytester.makefile(".scenario.yaml", a="format: 1\nsteps:\n  - node: {name: n1}")
    lines = pytester.runpytest("--count=2", "--co", "-q").outlines
    assert [line.partition("::")[2] for line in lines if "::" in line] == ["scenario[1-2]", "scenario[2-2]"]


def test_pdb_stops_in_the_test_with_its_pods_running(run_suite, best_build_option):
    source = """
    @pytest.mark.parametrize("waits", [False, True])
    def test_it(cluster, queue, waits):
        cluster.nodes(1)
        pod = queue.submit().wait_running()
        violate(cluster)
        if waits:
            cluster.wait("nothing", lambda: False)
    """
    commands = b"p ('seen', waits, pod.phase, len(cluster.pods()))\nc\n"
    result = run_suite(HELPERS + source, "--pdb", best_build_option, stdin=commands * 2)
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["kubeconfig: *", "*('seen', False, 'Running', 1)", "*('seen', True, 'Running', 1)"])


def test_pause_keeps_the_cluster_and_adds_no_failure(run_suite, best_build_option):
    source = """
    @pytest.fixture
    def stops_scheduler(cluster):
        yield
        violate(cluster)  # As a person might during the pause.

    def test_it(stops_scheduler): assert False
    def test_next(cluster): pass
    """
    result = run_suite(HELPERS + source, "--yunikorn-pause-on-failure", best_build_option, stdin=b"\n")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(
        ["*assert False", "kubeconfig: *", "REST: *", "pprof: *", "scheduler log: *.log", "debugger: dlv *", "Paused.*"]
    )


def test_race_between_tests_fails_the_next_one_with_both_accesses(run_suite, pytester):
    source = """
    FRAMES = "  main.run()\\n      main.go:1 +0x1\\n" * 20
    REPORT = f"WARNING: DATA RACE\\nWrite at 0x1:\\n{FRAMES}\\nPrevious read at 0x1:\\n{FRAMES}{'=' * 18}\\n"

    def test_first(cluster):
        def log_race():
            with cluster.context.backend.scheduler.service.log_path.open("a") as log:
                log.write(REPORT)

        cluster.context.cleanup_stack.callback(log_race)

    def test_second(cluster): pass
    def test_third(cluster): pass
    """
    result = run_suite(source)
    assert [test["outcome"] for test in load_results(pytester).values()] == ["passed", "failed", "passed"]
    result.stdout.fnmatch_lines(["*logged a data race*", "*Write at 0x1:", "*Previous read at 0x1:"])
    log = (pytester.path / "build/e2e/mine/test_second/test_second_ykContainerLog.txt").read_text()
    assert log.count("main.run()") == 40
