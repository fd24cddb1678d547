#!/usr/bin/env python3
"""Measures Ebbtide on a real Lustre with at least four OSTs, side by side with the same jobs uncoordinated.

Run it as root on a test system that nobody else is using. The cases of the collector also need this host to be the
server, and they change its job ids and its NRS policy, which they put back. It fails if a figure misses its limit.
"""
import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

MIB = 1 << 20
SERVICE = "ost.OSS.ost_io"
Process = subprocess.Popen[str]


def run(*words: object) -> str:
    return subprocess.run([str(it) for it in words], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def started(*words: object) -> Iterator[Process]:
    with subprocess.Popen([str(it) for it in words], stdout=subprocess.PIPE, text=True, start_new_session=True) as it:
        try:
            yield it
        finally:
            if it.poll() is None:
                os.killpg(it.pid, signal.SIGTERM)


def time_until(holds: Callable[[], object], most: float = 60) -> float:
    began = time.monotonic()
    while not holds():
        if time.monotonic() - began > most:
            return float("inf")
        time.sleep(0.3)
    return time.monotonic() - began


class Bench:
    def __init__(self, options: argparse.Namespace, home: Path) -> None:
        self.options, self.home, self.ebbtide = options, home, options.ebbtide
        self.misses = 0

    def tell(self, name: str, values: list[float], least: float = float("-inf"), most: float = float("inf")) -> None:
        middle = statistics.median(values)
        self.misses += not least <= middle <= most
        verdict = "" if least <= middle <= most else "  MISS"
        print(f"{name:64} {middle:6.2f} ({min(values):.2f} to {max(values):.2f}){verdict}", flush=True)

    def place(self, osts: str) -> Path:
        """A new directory, whose files are striped over these OSTs."""
        path = Path(tempfile.mkdtemp(dir=self.home))
        run("lfs", "setstripe", "--stripe-size=1M", f"--ost={osts}", path)
        return path

    def ask(self, command: str) -> Any:
        return json.loads(run(self.ebbtide, command, "--json"))

    @contextmanager
    def daemon(self) -> Iterator[Process]:
        with tempfile.TemporaryDirectory() as state:
            os.environ["EBBTIDE_DIR"] = state
            with started(self.ebbtide, "serve", *["--verbose"] * self.options.verbose) as daemon:
                time_until(lambda: list(Path(state).glob("*.sock")))
                yield daemon

    def job(self, is_scheduled: bool, place: Path, options: str) -> list[object]:
        wrapper = [self.ebbtide, "run", "--quiet", "--summary", f"{place}.json", "--"] * is_scheduled
        return [*wrapper, self.ebbtide, "workload", place, "--json", *options.split()]

    def pair(self, is_scheduled: bool, osts: tuple[str, str], ending: str) -> tuple[float, float, float]:
        """The times of a big job and of a small one inside its first burst, and how long the two were held."""
        big, small, size = self.place(osts[0]), self.place(osts[1]), self.options.mib
        with self.daemon(), started(*self.job(is_scheduled, big, f"--processes 4 --size {size}MiB --fsync")) as it:
            time_until(lambda: sum(file.stat().st_size for file in big.iterdir()) > size * MIB / 8)
            inside = run(*self.job(is_scheduled, small, f"--size {size // 12}MiB {ending}"))
            times = [io_time(text) for text in [it.communicate()[0], inside]]
        waits = [json.loads(Path(f"{place}.json").read_text())["wait_s"] for place in [big, small] if is_scheduled]
        return times[0], times[1], sum(waits)

    def alone(self, is_scheduled: bool, options: str) -> float:
        with self.daemon():
            return io_time(run(*self.job(is_scheduled, self.place("0-3"), options)))

    def turns(self) -> None:
        regained, cost = [], []
        alone = min(self.alone(False, f"--size {self.options.mib // 12}MiB --fsync") for _ in range(3))
        for _ in range(self.options.runs):
            plain, ours = [self.pair(it, ("0-3", "0-3"), "--fsync") for it in [False, True]]
            print(f"  small: alone {alone:.2f} s, plain {plain[1]:.2f} s, with Ebbtide {ours[1]:.2f} s", flush=True)
            regained.append((plain[1] - ours[1]) / (plain[1] - alone))
            cost.append(ours[0] / plain[0])
        self.tell("small job that syncs, in a big one's burst: loss regained", regained, least=0.6)
        self.tell("  the big job's time", cost)

    def apart(self) -> None:
        waits = [self.pair(True, ("0-1", "2-3"), "--fsync")[2] for _ in range(self.options.runs)]
        self.tell("two jobs on different OSTs: seconds held, at most", [max(waits)], most=0)

    def lone(self) -> None:
        size = self.options.mib // 2
        for name, options in [("that syncs", f"--size {size}MiB --fsync"), ("that never syncs", "--size 24MiB --close"),
                              ("that never syncs, in a large first burst", f"--size {size}MiB --close")]:
            self.tell(f"time of a lone job {name}", [self.alone(True, options) / self.alone(False, options)
                                                     for _ in range(self.options.runs)])

    @contextmanager
    def server(self) -> Iterator[None]:
        before = run("lctl", "get_param", "-n", "jobid_var").strip()
        run("lctl", "set_param", "jobid_var=procname_uid", f"{SERVICE}.nrs_policies=tbf jobid")
        try:
            yield
        finally:
            run("lctl", "set_param", f"jobid_var={before}", f"{SERVICE}.nrs_policies=fifo")

    @contextmanager
    def bottleneck(self) -> Iterator[None]:
        if self.options.rpcs:
            run("lctl", "set_param", f"{SERVICE}.nrs_policies=tbf nid")
            run("lctl", "set_param", f"{SERVICE}.nrs_tbf_rule=change default rate={self.options.rpcs}")
        try:
            yield
        finally:
            if self.options.rpcs:
                run("lctl", "set_param", f"{SERVICE}.nrs_policies=fifo")

    @contextmanager
    def hog(self) -> Iterator[tuple[Process, Process]]:
        """A daemon and a collector, and a program that writes outside Ebbtide for as long as they last."""
        program = shutil.copy(self.options.static_dd, Path(tempfile.mkdtemp()) / "dd")
        loop = f"while :; do {program} if=/dev/zero of={self.place('0-3')}/out bs=1M count=64 oflag=direct; done 2>&-"
        with self.server(), self.daemon() as daemon, started(self.ebbtide, "collect", "--enforce") as collector:
            time_until(lambda: self.ask("status")["collectors"])
            with started("sh", "-c", loop):
                yield daemon, collector
        shutil.rmtree(Path(program).parent)

    def limit(self) -> None:
        def is_named() -> bool:
            return any(job["name"] == "dd" for it in self.ask("why")["filesystems"] for job in it["busiest"])

        with self.hog():
            self.tell("static program: seconds until `why` names it", [time_until(is_named)], most=10)
            full = written_per_second(5)
            for share in [0.5, 0.2]:
                run(self.ebbtide, "limit", "--name", "dd", "--rate", f"{full * share:.0f}B/s")
                time.sleep(6)
                name = f"  its rate over a limit of {full * share / MIB:.1f} MiB/s"
                self.tell(name, [written_per_second(25) / (full * share)], 0.85, 1.15)

    def kills(self) -> None:
        for index, name in enumerate(["daemon", "collector"]):
            for death in [signal.SIGKILL, signal.SIGSTOP]:
                with self.hog() as both:
                    run(self.ebbtide, "limit", "--name", "dd", "--rate", "5MiB/s")
                    made = time_until(has_rules)
                    both[index].send_signal(death)
                    gone = time_until(lambda: not has_rules()) if made < 60 else made
                    both[index].kill()
                self.tell(f"seconds until no rule is left, after {death.name} to the {name}", [gone], most=10)


def io_time(report: str) -> float:
    return float(sum(phase["end_s"] - phase["start_s"] for phase in json.loads(report)["phases"]))


def has_rules() -> bool:
    return "ebbtide_" in run("lctl", "get_param", f"{SERVICE}.nrs_tbf_rule")


def written_per_second(length: float) -> float:
    """By the OSTs' own totals, which the collector does not read."""
    def count() -> tuple[int, float]:
        lines = run("lctl", "get_param", "-n", "obdfilter.*.stats").splitlines()
        return sum(int(line.split()[6]) for line in lines if line.startswith("write_bytes")), time.monotonic()

    first = count()
    time.sleep(length)
    last = count()
    return (last[0] - first[0]) / (last[1] - first[1])


def main() -> int:
    cases = [Bench.turns, Bench.apart, Bench.lone, Bench.limit, Bench.kills]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, help="on Lustre")
    parser.add_argument("cases", nargs="*", help=", ".join(case.__name__ for case in cases))
    parser.add_argument("--ebbtide", default="ebbtide", help="the program")
    parser.add_argument("--static-dd", default="/bin/busybox", help="a static program that acts as dd by that name")
    parser.add_argument("--mib", type=int, default=480, help="of the big job's burst, which should last some seconds")
    parser.add_argument("--rpcs", type=int, help="make the server slow, at so many requests a second, to compare jobs")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--verbose", action="count", default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as home:
        bench = Bench(options, Path(home))
        for case in [it for it in cases if it.__name__ in options.cases or not options.cases]:
            with bench.bottleneck() if case in cases[:3] else nullcontext():
                case(bench)
    return int(bench.misses > 0)


if __name__ == "__main__":
    sys.exit(main())
