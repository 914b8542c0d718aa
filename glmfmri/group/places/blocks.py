"""The figures of subjects' values in regions."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from glmfmri.report.page import Block, Plot
from glmfmri.report.regions import (
    MOST_PANELS,
    MOST_REGIONS,
    plot_regions,
    plot_time_courses,
)


def value_blocks(values: pd.DataFrame, unit: str, point: str, about: str = "") -> Iterator[Block]:
    """`point` says what each participant_id is. An F contrast's rows are drawn as a curve.

    `about` starts each caption.
    """
    has_rows = values.groupby("contrast")["row"].transform("max") > 1
    if len(plain := values[~has_rows]):
        caption = f"{about} Each {point}'s value, and the mean with its 95% interval.".strip()
        caption += omitted(plain, MOST_REGIONS)
        yield Plot("points", caption, partial(plot_regions, plain, unit))
    if len(curves := values[has_rows]):
        caption = (
            f"{about} The rows of F contrasts, such as FIR bins. "
            f"Bands are ±1 standard error over {point}s."
        ).strip()
        caption += omitted(curves, MOST_PANELS)
        yield Plot("rows", caption, partial(plot_time_courses, curves, unit))


def omitted(table: pd.DataFrame, most: int) -> str:
    """For a caption, the sentence that only the `most` largest regions are drawn, if so."""
    total = table["region"].nunique()
    text = f" Of {total} regions, the {most} with the largest means are shown, as an illustration."
    return text if total > most else ""
