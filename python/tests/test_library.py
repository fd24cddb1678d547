import json
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy
import pandas
import pytest

import ebbtide

SWF = "".join(f"{n} {n * 10} 0 3600 4 -1 -1 4 -1 -1 1 1 1 1 1 1 -1 -1\n" for n in (1, 2))


def test_a_result_is_what_the_command_prints(binary):
    printed = subprocess.check_output([binary, "simulate", "mixed", "--horizon", "2h", "--json"])
    result = ebbtide.simulate("mixed", horizon=7200)
    assert result == json.loads(printed) == pickle.loads(pickle.dumps(result))
    assert list(result.to_frame().dilation) == [job.dilation for job in result.jobs]
    with pytest.raises(AttributeError, match="system_efficiency"):
        _ = result.efficiency


def test_a_dict_a_file_and_a_scenario_are_alike(twins):
    scenario = ebbtide.Scenario.load(twins)
    scenario.save("twins.toml")
    for source in twins, scenario, scenario.to_dict(), Path("twins.toml"):
        assert ebbtide.simulate(source, "none").node_hours_lost == 2
    assert ebbtide.simulate(scenario.replace({"storage.bandwidth": 2e9}), "none").end_s == 100
    preset = ebbtide.Scenario.load("mixed")
    assert ebbtide.simulate(preset, seed=2, horizon=900).jobs == ebbtide.simulate("mixed", seed=2, horizon=900).jobs
    log = ebbtide.simulate(twins, "fcfs", phases=True).to_frame("phase_log")
    assert list(log.ended_s) == pytest.approx([100, 110])


def test_reads_come_before_computing_and_share_the_storage(twins):
    twins["job"][0]["read"] = "5 GB"
    result = ebbtide.simulate(twins, "none", phases=True)
    assert [phase.ended_s for phase in result.phase_log] == pytest.approx([10, 10, 120, 120])
    assert (result.jobs[0].bytes_read, result.jobs[0].bytes) == (5e9, 15e9)


def test_charts_and_tables_keep_names_as_text(twins):
    twins["job"][0]["name"] = "<b>"
    result = ebbtide.simulate(twins)
    assert result.chart()._repr_svg_().startswith("<svg")
    assert "<b>-1" not in result._repr_html_() + result.charts["slowdown"].svg
    assert "<b>-1" in set(result.chart("slowdown").to_frame().job)
    result.save_report("report.html")
    assert "jobs lose 1.000 node-hours" in Path("report.html").read_text()


def test_logs_plans_advice_and_forecasts(twins):
    Path("log.swf").write_text(SWF + "3 oops\n")
    with pytest.warns(ebbtide.InputWarning, match="log.swf:3"):
        assert list(ebbtide.import_logs("swf", "log.swf").to_frame().run_time_s) == [3600, 3600]
    Path("log.swf").write_text(SWF)
    scenario = ebbtide.Scenario.from_logs("swf", ["log.swf"], bandwidth="1GB/s")
    assert len(ebbtide.simulate(scenario).jobs) == 2
    advice = ebbtide.advise(twins, lambda phase: phase.bytes_left)
    assert advice.verdict == "helps" and advice.policies[-1].policy == "own"
    assert set(advice.to_frame().name) == {"ordering", "protecting", "writing behind"}
    del twins["job"][0]["iterations"]
    assert len(ebbtide.plan(twins, output="plan.json").to_frame()) == 2
    assert ebbtide.simulate(twins, plan="plan.json", horizon="1h").policy == "periodic"
    starts = range(0, 300, 30)
    frame = pandas.DataFrame({"start_s": starts, "end_s": [it + 2 for it in starts], "bytes": 1e9})
    assert ebbtide.forecast(frame).jobs[0].period_s == pytest.approx(30)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"scenario": "mixd"}, 'did you mean "mixed"'),
        ({"scenario": "mixed", "policy": "srtp"}, 'did you mean "srpt"'),
        ({"scenario": "mixed", "horizn": "1h"}, "horizn"),
        ({"scenario": "mixed", "horizon": "soon"}, "soon"),
        ({"scenario": {"storage": {"bandwith": 1}}}, "^scenario.toml:2:1: .* `bandwidth`"),
        ({"scenario": {"seed": float("nan")}}, "`seed` cannot be nan"),
        ({"scenario": "--help"}, "no such file or preset"),
    ],
)
def test_a_mistake_is_an_exception_that_names_its_cause(arguments, cause):
    with pytest.raises(ebbtide.Error, match=cause):
        ebbtide.simulate(**arguments)


@pytest.mark.parametrize("item", ["1,", "1234567,", "{a=1},", "[],"])
def test_a_huge_file_is_refused_under_a_memory_cap(item, binary):
    Path("big.toml").write_text(f"job = [{item * (30_000_000 // len(item))}]")
    for command in [binary, "simulate", "big.toml"], [
        sys.executable, "-c", "import ebbtide; ebbtide.simulate('big.toml')"
    ]:
        capped = ["sh", "-c", 'ulimit -v 1500000; exec "$@"', "sh", *command]
        done = subprocess.run(capped, capture_output=True, text=True)
        assert done.returncode in (1, 2) and "big.toml: " in done.stderr, done.stderr


def test_a_long_run_lets_other_threads_run_shows_progress_and_stops_at_ctrl_c(monkeypatch):
    shown = threading.Event()

    class Terminal:
        def write(self, text):
            if "%" in text:
                shown.set()

        def flush(self):
            pass

    def interrupt():
        shown.wait()
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sys, "stderr", Terminal())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ebbtide.simulate("mixed", horizon="20000 d")
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("unit", ["h", "s", "ns"])
def test_numpys_times_keep_their_unit(unit):
    horizon = numpy.timedelta64(2, "h").astype(f"timedelta64[{unit}]")
    expected = ebbtide.simulate("mixed", horizon="2 h")
    assert ebbtide.simulate("mixed", horizon=horizon) == expected
    assert ebbtide.simulate("mixed", set={"horizon": horizon}) == expected
    jobs = {"storage": {"bandwidth": 1e9}, "job": [{"compute": 60, "volume": 1e9}]}
    assert ebbtide.simulate({"horizon": horizon, **jobs}) == ebbtide.simulate(
        {"horizon": 7200, **jobs}
    )
