"""Signal pytest, or one of its xdist workers, at random times, and count leaked processes and files.

usage: kills.py YUNIKORN [KILL_COUNT [SEED]]
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

KILL_COUNT = int(sys.argv[2]) if len(sys.argv) > 2 else 100
SEED = sys.argv[3] if len(sys.argv) > 3 else "1"
EXIT_TIMEOUT = 20
# Opening a runtime directory removes those of dead runs, as the start of the next run would.
CLEANUP_SCRIPT = """
from pytest_yunikorn.cluster.runtime_directory import open_runtime_directory
with open_runtime_directory("next"):
    pass
"""


def find_processes(temp_directory):
    """Return the command lines, by PID, of a run's processes. Each has `temp_directory` in its TMPDIR or HOME."""
    command_lines = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if temp_directory.encode() in (process / "environ").read_bytes():
                command_lines[int(process.name)] = (process / "cmdline").read_bytes()
    return command_lines


def find_leaked_files(temp_directory):
    """Return the files in `temp_directory`, except evidence, lock files and pytest's own temporary files."""
    leaked_files = []
    for path in Path(temp_directory).rglob("*"):
        is_expected = "out" in path.parts or "pytest-of-" in str(path) or path.name == "lock"
        if path.is_file() and not is_expected:
            leaked_files.append(path)
    return leaked_files


def start_pytest(temp_directory, worker_count):
    """Start a short pytest run in a new session, with its temporary files in `temp_directory`."""
    command = [sys.executable, "-m", "pytest", "e2e/test_faults.py", "-k=slow or cordon", "--cluster=local"]
    command += [f"--yunikorn={sys.argv[1]}", f"--yunikorn-output={temp_directory}/out"]
    command += ["--max-worker-restart=0", f"-n{worker_count}"]
    return subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": temp_directory},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def kill_run(index):
    """Start a run, signal it after a random delay, and return the counts of what it leaked."""
    generator = random.Random(f"{SEED} {index}")
    kill_signal = generator.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
    target = generator.choice(["pytest", "xdist", "worker"])
    temp_directory = tempfile.mkdtemp(prefix="kill-")
    process = start_pytest(temp_directory, worker_count=0 if target == "pytest" else 1)
    time.sleep(generator.uniform(0.3, 11))

    command_lines = find_processes(temp_directory)
    # execnet starts a worker with a script that reads its code from stdin.
    worker_pids = [pid for pid, command_line in command_lines.items() if b"readline" in command_line]
    if process.poll() is not None:
        stage = "already exited"
    elif len(command_lines) > 3:
        stage = "cluster running"
    else:
        stage = "starting"
    with suppress(ProcessLookupError):
        if target == "worker" and worker_pids:
            os.kill(worker_pids[0], kill_signal)
        elif kill_signal == signal.SIGINT:
            os.killpg(process.pid, kill_signal)  # A terminal sends Ctrl-C to the foreground process group.
        else:
            os.kill(process.pid, kill_signal)
    process.wait()

    deadline = time.monotonic() + EXIT_TIMEOUT
    while find_processes(temp_directory) and time.monotonic() < deadline:
        time.sleep(0.1)
    leaked_processes = find_processes(temp_directory)
    subprocess.run([sys.executable, "-c", CLEANUP_SCRIPT], env=os.environ | {"TMPDIR": temp_directory}, check=True)
    leaked_files = find_leaked_files(temp_directory)
    if leaked_processes or leaked_files:
        print(f"kill {index}, {kill_signal.name} to {target}, leaked: {leaked_processes} {leaked_files}", flush=True)
    shutil.rmtree(temp_directory)
    return Counter({stage: 1, "leaked processes": len(leaked_processes), "leaked files": len(leaked_files)})


def main():
    """Kill KILL_COUNT runs, three at a time, and print the totals."""
    totals = Counter()
    with ThreadPoolExecutor(3) as executor:
        for counts in executor.map(kill_run, range(KILL_COUNT)):
            totals.update(counts)
    print(f"{KILL_COUNT} kills: {dict(totals)}")


if __name__ == "__main__":
    main()
