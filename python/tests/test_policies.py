import json
import subprocess
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import ebbtide
import ebbtide.gym

FCFS = ebbtide.Policy(order=lambda phase: phase.requested_at_s, interrupts=False)


class FairShare(ebbtide.Policy):
    interrupts = True

    def __init__(self):
        self.moved = Counter()

    def order(self, phase):
        return self.moved[phase.job]

    def ended(self, phase):
        self.moved[phase.job] += phase.bytes_moved


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("fcfs", FCFS),
        ("sjf", lambda phase: phase.time_alone_s),
        ("srpt", ebbtide.Policy(lambda phase: (3, phase.time_left_s), interrupts=True)),
    ],
)
def test_a_function_gives_what_the_built_in_policy_does(name, own):
    ours, theirs = (ebbtide.simulate("mixed", it, horizon="12h") for it in (own, name))
    assert ours.jobs == theirs.jobs and ours.total_wait_s > 0


def test_each_field_of_a_phase_is_what_its_name_says(twins):
    twins["job"][0].update(processes=7, bandwidth=8e8, count=1, iterations=2)
    seen = []
    ebbtide.simulate(twins, lambda phase: seen.append(phase) or 0)
    assert seen[-1]._asdict() == pytest.approx({
        "job": 0, "now_s": 192.5, "requested_at_s": 192.5, "bytes": 10e9, "size_is_known": True,
        "bytes_moved": 0, "bytes_left": 10e9, "nodes": 360, "processes": 7, "bytes_per_s": 8e8,
        "waited_s": 0, "time_alone_s": 12.5, "time_left_s": 12.5, "dilation": 1,
        "period_s": 102.5, "phases_done": 1,
    })


def test_state_can_be_read_after_a_run_and_never_passes_between_runs(twins):
    policy = FairShare()
    ebbtide.simulate(twins, policy)
    assert policy.moved == {0: 10e9, 1: 10e9}
    runs = ebbtide.compare("mixed", [FairShare()], seeds=2, horizon="2h").runs
    alone = ebbtide.simulate("mixed", FairShare, seed=2, horizon="2h")
    assert (runs[1].policy, runs[1].system_efficiency) == ("FairShare", alone.system_efficiency)


def test_a_policys_own_exception_comes_through(twins):
    with pytest.raises(ZeroDivisionError):
        ebbtide.compare(twins, ["auto", lambda phase: 1 / 0])
    for key in None, "first", float("nan"), (300, 1):
        with pytest.raises(ebbtide.Error, match="must return a number"):
            ebbtide.simulate(twins, lambda phase, key=key: key)


@pytest.mark.parametrize(
    "text",
    [
        "import ebbtide\nmine = ebbtide.Policy(order=lambda phase: phase.requested_at_s)",
        "def order(phase):\n    return phase.requested_at_s",
        "from ebbtide import Policy\nclass Mine(Policy):\n"
        "    def order(self, phase):\n        return phase.requested_at_s",
    ],
)
def test_the_commands_take_a_file(text, binary):
    Path("mine.py").write_text("\ufeff" + text.replace("\n", "\r\n"))
    for program in binary, "ebbtide":
        command = f"{program} compare mixed --horizon 1h --seeds 2 --policy fcfs,mine.py --json"
        theirs, ours = json.loads(subprocess.check_output(command.split()))["results"]
        assert ours == {**theirs, "policy": "mine"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1", "it has no policy"),
        ("\nx = y", "mine.py:2: NameError"),
        ("def order(phase): return phase.size", "AttributeError"),
    ],
)
def test_a_command_names_the_fault_in_a_file(text, cause):
    Path("mine.py").write_text(text)
    command = "ebbtide simulate mixed --policy mine.py".split()
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_files_of_one_name_stay_apart_and_what_they_print_is_no_part_of_the_result(binary):
    Path("copy.py").write_text("raise SystemExit(9)")
    for folder in "a", "b":
        Path(folder).mkdir()
        Path(folder, "p.py").write_text("print('hello')\ndef order(phase): return 0")
    command = f"{binary} compare pair --policy a/p.py,b/p.py --json".split()
    assert [it["policy"] for it in json.loads(subprocess.check_output(command))["results"]] == ["p", "p-2"]


def test_no_chart_is_drawn_of_another_run():
    sign = [1]
    result = ebbtide.simulate("mixed", lambda phase: sign[0] * phase.bytes_left, horizon="2h")
    sign[0] = -1
    with pytest.raises(ebbtide.Error, match="second run"):
        result.chart()


def test_a_sweep_is_the_same_on_any_executor_and_in_a_slurm_array(monkeypatch):
    sweep = {"vary": {"storage.bandwidth": "10GB/s..40GB/s:4"}, "seeds": 3, "horizon": "1h"}
    policies = ["auto", FCFS, FairShare]
    whole = ebbtide.compare("mixed", policies, **sweep)
    assert sorted(set(whole.to_frame()["storage.bandwidth"])) == [1e10, 2e10, 3e10, 4e10]
    assert {"auto", "auto, 95% confidence"} < set(whole.chart().to_frame().series)
    for pool in ThreadPoolExecutor(2), ProcessPoolExecutor(2):
        with pool:
            assert ebbtide.compare("mixed", policies[:2], executor=pool, shards=5, **sweep).runs == [
                run for run in whole.runs if run.policy != "FairShare"
            ]
    for task in range(3):
        for name, value in {"ID": task, "MIN": 0, "MAX": 2, "COUNT": 3}.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
        ebbtide.compare_shard("mixed", policies, **sweep).save(f"part-{task}.json")
    assert ebbtide.merge(Path().glob("part-*")) == whole


def test_the_environment_passes_the_checker_and_its_rewards_add_up():
    env = gymnasium.make("ebbtide/Ordering-v0", interrupts=False)
    check_env(env.unwrapped)
    env.reset(seed=4)
    total, is_over = 0, False
    while not is_over:
        _, reward, terminated, truncated, info = env.step([0.0])
        total, is_over = total + reward, terminated or truncated
    fcfs = ebbtide.simulate("mixed", "fcfs", seed=4, horizon="1h")
    assert -total == pytest.approx(info["node_hours_lost"]) == fcfs.node_hours_lost
