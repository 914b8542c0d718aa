"""Everything about a decoding analysis that the table settles, checked before a voxel is read."""

import itertools
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from glmfmri.decoding import columns, confounding
from glmfmri.decoding.folds import Fold, leave_one_run_out, split_with, splits_a_run
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.shuffles import Shuffles, order_in_time, shuffle_sides
from glmfmri.errors import InputError, listing
from glmfmri.notices import Notice


@dataclass(frozen=True, eq=False)
class Task:
    """Arrays have an entry for each pattern in use, which is row `rows[k]` of `table`."""

    table: pd.DataFrame
    options: DecodingOptions
    rows: np.ndarray
    labels: np.ndarray
    """Indices into `classes`, or a continuous target."""
    classes: tuple[Any, ...]
    """Empty for a continuous target."""
    runs: np.ndarray
    """Indices into `run_names`."""
    run_names: np.ndarray
    strata: np.ndarray
    """What is centred and shuffled together: a run, or its training or test side."""
    folds: tuple[Fold, ...]
    centred: bool
    shuffles: Shuffles
    notices: tuple[str, ...]

    @property
    def tested(self) -> np.ndarray:
        """The test patterns of each fold in turn."""
        return np.concatenate([fold.test for fold in self.folds])


def make_task(
    table: pd.DataFrame,
    options: DecodingOptions,
    cv: Any = None,
    train: Any = None,
    test: Any = None,
) -> Task:
    """`cv` is a scikit-learn splitter. `train` and `test` replace the options of those names."""
    target = columns.column(table, options.target, "target")
    trains, tests = _sides(
        table, options.train if train is None else train, options.test if test is None else test
    )
    if options.classes:
        target = columns.chosen_classes(target, options.classes)
    rows, notices = _rows_in_use(table, target, trains | tests, bool(options.classes))
    trains, tests = trains[rows], tests[rows]
    labels, classes = _labels(table, target, rows, options, notices)
    runs, run_names = _runs(table, options.groups, rows)
    strata = np.unique(4 * runs + 2 * trains + tests, return_inverse=True)[1]

    if cv is None:
        folds = leave_one_run_out(runs, run_names, trains, tests)
    else:
        folds = split_with(cv, labels, run_names[runs], trains, tests)
    _refuse_confounded(labels, classes, runs)
    _refuse_missing_classes(labels, classes, folds)
    centred = _should_centre(labels, strata, [trains, tests], options.centre, notices)
    if splits_a_run(folds, runs):
        centred = False
        notices.append(
            Notice(
                "splitter_divides_runs",
                "The splitter trains and tests on the same run. Neighbouring estimates share "
                "noise, so accuracy and p may be far too good, and runs were not centred. Use a "
                "splitter that keeps runs whole, such as GroupKFold.",
                "warning",
            )
        )
    else:
        notices += confounding.divided_run_notices(table, rows, folds, options.groups)
    if centred:
        notices += confounding.one_label_notices(labels, strata, run_names[runs])
    if classes:
        notices += confounding.one_class_notices(labels[tests], run_names[runs[tests]])
    shuffles = _shuffles(table, options, rows, labels, strata, [trains, tests], notices)
    if classes and options.permutations and splits_a_run(folds, runs):
        _refuse_lost_classes(shuffles, folds)
    notices += shuffles.notices
    return Task(
        table, options, rows, labels, classes, runs, run_names, strata, folds, centred, shuffles,
        tuple(dict.fromkeys(notices)),
    )  # fmt: skip


def _sides(table: pd.DataFrame, train: Any, test: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows that may be trained on, and those that may be tested."""
    if train is None and test is None:
        return np.ones(len(table), bool), np.ones(len(table), bool)
    if train is None:
        tests = columns.chosen_rows(table, test, "test")
        return ~tests, tests
    trains = columns.chosen_rows(table, train, "train")
    return trains, ~trains if test is None else columns.chosen_rows(table, test, "test")


def _rows_in_use(
    table: pd.DataFrame, target: pd.Series, wanted: np.ndarray, is_chosen: bool
) -> tuple[np.ndarray, list[str]]:
    notices = list(table.attrs.get("notices", ()))
    labelled, usable = target.notna().to_numpy(), columns.usable_rows(table)
    if not is_chosen and (count := np.sum(wanted & ~labelled)):
        notices.append(
            Notice(
                "unlabelled_patterns",
                f"Left out {count} of {len(table)} patterns, which have no {target.name}.",
            )
        )
    if count := np.sum(wanted & labelled & ~usable):
        notices.append(
            Notice(
                "unusable_patterns",
                f"Left out {count} of {len(table)} patterns, which are marked not usable.",
            )
        )
    rows = np.flatnonzero(wanted & labelled & usable)
    if not rows.size:
        raise InputError(
            f"No chosen pattern is usable and has a {target.name}. Check the table and the options."
        )
    return rows, notices


def _labels(
    table: pd.DataFrame,
    target: pd.Series,
    rows: np.ndarray,
    options: DecodingOptions,
    notices: list[str],
) -> tuple[np.ndarray, tuple[Any, ...]]:
    cells = target.iloc[rows].map(lambda c: normalize("NFC", c) if isinstance(c, str) else c)
    if cells.nunique() < 2:
        raise InputError(
            f"Every pattern in use has the {target.name} {listing(cells.unique())}. Decoding needs "
            "at least two classes or values."
        )
    may_regress = options.model in ("auto", "ridge") and not options.classes
    if options.model == "regression" or (may_regress and columns.is_continuous(cells)):
        if may_regress:
            notices.append(
                Notice(
                    "continuous_target",
                    f"{target.name} has {cells.nunique()} different numbers, so it is predicted by "
                    "ridge regression.",
                )
            )
        return columns.numbers(table, options.target, rows), ()
    codes, classes = pd.factorize(cells.to_numpy(object), sort=True)
    if len(classes) > max(len(rows) / 2, 10):
        raise InputError(
            f"{target.name} has {len(classes)} different values in {len(rows)} patterns, so "
            "classes hardly repeat. Choose another target, or the model 'regression' for numbers."
        )
    if may_regress and columns.has_many_numbers(cells):
        notices.append(
            Notice(
                "numbers_as_classes",
                f"{target.name} has {len(classes)} different whole numbers, which are taken as "
                "classes with no order. For a quantity, such as a rating, choose the model "
                "'regression'.",
            )
        )
    folded = pd.Series([columns.spelling(name).casefold() for name in classes])
    if (alike := folded.duplicated(keep=False)).any():
        raise InputError(
            f"The classes {listing(classes[alike])} are spelt nearly alike. Spell each class in "
            "one way, or merge them with the option 'classes', as in face=face,Face."
        )
    return codes.astype(np.int32), tuple(classes.tolist())


def _runs(table: pd.DataFrame, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = columns.column(table, name, "groups").iloc[rows]
    if (missing := np.flatnonzero(cells.isna())).size:
        raise InputError(
            f"{columns.place_of(table, rows[missing[0]])} has no {name}. Give one for each row."
        )
    runs = pd.factorize(cells.map(lambda cell: columns.spelling(cell).casefold()))[0]
    return runs, cells.to_numpy()[np.unique(runs, return_index=True)[1]]


def _refuse_confounded(labels: np.ndarray, classes: tuple[Any, ...], runs: np.ndarray) -> None:
    problem = (
        "The labels are confounded with the runs: {}, so any difference between runs would be "
        "decoded as one between labels. {}"
    )
    if pd.Series(labels).groupby(runs).nunique().max() == 1:
        remedy = "Decoding needs different labels within a run; check the column of runs."
        raise InputError(problem.format("each run has only one", remedy))
    if classes:
        counts = pd.crosstab(labels, runs).to_numpy()
        n_sets, sets = connected_components(counts @ counts.T)
        if n_sets > 1:
            apart = listing(classes[code] for code in np.flatnonzero(sets == sets[0]))
            remedy = "Choose classes that occur in the same runs."
            raise InputError(problem.format(f"no run has both {apart} and another class", remedy))


def _refuse_missing_classes(
    labels: np.ndarray, classes: tuple[Any, ...], folds: tuple[Fold, ...]
) -> None:
    def absent(rows: np.ndarray) -> str:
        return listing(classes[code] for code in np.setdiff1d(range(len(classes)), labels[rows]))

    for fold in folds if classes else ():
        if missing := absent(fold.train):
            raise InputError(
                f"With {fold.name} held out, no pattern of {missing} is left to train on. Each "
                "class must be in at least two runs: check its spelling, or choose the classes."
            )
    if classes and (missing := absent(np.concatenate([fold.test for fold in folds]))):
        raise InputError(
            f"No pattern of {missing} is ever tested. Choose classes that are in both the training "
            "and the test patterns."
        )


def _refuse_lost_classes(shuffles: Shuffles, folds: tuple[Fold, ...]) -> None:
    for fold, code in itertools.product(folds, np.unique(shuffles.labels[0])):
        if not (shuffles.labels[:, fold.train] == code).any(axis=1).all():
            raise InputError(
                f"A permutation moves a whole class out of the training patterns of {fold.name}. "
                "Use a splitter that keeps runs whole."
            )


def _should_centre(
    labels: np.ndarray,
    strata: np.ndarray,
    sides: list[np.ndarray],
    asked: bool | None,
    notices: list[str],
) -> bool:
    if asked is not None:
        return asked
    between = confounding.between_runs(labels, strata, sides)
    if between > confounding.MOST_BETWEEN_RUNS:
        notices.append(confounding.uncentred_notice(between, labels.dtype.kind != "f"))
    return between <= confounding.MOST_BETWEEN_RUNS


def _shuffles(
    table: pd.DataFrame,
    options: DecodingOptions,
    rows: np.ndarray,
    labels: np.ndarray,
    strata: np.ndarray,
    sides: list[np.ndarray],
    notices: list[str],
) -> Shuffles:
    """Neighbouring estimates share noise, so shuffles must keep an order that is not random."""
    if not options.permutations:
        return Shuffles(labels[None])
    blocks, order, rotate_by = _blocks(table, options, rows, labels, strata), None, None
    if blocks is None and "onset" in table:
        onsets = pd.to_numeric(table["onset"].iloc[rows], errors="coerce").to_numpy(float)
        found = (order_in_time(labels[side], strata[side], onsets[side]) for side in sides)
        order = next(filter(None, found), None)
    if order:
        problem = f"The order of trials is not random: labels {order} in time."
        if options.blocks:
            text = (
                f"{problem} Neighbouring estimates share noise, so shuffling single trials can "
                "give too small a p. Leave out the option 'blocks', or name a column of blocks."
            )
            notices.append(Notice("order_ignored", text, "warning"))
        elif labels.dtype.kind == "f":
            rotate_by = onsets
            text = f"{problem} So the permutations rotate each run's values in time."
            notices.append(Notice("values_rotated", text))
        else:
            blocks = strata * (labels.max() + 1) + labels
            blocks = np.unique(blocks, return_inverse=True)[1]
            text = (
                f"{problem} So the permutations swap whole classes within each run. If trials came "
                "in blocks of a random order, name their column with the option 'blocks'."
            )
            notices.append(Notice("classes_swapped", text))
    count, seed = options.permutations, options.seed
    return shuffle_sides(labels, strata, blocks, count, seed, sides, rotate_by)


def _blocks(
    table: pd.DataFrame,
    options: DecodingOptions,
    rows: np.ndarray,
    labels: np.ndarray,
    strata: np.ndarray,
) -> np.ndarray | None:
    """Each pattern's block, numbered across runs. A pattern with none is a block by itself."""
    name = options.blocks or ("block" if "block" in table else "none")
    if name.casefold() == "none":
        return None
    within = pd.factorize(columns.column(table, name, "blocks").iloc[rows])[0]
    within = np.where(within < 0, -1 - np.arange(len(rows)), within)
    _, first, blocks = np.unique([strata, within], axis=1, return_index=True, return_inverse=True)
    blocks = blocks.ravel()
    if (mixed := np.flatnonzero(labels != labels[first][blocks])).size:
        raise InputError(
            f"{columns.place_of(table, rows[mixed[0]])}: its {name} has more than one label, so "
            "labels cannot be shuffled as whole blocks. Set the option 'blocks' to another "
            "column, or to none to shuffle single trials."
        )
    return blocks
