"""Policies side by side, over seeds and parameters, on one machine or on many."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._commands import Error, Progress, StrPath, flags, listed, run, scratch, text_of
from .policy import Maker, PolicyLike, choose
from .results import Page, Result
from .scenario import ScenarioLike, place

if TYPE_CHECKING:
    from concurrent.futures import Executor


@dataclass(frozen=True)
class Part:
    """One shard's results, as `ebbtide compare --shard` prints them."""

    text: str

    def save(self, path: StrPath) -> None:
        Path(path).write_text(self.text, encoding="utf-8")


@dataclass(frozen=True)
class _Sweep:
    """All that a worker needs, which may not see the caller's files."""

    scenario: object
    words: list[str]
    makers: list[Maker]

    @classmethod
    def of(cls, scenario: object, policies: object, options: Mapping[str, object]) -> _Sweep:
        if {"html", "svg", "csv"} & set(options):
            raise Error("a sweep writes no file; use its save_report(), charts or to_frame()")
        names, makers = choose(policies)
        return cls(scenario, flags({"policy": names, **options}), makers)

    def run(self, shard: str, threads: int, progress: bool) -> Part:
        # Threads would only wait for each other to run Python.
        threads = 1 if self.makers else threads
        with scratch() as folder:
            file = folder / "scenario.toml"
            if isinstance(self.scenario, bytes):
                file.write_bytes(self.scenario)
            source = place(file if file.exists() else self.scenario, folder)
            arguments = ["compare", *self.words, f"--shard={shard}", "--", source]
            return Part(run(arguments, self.makers, threads=threads, progress=progress))


def _work(pickled: bytes, shard: str) -> Part:
    import pickle

    sweep: _Sweep = pickle.loads(pickled)
    return sweep.run(shard, threads=1, progress=False)


def _spread(sweep: _Sweep, executor: Executor, shards: int, progress: bool) -> list[Part]:
    import cloudpickle

    if shards < 1:
        raise Error("there must be at least one shard")
    if isinstance(sweep.scenario, (str, os.PathLike)) and os.path.isfile(sweep.scenario):
        sweep = _Sweep(Path(sweep.scenario).read_bytes(), sweep.words, sweep.makers)
    # Plain pickling refuses lambdas, and whatever a notebook has defined.
    pickled, parts, shown = cloudpickle.dumps(sweep), [], Progress(progress)
    futures = [executor.submit(_work, pickled, f"{it + 1}/{shards}") for it in range(shards)]
    try:
        for future in futures:
            parts.append(future.result())
            shown.show(("simulating", len(parts) / shards))
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    finally:
        shown.clear()
    return parts


def compare(
    scenario: ScenarioLike,
    policies: PolicyLike | Iterable[PolicyLike] | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    executor: Executor | None = None,
    shards: int = 32,
    progress: bool = True,
    **options: object,
) -> Result:
    """Runs each policy on the same seeds, with each combination of the values in `vary`.

    Those are a list or a range such as "10GB/s..100GB/s:10" for each key. An executor gets the work
    in `shards` tasks, and gives the same result.
    """
    policies = options.pop("policy", policies)  # type: ignore[assignment]
    sweep = _Sweep.of(scenario, policies, {"vary": vary, "seeds": seeds, **options})
    if executor is None:
        return merge(sweep.run("1/1", threads=0, progress=progress))
    return merge(_spread(sweep, executor, shards, progress))


def compare_shard(
    scenario: ScenarioLike,
    policies: PolicyLike | Iterable[PolicyLike] | None = None,
    *,
    shard: str = "slurm",
    progress: bool = True,
    **options: object,
) -> Part:
    """Runs part "K/N" of `compare`, or by default this task's part of a Slurm job array."""
    return _Sweep.of(scenario, policies, options).run(shard, threads=0, progress=progress)


def merge(parts: Part | StrPath | Iterable[Part | StrPath]) -> Result:
    """Joins all the shards of a comparison, or the files that they were saved in."""
    with scratch() as folder:
        files = []
        for number, part in enumerate(listed(parts), 1):
            if isinstance(part, Part):
                part.save(folder / f"part-{number}")
                part = folder / f"part-{number}"
            files.append(text_of("", part))
        printed = run(["merge", "--json", *Page.flags(folder), "--", *files])
        return Result(json.loads(printed), "results", Page.read(folder))
