"""The scheme for labels that describe whole subjects, such as a diagnosis or an age."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding import columns
from glmfmri.decoding.covariates import Covariate, Covariates, read_covariate
from glmfmri.decoding.folds import Fold, subject_folds
from glmfmri.decoding.labels import Labelled, crossed
from glmfmri.decoding.scheme import Scheme, refuse_lost_classes, refuse_missing_classes
from glmfmri.decoding.shuffles import Shuffles, shuffle_sides, shuffle_within
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.models.losses import one_hot
from glmfmri.notices import Notice

_FOLDS = 5
_FEWEST_IN_FOLD = 3  # subjects, for a correlation within the fold
_FEWEST_IN_CELL = 2.5  # subjects of one site in one fold, on average, for there to be shuffles
_MOST_EXPLAINED = 0.9  # of the labels' variance, by covariates


def scheme_by_subjects(labelled: Labelled, cv: Any, notices: list[str]) -> Scheme:
    """Stratified folds of whole subjects. `cv` is a splitter or None. This adds to `notices`.

    Stratified folds depend on the labels, so a permutation is a fair rival to the true labelling
    only if it keeps each fold's labels in that fold.
    """
    options, labels, subjects = labelled.options, labelled.labels, labelled.subjects
    assert subjects is not None
    if options.centre:
        raise OptionError("Centring would erase what tells subjects apart. Leave out 'centre'.")
    first = np.unique(subjects, return_index=True)[1]
    count = _fold_count(labelled, labels[first])
    covariates = _covariates(labelled, notices)
    site, sites, site_names = _sites(labelled, covariates, first, count, notices)
    dealt = _deal(labels[first], sites[first], count, options.seed)[subjects]
    sides = labelled.trains, labelled.tests
    # If the two sides are different people, one fold trains on all that it may.
    is_apart = not np.intersect1d(*(subjects[side] for side in sides)).size
    if is_apart and options.folds:
        raise OptionError("train and test name different subjects, in one fold. Leave out folds.")
    outer = labelled.trains.astype(int) if is_apart else dealt
    folds = subject_folds(cv, outer, labels, labelled.subject_names[subjects], *sides)
    refuse_missing_classes(labelled, folds)
    if covariates is not None:
        _refuse_many_covariates(covariates, folds, subjects)
    fold_of = _fold_of(folds, subjects)
    strata = labelled.split_sides(crossed(sites, fold_of))
    shuffles = Shuffles(labels[None])
    if options.permutations:
        whole = crossed(strata, subjects)
        shuffle = partial(shuffle_within, labels, strata, whole, options.permutations, options.seed)
        shuffles = shuffle_sides(shuffle, *sides)
        if labelled.classes:
            refuse_lost_classes(shuffles, folds)
    return Scheme(
        sites, site_names, strata, dealt, folds, False, shuffles, covariates, site, fold_of
    )


def _fold_count(labelled: Labelled, labels: np.ndarray) -> int:
    """`labels` has one for each subject. Every fold tests every class."""
    target, asked = labelled.options.target, labelled.options.folds
    if labelled.classes:
        sizes = np.bincount(labels)
        most = int(sizes.min())
        problem = f"The {target} {listing([labelled.classes[sizes.argmin()]])} has {most}"
        remedy = "Leave it out with the option 'classes', or for a quantity choose 'regression'."
    else:
        most, problem = len(labels) // _FEWEST_IN_FOLD, f"{target} is known for {len(labels)}"
        remedy = f"Regression needs {2 * _FEWEST_IN_FOLD}."
    problem += " of the subjects, which is too few"
    if most < 2:
        raise InputError(f"{problem} to both train and test on. {remedy}")
    if asked and asked > most:
        raise OptionError(f"{problem} for {asked} folds. Ask for at most {most}.")
    return asked or min(_FOLDS, most)


def _deal(labels: np.ndarray, sites: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each subject's fold, dealt like cards so that each gets its share of labels and sites."""
    rng = np.random.default_rng(seed)
    lots = rng.random(len(labels))
    if labels.dtype.kind == "f":
        order = np.lexsort([lots, labels, sites])
        # A new order in each round, or the last fold would always get the larger values.
        turns = rng.permuted(np.tile(np.arange(count), (len(labels) // count + 1, 1)), axis=1)
    else:
        order, turns = np.lexsort([lots, sites, labels]), np.arange(len(labels)) % count
    return turns.ravel()[np.argsort(order)]


def _fold_of(folds: tuple[Fold, ...], subjects: np.ndarray) -> np.ndarray:
    """Each pattern's test fold; all 0 if a splitter's folds overlap or test single subjects."""
    fold_of = np.zeros(len(subjects), int)
    tested = np.concatenate([fold.test for fold in folds])
    fewest = min(len(np.unique(subjects[fold.test])) for fold in folds)
    if len(np.unique(tested)) == len(tested) and fewest > 1:
        for number, fold in enumerate(folds):
            fold_of[np.isin(subjects, subjects[fold.test])] = number
    return fold_of


def _covariates(labelled: Labelled, notices: list[str]) -> Covariates | None:
    table, rows, names = labelled.table, labelled.rows, labelled.options.covariates
    if not names:
        return None
    n_subjects = len(labelled.subject_names)
    each = tuple(read_covariate(table, name, rows, n_subjects) for name in dict.fromkeys(names))
    designs = [covariate.design(table, rows) for covariate in each]
    for covariate, design in zip(each, designs, strict=True):
        _refuse_confounded(labelled, [covariate], design)
    _refuse_confounded(labelled, list(each), np.hstack(designs))
    kinds = [
        f"{one.name} (the means of {len(one.levels)} levels)"
        if one.levels
        else f"{one.name} (a slope)"
        for one in each
    ]
    text = f"Removed from each voxel, as estimated in each training fold: {', '.join(kinds)}."
    notices.append(Notice("covariates_removed", text))
    return Covariates(each, np.hstack(designs))


def _explained(labels: np.ndarray, design: np.ndarray) -> float:
    """The largest share of variance that `design` explains, of any contrast between the labels."""
    coded = labels[:, None] if labels.dtype.kind == "f" else one_hot(labels).T[:, 1:]
    basis, centred = np.linalg.qr(coded - coded.mean(axis=0)).Q, design - design.mean(axis=0)
    return float(np.linalg.norm(centred @ (np.linalg.pinv(centred, rtol=1e-9) @ basis), 2) ** 2)


def _refuse_confounded(labelled: Labelled, covariates: list[Covariate], design: np.ndarray) -> None:
    names, target = listing(one.name for one in covariates), labelled.options.target
    reason = None
    if (share := _explained(labelled.labels, design)) > _MOST_EXPLAINED:
        reason = f"{share:.0%} of the variance of {target} follows from {names}"
    elif labelled.classes and design.shape[1] == 1:
        ranges = pd.Series(design[:, 0]).groupby(labelled.labels).agg(["min", "max"])
        ranges = ranges.sort_values("min")
        if (ranges["max"].cummax().shift() < ranges["min"]).any():
            reason = f"the classes do not overlap in {names}"
    if reason:
        raise InputError(
            f"{target} is confounded with the covariates: {reason}. No analysis can tell their "
            f"effects apart. Choose subjects who differ in {target} and are alike in {names}."
        )


def _refuse_many_covariates(
    covariates: Covariates, folds: tuple[Fold, ...], subjects: np.ndarray
) -> None:
    fewest = min(len(np.unique(subjects[fold.train])) for fold in folds)
    rank = np.linalg.matrix_rank(covariates.design - covariates.design.mean(axis=0))
    if rank > fewest / 2:
        raise InputError(
            f"The covariates need {rank} columns, and a fold has only {fewest} subjects to "
            "estimate them from. Give fewer covariates, or merge rare levels."
        )


def _sites(
    labelled: Labelled,
    covariates: Covariates | None,
    first: np.ndarray,
    n_folds: int,
    notices: list[str],
) -> tuple[str | None, np.ndarray, np.ndarray]:
    """The covariate that says most about the labels and its levels, or else one level for all.

    Sites differ in more than their means. If labels are scored and shuffled within each, no
    difference between them can pass for information. `first` is a pattern of each subject.
    """
    table, rows, labels = labelled.table, labelled.rows, labelled.labels
    most_levels = len(first) / (_FEWEST_IN_CELL * n_folds)
    each = covariates.each if covariates else ()
    candidates = [one for one in each if 0 < len(one.levels) <= most_levels]
    if not candidates:
        return None, np.zeros(len(rows), int), np.array(["all"])

    def beyond_chance(one: Covariate) -> float:
        by_chance = (len(one.levels) - 1) / (len(first) - 1)
        return _explained(labels[first], one.design(table, rows[first])) - by_chance

    name = max(candidates, key=beyond_chance).name
    sites, names = columns.codes(table, name, "covariates", rows)
    # A subject who was scanned at two sites still moves whole.
    sites = sites[first][labelled.subjects]
    text = f"Labels are scored and permuted within each {name}."
    is_alone = pd.Series(labels).groupby(sites).nunique() == 1
    if is_alone.any():
        alone = listing(names[is_alone.index[is_alone]])
        text += f" That leaves out of the score those with only one label: {alone}."
    notices.append(Notice("scored_within_levels", text))
    return name, sites, names
