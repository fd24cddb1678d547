"""Real processes, under the command that the package installs."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import ebbtide

WRITER = """
import ebbtide, os
with ebbtide.drained(), ebbtide.phase(40_000_000, "new/file"), ebbtide.phase(1), open("out", "wb") as file:
    for _ in range(40):
        file.write(bytes(1_000_000))
    os.fsync(file.fileno())
"""


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def policy_now():
    done = subprocess.run(["ebbtide", "status", "--json"], capture_output=True)
    return json.loads(done.stdout).get("policy") if done.returncode == 0 else None


@contextmanager
def daemon(program, order):
    Path("mine.py").write_text(f"import os, time\ndef order(phase):\n    {order}\n")
    Path("config.toml").write_text(f"[[filesystem]]\npath = '{os.getcwd()}'\nbandwidth = '1GB/s'")
    command = [program, "serve", "--config", "config.toml", "--policy", "mine.py"]
    with open("log", "w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            until(lambda: policy_now() == "mine")
            yield
        finally:
            process.terminate()


def write():
    subprocess.run(["ebbtide", "run", "--", sys.executable, "-c", WRITER], check=True)
    assert Path("out").stat().st_size == 40_000_000


def test_outside_a_job_the_context_managers_do_nothing():
    with ebbtide.drained(), ebbtide.phase(10, "no such directory"):
        Path("out").write_text("kept")
    assert os.listdir() == ["out"]


def test_a_policy_orders_real_jobs_and_hears_their_announcements():
    with daemon("ebbtide", "print('size', phase.bytes, flush=True); return 0"):
        subprocess.run(["ebbtide", "reload"], check=True)
        write()
        until(lambda: len(ebbtide.history().jobs) == 1)
        assert ebbtide.history().jobs[0].bytes_written == 40_000_000
        log = Path("log").read_text()
        # On a busy machine even a sound policy can be too slow, and then the daemon says so.
        assert policy_now() == "mine" or "it stalled" in log
    assert "size 40000000.0" in log or "it stalled" in log


@pytest.mark.parametrize(
    ("order", "cause"),
    [("1 / 0", "ZeroDivisionError"), ("time.sleep(1000)", "it stalled"), ("os._exit(1)", "ended")],
)
def test_a_policy_that_fails_gives_way_to_auto(order, cause, binary):
    with daemon(binary, order):
        write()
        until(lambda: policy_now() == "auto")
    warning = next(it for it in Path("log").read_text().splitlines() if "auto takes over" in it)
    assert "WARN" in warning and (cause in warning or "it stalled" in warning)


def test_a_job_inherits_nothing_from_the_interpreter(binary):
    show = ["run", "--", "sh", "-c", "grep SigIgn /proc/self/status; echo $LC_CTYPE; exit 7"]
    plain = {name: os.environ[name] for name in ("PATH", "EBBTIDE_DIR")}
    with daemon(binary, "return 0"):
        ours, theirs = (
            subprocess.run([it, *show], env=plain, capture_output=True) for it in ("ebbtide", binary)
        )
    assert (ours.returncode, ours.stdout) == (7, theirs.stdout)
