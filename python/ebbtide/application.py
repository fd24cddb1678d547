"""For programs that do I/O. Outside `ebbtide run`, none of this does anything."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import _native
from ._commands import StrPath

_thread = threading.local()


def _is_in_job() -> bool:
    return "EBBTIDE_JOB" in os.environ


@contextmanager
def phase(
    bytes: float = 0,
    directory: StrPath | None = None,
    *,
    reads: bool = False,
    interruptible: bool = True,
) -> Iterator[None]:
    """Announces that this thread is about to move so many bytes, and waits for its turn.

    They go to the file system of `directory`, or else of the working directory. A phase inside
    another is part of that one.
    """
    if not 0 <= bytes <= 2**60:
        raise ValueError(f"a phase cannot have {bytes!r} bytes")
    if not _is_in_job() or getattr(_thread, "is_in_phase", False):
        yield
        return
    place = None
    if directory is not None:
        # It may be a file, or a directory that the block has yet to make.
        path = Path(directory).absolute()
        place = os.fsencode(next(it for it in (path, *path.parents) if it.is_dir()))
    _native.begin(int(bytes), place, reads, not interruptible)
    _thread.is_in_phase = True
    try:
        yield
    finally:
        _thread.is_in_phase = False
        _native.end()


def drain() -> None:
    """Waits until all that the job has written behind is on the shared storage.

    Raises OSError if some of it cannot land.
    """
    if _is_in_job():
        _native.drain()


@contextmanager
def drained() -> Iterator[None]:
    """Calls `drain` at the end of the block, unless that raises. Close your files inside it."""
    yield
    drain()
