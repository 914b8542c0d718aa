"""The section of a report that shows the timing check."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from glmfmri.report import charts
from glmfmri.report.page import Block, Plot, Section


def add_timing(sections: list[Section], checks: Mapping[str, Any]) -> None:
    """Add it first, and open if the timing is off. `checks` is the content of checks.json."""
    if checks.get("timing"):
        is_off = any((f["check"], f["level"]) == ("timing", "warning") for f in checks["findings"])
        sections.insert(0, Section("Timing", partial(_timing, checks["timing"]), is_off, True))


def _timing(timing: dict[str, Any]) -> Iterator[Block]:
    caption = (
        "How well the task fits when all onsets are shifted. If the timing is right, the curve "
        "peaks near 0 or is flat. The check shifted nothing in the analysis."
    )
    yield Plot("timing", caption, partial(charts.plot_timing, timing))
