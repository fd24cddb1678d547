"""One function for each command. Further keywords are the command's flags, with `_` for `-`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ._commands import Error, StrPath, flags, listed, run, scratch, text_of
from .policy import Maker, PolicyLike, choose
from .results import Page, Result
from .scenario import Scenario, ScenarioLike, place

if TYPE_CHECKING:
    import pandas


def _ask(
    words: Sequence[str],
    sources: Sequence[object],
    makers: Sequence[Maker] = (),
    progress: bool = True,
) -> tuple[dict[str, Any], Page]:
    with scratch() as folder:
        files = [place(source, folder) for source in sources]
        arguments = [*words, "--json", *Page.flags(folder), "--", *files]
        return json.loads(run(arguments, makers, progress=progress)), Page.read(folder)


def _draw_again(words: Sequence[str], first: dict[str, Any], makers: Sequence[Maker]) -> Page:
    again, page = _ask(words, [Scenario(first["inputs"]["scenario"])], makers)
    if again["jobs"] != first["jobs"]:
        raise Error("charts need a second run, and in that the policy has decided otherwise")
    return page


def simulate(
    scenario: ScenarioLike,
    policy: PolicyLike | None = None,
    *,
    horizon: str | float | None = None,
    seed: int | None = None,
    phases: bool = False,
    progress: bool = True,
    **options: object,
) -> Result:
    """Runs a scenario under one policy. With `phases`, the result's `phase_log` lists every phase.

    A Policy object is itself used for this run, so its state can be looked at afterwards.
    """
    names, makers = choose(policy)
    for maker in makers:
        maker.begin_with_original()
    words = ["simulate", *flags({"policy": names, "plan": options.pop("plan", None)})]
    with scratch() as folder:
        log = text_of("", options.pop("events", phases and folder / "phases.csv" or ""))
        given = flags({"horizon": horizon, "seed": seed, "events": log or None, **options})
        arguments = [*words, *given, "--json", "--", place(scenario, folder)]
        values = json.loads(run(arguments, makers, threads=1, progress=progress))
        if phases:
            import pandas

            table = pandas.read_csv(log, dtype={"job": str}, keep_default_na=False)
            values["phase_log"] = table.to_dict("records")
    # Charts take several more runs, so they are drawn only when they are asked for.
    return Result(values, "jobs", partial(_draw_again, words, values, makers))


def plan(scenario: ScenarioLike, *, progress: bool = True, **options: object) -> Result:
    """Makes a periodic plan. `output=PATH` saves it, for `simulate(..., plan=PATH)`."""
    values, page = _ask(["plan", *flags(options)], [scenario], progress=progress)
    return Result(values, "jobs", page)


def advise(
    source: ScenarioLike | Iterable[StrPath] | None = None,
    policy: PolicyLike | Iterable[PolicyLike] | None = None,
    *,
    bandwidth: str | float | None = None,
    progress: bool = True,
    **options: object,
) -> Result:
    """Says what scheduling would save, from logs, a scenario, a history file or the daemon."""
    names, makers = choose(policy)
    words = ["advise", *flags({"policy": names, "bandwidth": bandwidth, **options})]
    sources = [] if source is None else listed(source)
    if source is not None and not sources:
        raise Error("no file is given; leave the source out to read the daemon's history")
    values, page = _ask(words, sources, makers, progress)
    return Result(values, "options", page)


def forecast(source: StrPath | pandas.DataFrame, **options: object) -> Result:
    """Finds the rhythm in phases (start_s, end_s, bytes) or a series (time_s, bytes_per_s)."""
    with scratch() as folder:
        file: object = source
        if hasattr(source, "to_csv"):
            file = folder / "frame.csv"
            source.to_csv(file, index=False)
        printed = run(["forecast", "--json", *flags(options), "--", text_of("", file)])
    return Result(json.loads(printed), "jobs")


def import_logs(kind: str, paths: StrPath | Iterable[StrPath], **options: object) -> Result:
    """Lists the jobs in logs of the kind darshan, swf, sacct or job-stats, and what was skipped."""
    files = [text_of("", path) for path in listed(paths)]
    printed = run(["import", "--json", *flags(options), "--", kind, *files])
    return Result(json.loads(printed), "jobs")


def history(file: StrPath | None = None, **options: object) -> Result:
    """Lists the finished jobs in a history file, or in the daemon's."""
    values = json.loads(run(["history", "--json", *flags({"file": file, **options})]))
    return Result(values, next(key for key, it in values.items() if isinstance(it, list)))


def savings(policy: PolicyLike | None = None, **options: object) -> Result:
    """Estimates what coordination has saved the daemon's jobs, or would have."""
    names, makers = choose(policy)
    printed = run(["savings", "--json", *flags({"policy": names, **options})], makers)
    return Result(json.loads(printed), "jobs")
