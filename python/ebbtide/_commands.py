"""Runs one of the `ebbtide` commands in this process."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from . import _native

if TYPE_CHECKING:
    from .policy import Maker

StrPath = Union[str, "os.PathLike[str]"]

# The unit of a bare number, by how the name of its option or key ends.
_UNITS = {
    "s": ("horizon", "warmup", "max_wait", "period", "since", "until", "compute", "start"),
    "B/s": ("bandwidth", "io_per_node"),
    "B": ("volume", "read", "capacity", "_size"),
}
_QUIET_FOR_S = 1.0


class Error(ValueError):
    """Ebbtide has refused its input. The message names the place and the cause."""


class InputWarning(UserWarning):
    """Some of the input was skipped or doubted."""


def without_numpy(value: Any) -> object:
    """An array as a list, and its elements as Python's own values."""
    if getattr(getattr(value, "dtype", None), "kind", None) == "m":
        # Nanoseconds would come out as bare numbers, which count as seconds.
        value = value.astype("timedelta64[us]")
    return value.tolist() if hasattr(value, "tolist") else value


def with_unit(key: str, value: object) -> object:
    """Bare numbers are in seconds and bytes, as results are."""
    value = without_numpy(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} s"
    if isinstance(value, Real) and not isinstance(value, bool):
        for unit, endings in _UNITS.items():
            if key.endswith(endings):
                return f"{value} {unit}"
    return value


def text_of(key: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(with_unit(key, value))


def listed(value: object) -> list[object]:
    is_one = isinstance(value, (str, bytes, Mapping)) or not isinstance(value, Iterable)
    return list(value) if isinstance(value, Iterable) and not is_one else [value]


def flags(options: Mapping[str, object]) -> list[str]:
    """`max_wait="1 min"` is `--max-wait`, and `set={"a.b": 1}` is `--set a.b=1`."""
    words = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        given = without_numpy(given)
        if given is True:
            words.append(flag)
        elif isinstance(given, Mapping):
            for key, values in given.items():
                words.append(f"{flag}={key}={','.join(text_of(key, it) for it in listed(values))}")
        elif given is not None and given is not False:
            words += [f"{flag}={text_of(name, value)}" for value in listed(given)]
    return words


@contextmanager
def scratch() -> Iterator[Path]:
    """For a command's files. Errors leave its name out."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="ebbtide-") as name:
        try:
            yield Path(name)
        except Error as error:
            raise Error(str(error).replace(name + os.sep, "")) from None


class Progress:
    """One line on standard error, once a run has taken a while."""

    def __init__(self, is_wanted: bool) -> None:
        self._due_at = time.monotonic() + _QUIET_FOR_S if is_wanted else float("inf")
        self._line = ""

    def show(self, state: tuple[str, float | None] | None) -> None:
        if state is not None and time.monotonic() >= self._due_at:
            caption, share = state
            self._write(f"{caption}..." if share is None else f"{caption} {min(share, 1):.0%}")

    def clear(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        if line != self._line:
            print(f"\r{line.ljust(len(self._line))}", end="" if line else "\r", file=sys.stderr)
            sys.stderr.flush()
            self._line = line


def run(
    arguments: Sequence[str],
    makers: Sequence[Maker] = (),
    *,
    threads: int = 0,
    progress: bool = True,
) -> str:
    """Returns what the command prints."""
    shown = Progress(progress)
    try:
        printed, said, error = _native.call(list(arguments), list(makers), threads, shown.show)
    finally:
        shown.clear()
    for line in said:
        warnings.warn(line.removeprefix("warning: "), InputWarning, stacklevel=4)
    if error is not None:
        raise Error(error.removeprefix("error: ").strip())
    return printed
