#!/usr/bin/env python3
"""Checks the licence of every crate in the binary and the Python module.

With --notices, it also prints their texts, to be shipped beside it.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ALLOWED = {
    "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "ISC", "MIT",
    "Unicode-3.0", "Zlib", "bzip2-1.0.6",
}
NOTICE = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def is_allowed(expression: str) -> bool:
    """Of an SPDX expression, in which AND binds tighter than OR."""
    while inner := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if is_allowed(inner[1]) else "refused"
        expression = expression.replace(inner[0], verdict)
    return any(
        all(name.strip() in ALLOWED for name in choice.split(" AND "))
        for choice in re.split(" OR |/", expression)
    )


def output(command: str) -> str:
    return subprocess.check_output(command.split(), text=True)


def linked_crates() -> list[dict[str, Any]]:
    tree = output("cargo tree --locked -p ebbtide-python -e normal --prefix none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc --print host-tuple")
    metadata = output(
        f"cargo metadata --locked --format-version 1 --filter-platform {host}"
    )
    return [
        crate for crate in json.loads(metadata)["packages"]
        if crate["source"]
        and (crate["name"], f"v{crate['version']}") in linked
    ]


def print_notices(crate: dict[str, Any]) -> None:
    print(f"==== {crate['name']} {crate['version']}: {crate['license']}\n")
    for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
        if path.is_file() and NOTICE.match(path.name):
            print(path.read_text(errors="replace"))


def main() -> int:
    crates = linked_crates()
    refused = [it for it in crates if not is_allowed(it["license"] or "")]
    for crate in refused:
        print(f"{crate['name']} is under {crate['license']}", file=sys.stderr)
    if "--notices" in sys.argv:
        for crate in crates:
            print_notices(crate)
    allowed = len(crates) - len(refused)
    print(f"{allowed} of {len(crates)} licences are allowed", file=sys.stderr)
    return 1 if refused or not crates else 0


if __name__ == "__main__":
    sys.exit(main())
