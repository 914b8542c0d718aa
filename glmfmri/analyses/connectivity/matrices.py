"""The parts of a page that show pairs of regions, for a subject or a group."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from glmfmri.analyses.connectivity.series import as_matrix
from glmfmri.errors import counted
from glmfmri.report import words
from glmfmri.report.matrices import plot_matrix
from glmfmri.report.page import Block, Note, Plot, Table

_MOST_PAIRS = 15
_EFFECTS = {"ppi": "Slope on the seed", "series": "Fisher z"}


def outcome(pairs: pd.DataFrame, alpha: float) -> str:
    passing, tested = int((pairs["p_fwe"] <= alpha).sum()), int(pairs["p"].count())
    return f"{passing or 'None'} of {counted(tested, 'pair')} at family-wise p ≤ {alpha:g}."


def pair_blocks(pairs: pd.DataFrame, method: str, alpha: float) -> Iterator[Block]:
    """`pairs` has region, other and effect; and p, p_fwe and p_fdr, if they were tested."""
    is_tested, marked = "p" in pairs and pairs["p"].notna().any(), None
    square = partial(as_matrix, pairs, is_directed=method == "ppi")
    caption = "Each row is a seed, and each column the mean of its map in a region. "
    caption = caption if method == "ppi" else ""
    if is_tested:
        yield Note(outcome(pairs, alpha), "lead")
        marked = square(pairs["p_fwe"]) <= alpha
        caption += f"A dot marks family-wise p ≤ {alpha:g}."
    draw = partial(plot_matrix, square(pairs["effect"]), marked, _EFFECTS[method])
    yield Plot("matrix", caption.strip(), draw)
    if is_tested:
        best = pairs.dropna(subset="p").nsmallest(_MOST_PAIRS, "p")
        rows = [
            [row["region"], row["other"], words.number(row["effect"], 3)]
            + [words.p_value(row[key]) for key in ("p", "p_fwe", "p_fdr")]
            for row in best.to_dict("records")
        ]
        header = ["Region", "With", "Effect", "p, uncorrected", "Family-wise p", "FDR p"]
        yield Table(header, rows, "The pairs with the smallest p.")
