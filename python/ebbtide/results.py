"""Results, with the commands' JSON keys as attributes."""

from __future__ import annotations

import html
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from ._commands import Error, StrPath

if TYPE_CHECKING:
    import pandas

_MOST_ROWS = 30


class Record(dict[str, Any]):
    """A dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"there is no {name!r}; the keys are {', '.join(self)}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Rows(list[Record]):
    """A list of records."""

    def to_frame(self) -> pandas.DataFrame:
        """Nested keys become columns such as `ci95.system_efficiency`."""
        import pandas

        return pandas.json_normalize([dict(row) for row in self])

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=_MOST_ROWS)


def _wrap(value: Any) -> Any:
    if isinstance(value, dict):
        return Record({key: _wrap(item) for key, item in value.items()})
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return Rows(map(_wrap, value))
    return value


class Chart:
    """It shows itself in a notebook."""

    def __init__(self, svg: str, csv: str) -> None:
        self.svg, self._csv = svg, csv

    def save(self, path: StrPath) -> None:
        """Writes it as SVG."""
        if Path(path).suffix.lower() != ".svg":
            raise Error(f"{path}: a chart is SVG; name the file so, or plot its to_frame()")
        Path(path).write_text(self.svg, encoding="utf-8")

    def to_frame(self) -> pandas.DataFrame:
        import pandas

        return pandas.read_csv(io.StringIO(self._csv))

    def _repr_svg_(self) -> str:
        return self.svg


class Page(NamedTuple):
    html: str
    charts: dict[str, Chart]

    @staticmethod
    def flags(folder: Path) -> list[str]:
        """Those with which a command writes its page there."""
        return [f"--html={folder / 'page.html'}", f"--svg={folder / 'charts'}"]

    @staticmethod
    def read(folder: Path) -> Page:
        page = (folder / "page.html").read_text("utf-8")
        files = (folder / "charts").glob("*.svg")
        in_order = sorted(files, key=lambda file: page.find(f'data-key="{file.stem}"'))
        charts = {
            file.stem: Chart(file.read_text("utf-8"), file.with_suffix(".csv").read_text("utf-8"))
            for file in in_order
        }
        return Page(page, charts)


class Result(Record):
    """What a command prints with `--json`, with its main table and its charts."""

    def __init__(
        self,
        values: Mapping[str, Any],
        table: str,
        page: Page | Callable[[], Page] | None = None,
    ) -> None:
        super().__init__(_wrap(dict(values)))
        self._table, self._page = table, page

    def to_frame(self, key: str | None = None) -> pandas.DataFrame:
        """The main table, or the list of records under `key`."""
        rows = self.get(key or self._table)
        if not isinstance(rows, Rows):
            tables = ", ".join(name for name, value in self.items() if isinstance(value, Rows))
            raise Error(f"there is no table {key!r}; the tables are {tables}")
        frame = rows.to_frame()
        # A swept key has one column, of numbers where its values are numbers.
        for column in [str(name) for name in frame if str(name).startswith("vary.")]:
            swept = column.removeprefix("vary.")
            numbers, texts = frame.pop(f"vary_numbers.{swept}"), frame.pop(column)
            frame.insert(0, swept, numbers if numbers.notna().all() else texts)
        return frame

    @property
    def charts(self) -> dict[str, Chart]:
        """By name, in the order of the report."""
        return self._drawn().charts

    def chart(self, name: str | None = None) -> Chart:
        """The one with this name, or the first."""
        charts = self.charts
        name = name or next(iter(charts), None)
        if name not in charts:
            raise Error(f"there is no such chart; this result has {', '.join(charts) or 'none'}")
        return charts[name]

    def save_report(self, path: StrPath) -> None:
        """Writes the page that `--html` does."""
        Path(path).write_text(self._drawn().html, encoding="utf-8")

    def _drawn(self) -> Page:
        if self._page is None:
            raise Error("this result has no charts; plot its to_frame()")
        if not isinstance(self._page, Page):
            self._page = self._page()
        return self._page

    def _figures(self) -> dict[str, Any]:
        return {key: it for key, it in self.items() if not isinstance(it, (dict, list))}

    def __repr__(self) -> str:
        parts = [f"{key}={value!r}" for key, value in self._figures().items()]
        parts += [f"{key}=<{len(it)} rows>" for key, it in self.items() if isinstance(it, Rows)]
        return f"Result({', '.join(parts)})"

    def _repr_html_(self) -> str:
        figures = "".join(
            f"<tr><th>{html.escape(key)}</th><td>{html.escape(str(value))}</td></tr>"
            for key, value in self._figures().items()
        )
        return f"<table>{figures}</table>{self.to_frame().to_html(max_rows=_MOST_ROWS)}"
