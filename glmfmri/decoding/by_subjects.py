"""The scheme for labels that describe whole subjects, such as a diagnosis or an age."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding import columns
from glmfmri.decoding.covariates import Covariate, read_covariate, without_covariates
from glmfmri.decoding.folds import Folds, leave_one_out, subject_folds
from glmfmri.decoding.labels import Labelled, crossed
from glmfmri.decoding.scheme import Scheme, refuse_lost_classes, refuse_missing_classes
from glmfmri.decoding.shuffles import Shuffles, shuffle_within
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.models.losses import one_hot
from glmfmri.notices import Notice

_FOLDS = 5
_FEWEST_IN_FOLD = 3  # subjects, for a correlation within the fold
_FEWEST_IN_CELL = 2.5  # subjects of one site in one fold, on average, for there to be shuffles
_LARGE_GROUP = 6  # subjects, on average
_MOST_EXPLAINED = 0.9  # of the labels' variance, by covariates


def scheme_by_subjects(labelled: Labelled, cv: Any) -> Scheme:
    """Stratified folds of whole subjects. `cv` is a splitter or None.

    Stratified folds depend on the labels, so a permutation is a fair rival to the true labelling
    only if it keeps each fold's labels in that fold.
    """
    options, labels, subjects = labelled.options, labelled.labels, labelled.subjects
    assert subjects is not None
    if options.centre:
        raise OptionError("Centring would erase what tells subjects apart. Leave out 'centre'.")
    first = np.unique(subjects, return_index=True)[1]
    count, groups = _fold_count(labelled, labels[first]), labelled.subject_groups
    covariates, design = _covariates(labelled)
    site, sites, site_names = _sites(labelled, covariates, first, count)
    dealt = _deal(labels[first], sites[first], count, options.seed)[subjects]
    folds, units = _folds(labelled, cv, dealt)
    refuse_missing_classes(labelled, folds)
    if design is not None:
        _refuse_many_covariates(design, folds, subjects)
        if not labelled.classes:
            labelled = replace(labelled, labels=_adjusted_target(labelled, design))
    fold_of = _fold_of(folds, subjects)
    strata = exchanged = labelled.split_sides(crossed(sites, fold_of))
    if groups is not None:
        # Members of a group are alike, so they exchange labels only with each other.
        sizes = np.bincount(groups.codes[first])[groups.codes]
        exchanged = crossed(strata, np.where(sizes > 1, groups.codes, -1))
    shuffles = Shuffles(labelled.labels[None])
    if options.permutations:
        shuffles = labelled.shuffled(shuffle_within, exchanged, crossed(exchanged, subjects))
        if labelled.classes:
            refuse_lost_classes(shuffles, folds)
    return Scheme(
        sites, site_names, strata, units, folds, False, shuffles, covariates, design, site, fold_of
    )


def _folds(labelled: Labelled, cv: Any, dealt: np.ndarray) -> tuple[Folds, np.ndarray]:
    """The folds, and what inner folds keep whole. `dealt` has stratified folds of subjects."""
    options, held, sides = labelled.options, labelled.held_whole, labelled.sides
    outer = units = dealt
    if labelled.subject_groups is not None:
        outer = held.dealt(options.folds or min(_FOLDS, len(held.names)), options.seed)
        # One training group cannot be split into groups again.
        units = held.codes if len(held.names) > 2 else dealt
    # If the two sides are different people, one fold trains on all that it may.
    if not np.isin(held.codes[labelled.trains], held.codes[labelled.tests]).any():
        if options.folds:
            raise OptionError(
                "train and test name different subjects, in one fold. Leave out folds."
            )
        outer = labelled.trains.astype(int)
    elif _has_large_groups(labelled) and cv is None and not options.folds:
        return leave_one_out(held.codes, held.fold_names, sides), units
    return subject_folds(cv, outer, labelled.labels, held, sides), units


def _has_large_groups(labelled: Labelled) -> bool:
    """Whether the subjects' groups can each be scored alone, as sites can and families cannot."""
    groups = labelled.subject_groups
    return groups is not None and len(labelled.subject_names) >= _LARGE_GROUP * len(groups.names)


def _adjusted_target(labelled: Labelled, design: np.ndarray) -> np.ndarray:
    """A quantity less the covariates' effects, with its mean kept.

    Voxels that are free of the covariates can predict only this part, so it is what every measure
    compares with. Test labels leak into no weight: the part taken out is orthogonal to the voxels.
    """
    text = (
        f"{labelled.options.target} was adjusted for the covariates too. The correlation, R² and "
        "predictions are all of the adjusted values."
    )
    labelled.notices.append(Notice("target_adjusted", text))
    return without_covariates(labelled.labels[:, None], design, slice(None))[:, 0]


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


def _fold_of(folds: Folds, subjects: np.ndarray) -> np.ndarray:
    """Each pattern's test fold; all 0 if a splitter's folds overlap or test single subjects."""
    fold_of = np.zeros(len(subjects), int)
    tested = np.concatenate([fold.test for fold in folds])
    fewest = min(len(np.unique(subjects[fold.test])) for fold in folds)
    if len(np.unique(tested)) == len(tested) and fewest > 1:
        for number, fold in enumerate(folds):
            fold_of[np.isin(subjects, subjects[fold.test])] = number
    return fold_of


def _covariates(labelled: Labelled) -> tuple[tuple[Covariate, ...], np.ndarray | None]:
    """The covariates that the options name and their design, if they differ from the target."""
    table, rows, names = labelled.table, labelled.rows, labelled.options.covariates
    if not names:
        return (), None
    n_subjects, designs, kinds = len(labelled.subject_names), [], []
    terms = tuple(read_covariate(table, name, rows, n_subjects) for name in dict.fromkeys(names))
    for term in terms:
        designs.append(term.design(table, rows))
        _refuse_confounded(labelled, [term], designs[-1])
        kind = f"the means of {len(term.levels)} levels" if term.levels else "a slope"
        kinds.append(f"{term.name} ({kind})")
    _refuse_confounded(labelled, list(terms), np.hstack(designs))
    text = f"Removed from each voxel, as estimated in each training fold: {', '.join(kinds)}."
    labelled.notices.append(Notice("covariates_removed", text))
    return terms, np.hstack(designs)


def _explained(labels: np.ndarray, design: np.ndarray) -> float:
    """The largest share of variance that `design` explains, of any contrast between the labels."""
    coded = labels[:, None] if labels.dtype.kind == "f" else one_hot(labels).T[:, 1:]
    basis, centred = np.linalg.qr(coded - coded.mean(axis=0)).Q, design - design.mean(axis=0)
    return float(np.linalg.norm(centred @ (np.linalg.pinv(centred, rtol=1e-9) @ basis), 2) ** 2)


def _refuse_confounded(labelled: Labelled, covariates: list[Covariate], design: np.ndarray) -> None:
    """Refuse covariates, with this `design`, whose removal would take the target with them."""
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


def _refuse_many_covariates(design: np.ndarray, folds: Folds, subjects: np.ndarray) -> None:
    """Refuse covariates that use up over half of some fold's training subjects."""
    fewest = min(len(np.unique(subjects[fold.train])) for fold in folds)
    rank = np.linalg.matrix_rank(design - design.mean(axis=0))
    if rank > fewest / 2:
        raise InputError(
            f"The covariates need {rank} columns, and a fold has only {fewest} subjects to "
            "estimate them from. Give fewer covariates, or merge rare levels."
        )


def _sites(
    labelled: Labelled, covariates: tuple[Covariate, ...], first: np.ndarray, n_folds: int
) -> tuple[str | None, np.ndarray, np.ndarray]:
    """The column within whose levels labels are scored, each pattern's level, and their names.

    Sites differ in more than their means. If labels are scored and shuffled within each, no
    difference between them can pass for information. The levels are those of the covariate that
    says most about the labels, and of large groups of subjects; with neither there is one for all.
    `first` is a pattern of each subject.
    """
    table, rows, labels = labelled.table, labelled.rows, labelled.labels
    most_levels = len(first) / (_FEWEST_IN_CELL * n_folds)
    candidates = [one for one in covariates if 0 < len(one.levels) <= most_levels]

    def beyond_chance(one: Covariate) -> float:
        by_chance = (len(one.levels) - 1) / (len(first) - 1)
        return _explained(labels[first], one.design(table, rows[first])) - by_chance

    within = [labelled.options.groups] if _has_large_groups(labelled) else []
    if candidates:
        within = [*dict.fromkeys([*within, max(candidates, key=beyond_chance).name])]
    if not within:
        return None, np.zeros(len(rows), int), np.array(["all"])
    name = " and ".join(within)
    # A subject who was scanned at two sites still moves whole.
    codes = [columns.codes(table, column, "covariates", rows)[0] for column in within]
    sites = crossed(*(levels[first][labelled.subjects] for levels in codes))
    cells = table[within].iloc[rows[first]].astype(str).agg(" ".join, axis=1)
    names = cells.groupby(sites[first]).first().to_numpy()
    text = f"Labels are scored and permuted within each {name}."
    is_alone = pd.Series(labels).groupby(sites).nunique() == 1
    if is_alone.all():
        raise InputError(
            f"Each {name} has only one {labelled.options.target}, so no analysis can tell their "
            f"effects apart. Choose subjects who differ within a {name}."
        )
    if is_alone.any():
        alone = listing(names[is_alone.index[is_alone]])
        text += f" That leaves out of the score those with only one label: {alone}."
    labelled.notices.append(Notice("scored_within_levels", text))
    return name, sites, names
