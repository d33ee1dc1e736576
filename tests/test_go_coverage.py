"""The coverage of a program that was built with `go build -cover`."""

from pytest_yunikorn.cluster.go_coverage import CoveredProcess, format_coverage_lines, write_profile
from pytest_yunikorn.cluster.polling import wait_until
from pytest_yunikorn.programs import tools
from pytest_yunikorn.programs.process_group import ProcessGroup
from pytest_yunikorn.programs.yunikorn import Component

# Like the shim, it exits on SIGTERM. Its second run executes one more of its 7 statements, and one is never executed.
PROGRAM = """package main

import ("os"; "os/signal"; "syscall")

func main() {
    signals := make(chan os.Signal, 1)
    signal.Notify(signals, syscall.SIGTERM)
    if os.Mkdir("started", 0o700) != nil {
        println("restarted")
    }
    println("ready")
    <-signals
}

func unused() { println("unused") }
"""


def test_counters_of_every_start_are_merged(warm_cache, tmp_path):
    (tmp_path / "go.mod").write_text("module example.com/covered\n")
    (tmp_path / "main.go").write_text(PROGRAM)
    tools.run_go("build", "-cover", "-o", "covered", ".", cwd=tmp_path)
    assert Component("covered", tmp_path / "covered").has_coverage_counters()
    assert not Component("kwok", tools.get_kwok()).has_coverage_counters()
    output_directory = tmp_path / "output"
    with ProcessGroup() as process_group:
        process = CoveredProcess(process_group, tmp_path, "covered", tmp_path / "covered", {}, output_directory)
        for _ in range(2):
            offset = process.get_log_offset()
            process.start()
            wait_until("the program to be ready", lambda offset=offset: "ready" in process.read_log(offset))
            process.stop()
    assert format_coverage_lines(write_profile(output_directory))[1:] == ["  85.7% of     7  example.com/covered"]
    assert write_profile(output_directory) is None
