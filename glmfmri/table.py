"""One table for the terminal, the page and the notebook, and the glossary of its columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from html import escape
from numbers import Integral, Real
from typing import Any, NamedTuple

import pandas as pd

NONE = "–"
"""What stands in a cell that has no value."""
BLANK = ""
"""A value that leaves its cell empty, as where a row continues the one above."""


@dataclass(frozen=True)
class Link:
    """A cell that leads to a file or to a place on a page. Elsewhere it is just its text."""

    text: str
    address: str
    """Relative to the page, and already quoted."""

    def __str__(self) -> str:
        return self.text


def signed(number: float, digits: int = 0) -> str:
    """A number with this many decimals, with a true minus sign, and never as −0."""
    return f"{round(number, digits) + 0.0:,.{digits}f}".replace("-", "−")


def number(value: Any, digits: int = 0) -> str:
    """As `signed`, with a dash for a missing value."""
    return NONE if pd.isna(value) else signed(float(value), digits)


def p_value(value: Any) -> str:
    """A p-value to two significant digits, or to one if it is below 0.0001."""
    if pd.isna(value):
        return NONE
    if value < 1e-300:
        return "< 1e−300"
    return f"{value:#.2g}" if value >= 1e-4 else f"{value:.0e}".replace("-0", "-").replace("-", "−")


def plain(value: Any) -> Any:
    """A whole or large number in full, another to three significant digits, and text as it is."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value if isinstance(value, Link) else str(value)
    if isinstance(value, Integral) or abs(float(value)) >= 100:
        return number(value)
    return f"{value:#.3g}".rstrip(".").replace("-", "−")


def capital(words: str) -> str:
    """The words with a capital first letter. The rest, which may be an acronym, is kept."""
    return words[:1].upper() + words[1:]


class Column(NamedTuple):
    """How a column is shown: its title, and the function that gives the text of a value."""

    title: str
    text: Callable[[Any], Any] = plain


def decimals(title: str, digits: int) -> Column:
    """A column of numbers that all have this many decimals."""
    return Column(title, partial(number, digits=digits))


GLOSSARY = {
    "hemisphere": Column("Side", lambda side: side[0].upper()),
    "vertex": Column("Vertex", lambda vertex: f"{vertex:.0f}"),
    "voxels": decimals("Voxels", 0),
    "subjects": decimals("Subjects", 0),
    **{f"{axis}_mm": decimals(f"{axis} (mm)", 0) for axis in "xyz"},
    **{axis: decimals(f"Voxel {axis}", 0) for axis in "ijk"},
    **{statistic: decimals(statistic, 2) for statistic in "tFz"},
    "auc": decimals("AUC", 3),
    "interval": Column("95% interval", lambda limits: " to ".join(map(plain, limits))),
    "cohens_d": decimals("Cohen's d", 2),
    "partial_r": decimals("Partial r", 2),
    "dof": Column("df", lambda dof: number(dof, 1).removesuffix(".0")),
    "numerator_dof": Column("Numerator df", lambda dof: number(dof, 1).removesuffix(".0")),
    "partial_eta_squared": decimals("Partial η²", 2),
    "p": Column("p", p_value),
    "p_uncorrected": Column("p, uncorrected", p_value),
    "p_corrected": Column("Corrected p", p_value),
    "p_fwe": Column("Family-wise p", p_value),
    "p_fdr": Column("FDR p", p_value),
    "q": Column("FDR q", p_value),
}
"""By the name that a column has in frames and files. One that is not here, such as
`balanced_accuracy`, is titled "Balanced accuracy", and its values are shown by `plain`."""


@dataclass(frozen=True, eq=False)
class Table:
    """A frame as a reader sees it. Every column is shown, and the index is not."""

    frame: pd.DataFrame
    caption: str = ""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """How to show the columns that the glossary lacks, or that mean something else here."""
    most: int | None = None
    """Only this many rows are shown, and the caption says so. Put the best rows first."""
    places: Sequence[Sequence[float] | None] = ()
    """For each row, the place in mm to which it moves the viewer on a page."""
    flagged: Sequence[bool] = ()
    """For each row, whether a page marks it."""
    is_sortable: bool = False

    @property
    def header(self) -> list[str]:
        return [self._column(name).title for name in self.frame]

    @cached_property
    def rows(self) -> list[list[Any]]:
        """The text, or the `Link`, in each cell that is shown."""
        columns = [
            [self._text(name, value) for value in values]
            for name, values in self.frame.iloc[: self.most].items()
        ]
        return [list(row) for row in zip(*columns, strict=True)]

    @property
    def legend(self) -> str:
        """The caption, and how many rows are left out."""
        if len(self.rows) == len(self.frame):
            return self.caption
        return f"{self.caption} The first {len(self.rows)} of {len(self.frame):,} rows.".strip()

    def lines(self) -> list[str]:
        """For a terminal: aligned columns, with hyphens for minus signs, and then the legend."""
        rows = [[str(cell).replace("−", "-") for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return [f"  {line}" for line in (*lines, self.legend) if line]

    def html(self) -> str:
        """For a notebook. A page renders `header` and `rows` itself, with its own tools."""
        cells = pd.DataFrame(self.rows, columns=self.header).map(str)
        return f"{cells.to_html(index=False, border=0)}<div>{escape(self.legend)}</div>"

    def _text(self, name: Any, value: Any) -> Any:
        if pd.isna(value):
            return NONE
        return BLANK if value == BLANK else self._column(name).text(value)

    def _column(self, name: Any) -> Column:
        words = str(name).replace("_", " ")
        return self.columns.get(name) or GLOSSARY.get(name) or Column(capital(words))
