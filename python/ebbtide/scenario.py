"""Scenarios from presets, files, dicts and logs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from . import _native
from ._commands import Error, StrPath, flags, listed, run, scratch, text_of, with_unit, without_numpy

_DEEPEST = 16


def _plain(key: str, value: object, depth: int) -> object:
    if depth > _DEEPEST:
        raise Error(f"a scenario may be nested {_DEEPEST} deep at most")
    if isinstance(value, Mapping):
        pairs = ((str(name), it) for name, it in value.items() if it is not None)
        return {name: _plain(name, it, depth + 1) for name, it in pairs}
    if hasattr(value, "tolist"):
        return _plain(key, without_numpy(value), depth + 1)
    if isinstance(value, (list, tuple)):
        return [_plain(key, item, depth + 1) for item in value]
    value = with_unit(key, value)
    if isinstance(value, (str, int)) or (isinstance(value, float) and value - value == 0):
        return value
    raise Error(f"the scenario's `{key}` cannot be {value!r}")


@dataclass(frozen=True)
class Scenario:
    """Storage and the jobs that use it, as the text of a scenario file."""

    text: str

    @classmethod
    def load(cls, source: ScenarioLike, **options: object) -> Scenario:
        """From a preset, a file or a dict."""
        with scratch() as folder:
            return cls(run(["scenario", "--keep-generator", *flags(options), "--", place(source, folder)]))

    @classmethod
    def from_dict(cls, keys: Mapping[str, Any]) -> Scenario:
        """It has the keys of a scenario file, and is checked when it is used."""
        try:
            return cls(_native.toml_of(json.dumps(_plain("", keys, 0))))
        except ValueError as error:
            raise Error(str(error)) from None

    @classmethod
    def from_logs(
        cls, kind: str, paths: StrPath | Iterable[StrPath], **options: object
    ) -> Scenario:
        """`kind` is darshan, swf, sacct or job-stats. The options are those of `ebbtide import`."""
        files = [text_of("", path) for path in listed(paths)]
        return cls(run(["import", "--output=-", *flags(options), "--", kind, *files]))

    def to_dict(self) -> dict[str, Any]:
        keys: dict[str, Any] = json.loads(_native.json_of("scenario", self.text.encode()))
        return keys

    def replace(self, changes: Mapping[str, object]) -> Scenario:
        """With other values for keys such as `storage.bandwidth`."""
        return self.load(self, set=changes)

    def save(self, path: StrPath) -> None:
        Path(path).write_text(self.text, encoding="utf-8")


ScenarioLike = Union[StrPath, Scenario, Mapping[str, Any]]


def place(scenario: object, folder: Path) -> str:
    """What a command takes for this scenario, once that has been written to `folder` if need be."""
    if isinstance(scenario, Mapping):
        scenario = Scenario.from_dict(scenario)
    if isinstance(scenario, Scenario):
        scenario.save(folder / "scenario.toml")
        return str(folder / "scenario.toml")
    if isinstance(scenario, (str, os.PathLike)):
        return os.fsdecode(scenario)
    raise TypeError(f"a scenario is a preset's name, a path, a dict or a Scenario, not {scenario!r}")
