"""Times `fcfs` written in Python beside the built-in one, with the package that is installed."""

import statistics
import time

import ebbtide

RUNS = 5
LIMIT = 10
OWN = ebbtide.Policy(order=lambda phase: phase.requested_at_s, interrupts=False)


def timed(policy: "str | ebbtide.Policy") -> tuple[float, ebbtide.Result]:
    began = time.perf_counter()
    result = ebbtide.simulate("mixed", policy, horizon="30d", progress=False)
    return time.perf_counter() - began, result


def main() -> int:
    rounds = [(timed(OWN), timed("fcfs")) for _ in range(RUNS)]
    ratios = [own[0] / built_in[0] for own, built_in in rounds]
    is_same = all(own[1].jobs == built_in[1].jobs for own, built_in in rounds)
    print(f"{rounds[0][0][1].phases} phases; the same result: {is_same}")
    print(f"time: {statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f}); the limit is {LIMIT}")
    return int(not is_same or statistics.median(ratios) > LIMIT)


if __name__ == "__main__":
    raise SystemExit(main())
