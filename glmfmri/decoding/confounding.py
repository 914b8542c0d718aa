"""How labels are spread over runs: whether centring is safe, and which runs can be scored."""

import numpy as np
import pandas as pd

from glmfmri.decoding.folds import Folds, splits_a_run
from glmfmri.decoding.labels import Labelled
from glmfmri.errors import listing
from glmfmri.models.losses import one_hot
from glmfmri.notices import Notice

_MOST_BETWEEN_RUNS = 0.1
"""The share of the labels' variance between runs above which centring would erase signal."""
_ONE_CLASS_EACH = Notice(
    "one_class_in_every_run",
    "Each run tests only one class, so differences between runs could alone give a perfect score, "
    "and chance is 1. Test at least two classes in a run.",
    "warning",
)


def should_centre(labelled: Labelled, strata: np.ndarray) -> bool:
    """Whether to centre the runs: as the options ask, or else unless that would erase signal.

    What counts is the share of the labels' variance that centring removes, on the side that loses
    most. Pooled with the training patterns, a few test patterns would not count.
    """
    if labelled.options.centre is not None:
        return labelled.options.centre
    labels = labelled.labels
    coded = pd.DataFrame(labels if labels.dtype.kind == "f" else one_hot(labels).T)
    coded = coded - coded.mean()
    removed = np.square(coded.groupby(strata).transform("mean").to_numpy()).sum(axis=1)
    total = np.square(coded.to_numpy()).sum(axis=1).mean()
    between = min(max(float(removed[side].mean() / total) for side in labelled.sides), 1.0)
    if between > _MOST_BETWEEN_RUNS:
        what = "class proportions differ" if labelled.classes else "the target's mean differs"
        text = (
            f"Runs were not centred, because {what} between them ({between:.0%} of the labels' "
            "variance), and centring would remove signal."
        )
        labelled.notices.append(Notice("runs_not_centred", text))
    return between <= _MOST_BETWEEN_RUNS


def one_class_notices(labels: np.ndarray, run_names: np.ndarray) -> list[str]:
    """For tested patterns. `run_names` has an entry for each."""
    is_alone = pd.Series(labels).groupby(run_names, sort=False).nunique() == 1
    if is_alone.all():
        return [_ONE_CLASS_EACH]
    alone = listing(is_alone.index[is_alone])
    text = f"The balanced accuracy leaves out runs that test only one class: run {alone}."
    return [Notice("one_class_runs", text)] if is_alone.any() else []


def one_label_notices(labels: np.ndarray, strata: np.ndarray, run_names: np.ndarray) -> list[str]:
    """For centred patterns. `run_names` has an entry for each."""
    is_alone = pd.Series(labels).groupby(strata).transform("nunique").to_numpy() == 1
    text = (
        f"Centring erases the signal of {is_alone.sum()} of {len(labels)} patterns, whose run has "
        f"no other label: run {listing(pd.unique(run_names[is_alone]))}. Leave them out, or turn "
        "off the option 'centre'."
    )
    return [Notice("centring_erases_signal", text, "warning")] if is_alone.any() else []


def divided_run_notices(labelled: Labelled, folds: Folds) -> list[str]:
    """Warn if the column of groups cuts across the scanner runs that the table records."""
    table, groups = labelled.table, labelled.options.groups
    if groups == "run" or not {"run", "onset"} <= set(table.columns):
        return []
    # Numbers recur in a table of several sessions, so a run also ends where time starts again.
    run, onset = pd.factorize(table["run"])[0], pd.to_numeric(table["onset"], errors="coerce")
    starts = (np.diff(run, prepend=run[0]) != 0) | ~(onset.diff() > 0).to_numpy(bool)
    if not splits_a_run(folds, np.cumsum(starts)[labelled.rows]):
        return []
    text = (
        f"The groups in {groups} divide runs, so a run is both trained on and tested. Neighbouring "
        "estimates share noise, so accuracy and p may be far too good. Group whole runs."
    )
    return [Notice("groups_divide_runs", text, "warning")]
