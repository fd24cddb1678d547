"""The `ebbtide` command."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from pathlib import Path

from . import _native


def _script() -> str:
    """The installed command, which jobs and daemons run again."""
    if Path(sys.argv[0]).name not in ("__main__.py", "-c"):
        return os.path.abspath(sys.argv[0])
    from importlib.metadata import files

    scripts = [file for file in files("ebbtide") or [] if file.name == "ebbtide"]
    return os.path.abspath(scripts[0].locate()) if scripts else "ebbtide"


def _undo_start() -> None:
    """Python changes signals and the locale as it starts, and a job would inherit both."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    given = [entry.partition(b"=")[2] for entry in entries if entry.startswith(b"LC_CTYPE=")]
    os.environb.pop(b"LC_CTYPE", None)
    os.environb.update((b"LC_CTYPE", value) for value in given)


def main() -> int:
    _undo_start()
    # What a policy prints is kept apart from the result, which does not pass through here.
    sys.stdout = sys.stderr
    try:
        return _native.main(_script(), sys.executable, sys.argv[1:])
    except Exception:
        traceback.print_exc()
        print("ebbtide: error: the run was stopped by this exception", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
