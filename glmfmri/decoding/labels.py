"""Which patterns are in use, and what is to be predicted of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from glmfmri.decoding import columns
from glmfmri.decoding.folds import Sides, Whole
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.shuffles import Draws, Shuffles, shuffle_sides
from glmfmri.design.group.variables import refuse_missing_value_codes
from glmfmri.errors import InputError, listing
from glmfmri.notices import Notice


@dataclass(frozen=True, eq=False)
class Labelled:
    """Arrays have an entry for each pattern in use, which is row `rows[k]` of `table`."""

    table: pd.DataFrame
    options: DecodingOptions
    rows: np.ndarray
    labels: np.ndarray
    """Indices into `classes`, or a continuous target."""
    classes: tuple[Any, ...]
    """Empty for a continuous target."""
    trains: np.ndarray
    """Whether the pattern may be trained on."""
    tests: np.ndarray
    """Whether it may be tested."""
    subjects: np.ndarray | None
    """Indices into `subject_names`; None without the option `subjects`."""
    subject_names: np.ndarray
    is_between: bool
    """Whether each subject has one label, such as a diagnosis or an age."""
    subject_groups: Whole | None
    """The sites or families of the subjects, if the option `groups` names such a column."""
    notices: list[str]
    """What was decided or left out. Making the scheme adds to them."""

    @property
    def unit(self) -> str:
        """What a message calls the things that are held out."""
        return "runs" if self.subjects is None else "subjects"

    def shuffled(self, how: Callable[..., Shuffles], *within: Any) -> Shuffles:
        """The permutations that the options ask for, made by a function of `shuffles`."""
        draws = Draws(self.labels, self.options.permutations, self.options.seed)
        return shuffle_sides(partial(how, draws, *within), *self.sides)

    @property
    def held_whole(self) -> Whole:
        """With subjects, what the folds hold out: their groups, or else the subjects."""
        assert self.subjects is not None
        return self.subject_groups or Whole("subject", self.subjects, self.subject_names)

    @property
    def sides(self) -> Sides:
        return self.trains, self.tests

    @property
    def n_outputs(self) -> int:
        """The scores that a model gives each pattern. Two classes need one."""
        return len(self.classes) if len(self.classes) > 2 else 1

    def split_sides(self, groups: np.ndarray) -> np.ndarray:
        """`groups` renumbered so that the training and the test patterns of each are apart."""
        return crossed(groups, self.trains, self.tests)


def crossed(*codes: np.ndarray) -> np.ndarray:
    """A number from 0 for each combination of `codes` that occurs, in their sorted order."""
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()


def read_labels(table: pd.DataFrame, options: DecodingOptions, train: Any, test: Any) -> Labelled:
    """`train` and `test` are text or boolean arrays."""
    notices = list(table.attrs.get("notices", ()))
    target = columns.column(table, options.target, "target")
    trains, tests = _sides(table, train, test)
    if options.classes:
        target = columns.chosen_classes(target, options.classes)
    rows = _rows_in_use(table, target, trains | tests, bool(options.classes), notices)
    subjects, names, is_between, groups = None, np.empty(0), False, None
    if options.subjects:
        subjects, names = columns.codes(table, options.subjects, "subjects", rows)
        is_between = _has_one_label_each(target.iloc[rows], subjects, names)
        groups = _subject_groups(table, options.groups, rows, subjects, names)
    if groups is not None:
        text = f"Each of the {len(groups.names)} levels of {options.groups} is held out whole."
        notices.append(Notice("groups_held_out", text))
    if is_between:
        _refuse_codes_for_missing(table.iloc[rows], options)
    coded = _classes(target.iloc[rows], options, is_between, notices)
    labels, classes = coded or (columns.numbers(table, options.target, rows), ())
    in_use = rows, labels, classes, trains[rows], tests[rows]
    return Labelled(table, options, *in_use, subjects, names, is_between, groups, notices)


def _subject_groups(
    table: pd.DataFrame, column: str, rows: np.ndarray, subjects: np.ndarray, names: np.ndarray
) -> Whole | None:
    """The groups in `column` if they hold whole subjects, and None if they are subjects' runs."""
    if column == "run":
        return None
    codes, group_names = columns.codes(table, column, "groups", rows)
    is_divided = pd.Series(codes).groupby(subjects).nunique().to_numpy() > 1
    if is_divided.mean() >= 0.5 or len(group_names) == 1 or len(group_names) >= len(names):
        return None
    if is_divided.any():
        raise InputError(
            f"Most subjects have one {column}, but {listing(names[is_divided])} have several. To "
            f"hold out each {column} whole, give every subject one. If these are runs, call their "
            "column 'run'."
        )
    return Whole("group" if column == "groups" else column, codes, group_names)


def _refuse_codes_for_missing(table: pd.DataFrame, options: DecodingOptions) -> None:
    """An age of -999 would be predicted or removed as if it had been measured."""
    of_subjects = table.set_index(options.subjects, drop=False)
    of_subjects.attrs = {"source": columns.source_of(table), "row_noun": "subject"}
    for name in (options.target, *options.covariates):
        if name in table:
            refuse_missing_value_codes(of_subjects.drop_duplicates([options.subjects, name]), name)


def _has_one_label_each(cells: pd.Series, subjects: np.ndarray, names: np.ndarray) -> bool:
    """Whether the labels describe whole subjects, as a diagnosis does."""
    if len(names) < 2:
        raise InputError(
            f"All patterns come from the subject {listing(names)}. Give several subjects, or leave "
            "out the option 'subjects'."
        )
    is_mixed = cells.groupby(subjects).nunique().to_numpy() > 1
    if 0 < is_mixed.sum() < len(names) / 2:
        raise InputError(
            f"Most subjects have one {cells.name}, but {listing(names[is_mixed])} have several. To "
            "tell subjects apart, give each one label. To decode their conditions, leave out those "
            "who have only one."
        )
    return not is_mixed.any()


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
    table: pd.DataFrame, target: pd.Series, wanted: np.ndarray, is_chosen: bool, notices: list[str]
) -> np.ndarray:
    """The `wanted` rows that are usable and have a label. This adds to `notices`."""
    labelled, usable = target.notna().to_numpy(), columns.usable_rows(table)
    if not is_chosen and (count := np.sum(wanted & ~labelled)):
        text = f"Left out {count} of {len(table)} patterns, which have no {target.name}."
        notices.append(Notice("unlabelled_patterns", text))
    if count := np.sum(wanted & labelled & ~usable):
        text = f"Left out {count} of {len(table)} patterns, which are marked not usable."
        notices.append(Notice("unusable_patterns", text))
    rows = np.flatnonzero(wanted & labelled & usable)
    if not rows.size:
        raise InputError(
            f"No chosen pattern is usable and has a {target.name}. Check the table and the options."
        )
    return rows


def _classes(
    target: pd.Series, options: DecodingOptions, is_between: bool, notices: list[str]
) -> tuple[np.ndarray, tuple[Any, ...]] | None:
    """Each cell's index into the classes, and the classes. None if `target` is a quantity."""
    cells = target.map(lambda cell: normalize("NFC", cell) if isinstance(cell, str) else cell)
    if cells.nunique() < 2:
        raise InputError(
            f"Every pattern in use has the {target.name} {listing(cells.unique())}. Decoding needs "
            "at least two classes or values."
        )
    may_regress = options.model in ("auto", "ridge") and not options.classes
    # Ages repeat among subjects, and yet are no classes.
    is_quantity = columns.has_many_numbers if is_between else columns.is_continuous
    if options.model == "regression" or (may_regress and is_quantity(cells)):
        if may_regress:
            text = f"{target.name} has {cells.nunique()} different numbers, so it is predicted by "
            notices.append(Notice("continuous_target", text + "ridge regression."))
        return None
    codes, classes = pd.factorize(cells.to_numpy(object), sort=True)
    if len(classes) > max(len(cells) / 2, 10):
        raise InputError(
            f"{target.name} has {len(classes)} different values in {len(cells)} patterns, so "
            "classes hardly repeat. Choose another target, or the model 'regression' for numbers."
        )
    if may_regress and columns.has_many_numbers(cells):
        text = (
            f"{target.name} has {len(classes)} different whole numbers, which are taken as classes "
            "with no order. For a quantity, such as a rating, choose the model 'regression'."
        )
        notices.append(Notice("numbers_as_classes", text))
    folded = pd.Series([columns.spelling(name).casefold() for name in classes])
    if (alike := folded.duplicated(keep=False)).any():
        raise InputError(
            f"The classes {listing(classes[alike])} are spelt nearly alike. Spell each class in "
            "one way, or merge them with the option 'classes', as in face=face,Face."
        )
    return codes.astype(np.int32), tuple(classes.tolist())
