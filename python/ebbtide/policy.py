"""Policies that are written in Python."""

from __future__ import annotations

import copy
import math
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple, Union

from . import _native
from ._commands import Error, StrPath, listed


class Phase(NamedTuple):
    """A burst of I/O in progress, in seconds and bytes."""

    job: int
    """Its job's number. A daemon uses a number again once its job has left."""
    now_s: float
    requested_at_s: float
    bytes: float
    size_is_known: bool
    """If not, `bytes` is what the job has announced, a forecast or a guess."""
    bytes_moved: float
    bytes_left: float
    nodes: int
    processes: int
    bytes_per_s: float
    """What it moves when it has the storage to itself."""
    waited_s: float
    """For how long it has been held or capped."""
    time_alone_s: float
    time_left_s: float
    """What the rest of it takes alone."""
    dilation: float
    """The job's life so far, against the time that the same work takes alone."""
    period_s: float
    """The job's mean time for one iteration alone."""
    phases_done: int


Key = Union[float, tuple[int, float]]


class Policy:
    """Puts phases in order. Give it a function, or make a subclass with an `order` method.

    The phase with the lowest key goes first, and equal keys go in order of arrival.
    """

    interrupts = False
    """Whether a phase that has started can lose its turn to one with a lower key."""
    ages = False
    """Whether keys shift as phases wait. Otherwise a waiting phase is asked about only once."""
    name: str | None = None
    _function: Callable[[Phase], Key] | None = None

    def __init__(
        self,
        order: Callable[[Phase], Key] | None = None,
        *,
        interrupts: bool | None = None,
        ages: bool | None = None,
        name: str | None = None,
    ) -> None:
        if order is not None and not callable(order):
            raise TypeError(f"order must be a function of a phase, and {order!r} is not")
        self._function = order
        self.interrupts = self.interrupts if interrupts is None else interrupts
        self.ages = self.ages if ages is None else ages
        self.name = name or self.name

    def order(self, phase: Phase) -> Key:
        """Returns a number, or a pair of a class from 0 to 255 and a number."""
        if self._function is None:
            raise TypeError("give the Policy a function as `order`, or override that method")
        return self._function(phase)

    def began(self, phase: Phase) -> None:
        """Is called before the phase is first put in order."""

    def ended(self, phase: Phase) -> None:
        """Is called when the phase has moved its last byte."""

    def left(self, job: int) -> None:
        """Is called when a job has ended."""


PolicyLike = Union[StrPath, Policy, type[Policy], Callable[[Phase], Key]]


class Run:
    """One run's policy, as the native module calls it."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.order = (None if _overrides(policy, "order") else policy._function) or policy.order
        self.phase: Callable[[Any], Phase] = partial(tuple.__new__, Phase)

    def check(self, key: Any) -> tuple[int, float]:
        rank, number = key if isinstance(key, tuple) and len(key) == 2 else (0, key)
        with suppress(TypeError, ValueError):
            if rank in range(256) and not math.isnan(number):
                return int(rank), float(number)
        raise Error(
            f"the policy's order returned {key!r}; it must return a number, "
            "or a pair of a class from 0 to 255 and a number"
        )


def _overrides(policy: Policy, method: str) -> bool:
    return getattr(getattr(policy, method), "__func__", None) is not getattr(Policy, method)


class Maker:
    """Gives each run a copy of the policy, so that no run's state reaches another."""

    def __init__(self, policy: Policy, name: str) -> None:
        self.name, self._policy = name, policy
        self._first: list[Policy] = []
        listens = any(_overrides(policy, method) for method in ("began", "ended", "left"))
        self.traits = (bool(policy.interrupts), bool(policy.ages), listens)

    def begin_with_original(self) -> None:
        """Lets the caller look at the policy's state after the first run."""
        self._first = [self._policy]
        # One that cannot be copied is good for that run, and `make` fails for any other.
        with suppress(TypeError):
            self._policy = copy.deepcopy(self._policy)

    def make(self) -> Run:
        return Run(self._first.pop() if self._first else copy.deepcopy(self._policy))


def _of(given: object) -> Policy:
    if isinstance(given, type) and issubclass(given, Policy):
        return given()
    if isinstance(given, Policy):
        return given
    if callable(given):
        return Policy(given)
    raise TypeError(f"a policy is a name, a .py file, a function or a Policy, and not {given!r}")


def _load(file: Path) -> Policy:
    import runpy

    # As for a script, so that the policy can import what lies beside it.
    sys.path.append(str(file.resolve().parent))
    try:
        names = runpy.run_path(str(file), run_name="__policy__")
    except Exception as error:
        frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename == str(file)]
        line = f":{frames[-1].lineno}" if frames else ""
        raise Error(f"{file}{line}: {type(error).__name__}: {error}") from error
    instances = [it for it in names.values() if isinstance(it, Policy)]
    classes = [it for it in names.values() if isinstance(it, type) and issubclass(it, Policy)]
    unused = [
        it for it in classes
        if it.__module__ == "__policy__" and not any(isinstance(one, it) for one in instances)
    ]
    found: list[object] = [names["policy"]] if "policy" in names else [*instances, *unused]
    if not found and callable(names.get("order")):
        found = [Policy(names["order"], interrupts=names.get("interrupts"), ages=names.get("ages"))]
    if len(found) != 1:
        count = "no policy" if not found else "several policies"
        raise Error(f"{file}: it has {count}; write one as `policy = ebbtide.Policy(order=...)`")
    return _of(found[0])


def maker_of(given: object, taken: Iterable[str] = ()) -> Maker:
    """Its name is unlike those of the built-in policies, and those that are taken."""
    policy = _load(Path(given)) if isinstance(given, (str, Path)) else _of(given)
    usual = getattr(policy._function or type(policy), "__name__", "own").replace("<lambda>", "own")
    usual = Path(given).stem if isinstance(given, (str, Path)) else usual
    base = "".join(it if it.isprintable() and it != "," else " " for it in policy.name or usual)
    name, number = base, 1
    while name.lower().replace("_", "-") in _native.POLICIES or name in taken:
        number += 1
        name = f"{base}-{number}"
    return Maker(policy, name)


_command_names: list[str] = []


def maker_for_command(file: StrPath) -> Maker:
    """For each file that this process's command line names."""
    maker = maker_of(file, _command_names)
    _command_names.append(maker.name)
    return maker


def choose(policies: object) -> tuple[list[str], list[Maker]]:
    """Returns the names to give to a command, and the makers of those that are not built in."""
    names: list[str] = []
    makers = []
    if isinstance(policies, str):
        policies = policies.split(",")
    for given in [] if policies is None else listed(policies):
        if isinstance(given, str) and not given.lower().endswith(".py"):
            names.append(given)
        else:
            makers.append(maker_of(given, names))
            names.append(makers[-1].name)
    return names, makers
