"""The scheme for labels that vary within runs: hold out a run, or a subject's runs, at a time."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from glmfmri.decoding import columns, confounding
from glmfmri.decoding.balance import class_counts
from glmfmri.decoding.folds import (
    Folds,
    leave_one_out,
    numbered,
    split_with,
    splits_a_run,
    subject_folds,
)
from glmfmri.decoding.labels import Labelled, crossed
from glmfmri.decoding.orders import SharedOrders, onsets_of, shared_orders
from glmfmri.decoding.scheme import Scheme, refuse_lost_classes, refuse_missing_classes
from glmfmri.decoding.shuffles import (
    Shuffles,
    mirror_within,
    order_in_time,
    rotate_within,
    shuffle_within,
)
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.notices import Notice

SUBJECT_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "subj", "sub")
_MOST_RUNS_ALONE, _FOLDS = 20, 10
_USUAL_LEVEL = 0.05
_ONE_COPY_Z = 2.2  # A B A B A B A B reaches it, and about 3% of random orders do
_ORDER_CONFOUNDED = Notice(
    "order_confounded",
    "Runs share one order of trials, and no shuffle of this design can tell the labels from their "
    "places in the run. Habituation or carry-over would pass for information, and lower p. Only "
    "runs in other orders can rule that out.",
    "warning",
)


def scheme_by_runs(labelled: Labelled, cv: Any) -> Scheme:
    """`cv` is a scikit-learn splitter, or None."""
    options, labels, notices = labelled.options, labelled.labels, labelled.notices
    if options.covariates:
        raise OptionError(
            "Covariates are for labels that describe whole subjects, and these vary within each. "
            "Leave them out: centring removes all that a run's patterns share."
        )
    runs, run_names = _runs(labelled)
    strata, folds = labelled.split_sides(runs), _folds(labelled, runs, run_names, cv)
    _refuse_confounded(labels, labelled.classes, runs)
    refuse_missing_classes(labelled, folds)
    centred = confounding.should_centre(labelled, strata)
    if splits_a_run(folds, runs):
        centred = False
        text = (
            "The splitter trains and tests on the same run. Neighbouring estimates share noise, so "
            "accuracy and p may be far too good, and runs were not centred. Use a splitter that "
            "keeps runs whole, such as GroupKFold."
        )
        notices.append(Notice("splitter_divides_runs", text, "warning"))
    elif labelled.subjects is None:
        notices += confounding.divided_run_notices(labelled, folds)
    if centred:
        notices += confounding.one_label_notices(labels, strata, run_names[runs])
    if labelled.classes:
        tests = labelled.tests
        notices += confounding.one_class_notices(labels[tests], run_names[runs[tests]])
    if not options.permutations:
        shuffles = Shuffles(labels[None])
    elif labelled.subjects is None:
        shuffles = _shuffle_trials(labelled, strata)
    else:
        shuffles = _relabel_subjects(labelled, labelled.split_sides(labelled.subjects))
        shared = _shared_orders(labelled)
        if shared and pd.Series(labelled.subjects).groupby(shared.sets).nunique().max() > 1:
            notices.append(_ORDER_CONFOUNDED)
    if labelled.classes and options.permutations and splits_a_run(folds, runs):
        refuse_lost_classes(shuffles, folds)
    units = runs if labelled.subjects is None else labelled.subjects
    return Scheme(runs, run_names, strata, units, folds, centred, shuffles)


def _runs(labelled: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Runs of different subjects are different runs, whatever their numbers."""
    table, name, subjects = labelled.table, labelled.options.groups, labelled.subjects
    if subjects is not None and name == "run" and name not in table:
        return subjects, labelled.subject_names
    if subjects is None and name not in table:
        for other in (key for key in table if str(key).casefold() in SUBJECT_COLUMNS):
            raise InputError(
                f"{columns.source_of(table)} has no column {name!r}. Name the column of runs with "
                f"the option 'groups', or to decode between subjects set 'subjects' to {other}."
            )
    runs, names = columns.codes(table, name, "groups", labelled.rows)
    if subjects is None:
        _refuse_pooled_subjects(labelled, runs)
        return runs, names
    pairs = crossed(subjects, runs)
    if pd.Series(labelled.labels).groupby(pairs).nunique().max() == 1:
        return subjects, labelled.subject_names  # such as a map for each of two sessions
    first = np.unique(pairs, return_index=True)[1]
    paired = [f"{names[runs[row]]} of {labelled.subject_names[subjects[row]]}" for row in first]
    return pairs, np.array(paired)


def _refuse_pooled_subjects(labelled: Labelled, runs: np.ndarray) -> None:
    """Refuse a table in which run 1 of one subject would be held out with run 1 of another."""
    table, options = labelled.table, labelled.options
    for name in table.columns:
        if str(name).casefold() not in SUBJECT_COLUMNS or name == options.target:
            continue
        if table[name].iloc[labelled.rows].groupby(runs).nunique().max() > 1:
            raise InputError(
                f"{columns.source_of(table)} has several subjects in its column {name!r}, and they "
                f"share values of {options.groups}. To hold out whole subjects, set the option "
                f"'subjects' to {name}. To decode within a subject, give one subject's patterns."
            )


def _folds(labelled: Labelled, runs: np.ndarray, names: np.ndarray, cv: Any) -> Folds:
    """The splitter's folds, or else one for each run, subject or group of subjects."""
    sides = labelled.sides
    if labelled.subjects is None:
        if cv is not None:
            return split_with(cv, labelled.labels, names[runs], sides)
        if len(names) < 2:
            raise InputError(
                "All patterns come from a single run. Estimates within a run share noise, so "
                "accuracy needs another run to test on. Give at least two runs."
            )
        return _run_folds(runs, names, labelled)
    count, held = labelled.options.folds, labelled.held_whole
    if cv is None and count is None:
        return leave_one_out(held.codes, held.fold_names, sides)
    dealt = held.dealt(count or 1, labelled.options.seed)
    return subject_folds(cv, dealt, labelled.labels, held, sides)


def _run_folds(runs: np.ndarray, names: np.ndarray, labelled: Labelled) -> Folds:
    """A fold for each run that is tested. Many runs are dealt in turn into fewer folds.

    Each fold trains on nearly all runs, so the time would grow as the square of their number.
    """
    tested = np.unique(runs[labelled.tests])
    count = labelled.options.folds or (_FOLDS if len(tested) > _MOST_RUNS_ALONE else len(tested))
    if count > len(tested):
        raise OptionError(f"{len(tested)} tested runs cannot fill {count} folds. Ask for fewer.")
    if count == len(tested):
        return leave_one_out(runs, [f"run {name}" for name in names], labelled.sides)
    dealt = np.where(np.isin(runs, tested), np.searchsorted(tested, runs) % count, -1)
    return leave_one_out(dealt, numbered(count), labelled.sides)


def _refuse_confounded(labels: np.ndarray, classes: tuple[Any, ...], runs: np.ndarray) -> None:
    """Refuse labels that can be told apart by their runs alone."""
    problem = (
        "The labels are confounded with the runs: {}, so any difference between runs would be "
        "decoded as one between labels. {}"
    )
    if pd.Series(labels).groupby(runs).nunique().max() == 1:
        remedy = (
            "Decoding needs different labels within a run; check the column of runs. If these are "
            "subjects, give them as 'subjects' in place of 'groups'."
        )
        raise InputError(problem.format("each run has only one", remedy))
    if classes:
        counts = class_counts(labels, runs).T
        n_sets, sets = connected_components(counts @ counts.T)
        if n_sets > 1:
            apart = listing(classes[code] for code in np.flatnonzero(sets == sets[0]))
            remedy = "Choose classes that occur in the same runs."
            raise InputError(problem.format(f"no run has both {apart} and another class", remedy))


def _relabel_subjects(labelled: Labelled, subjects: np.ndarray) -> Shuffles:
    """Swap the names of each subject's classes, or mirror their target about its mean.

    That keeps each subject's own code, and tests only whether subjects share it. Shuffling trials
    would find a code in common whenever each had a strong one of their own.
    """
    if labelled.classes:
        return labelled.shuffled(shuffle_within, subjects, crossed(subjects, labelled.labels))
    return labelled.shuffled(mirror_within, subjects)


def _shared_orders(labelled: Labelled) -> SharedOrders | None:
    table, options = labelled.table, labelled.options
    names = dict.fromkeys([options.subjects, options.groups, "run"])
    run_columns = [name for name in names if name and name in table]
    return shared_orders(table, options.target, run_columns, labelled.rows)


def _shuffle_trials(labelled: Labelled, strata: np.ndarray) -> Shuffles:
    """Neighbouring estimates share noise, so shuffles must keep an order that is not random."""
    options, labels, notices = labelled.options, labelled.labels, labelled.notices
    blocks, shared = _blocks(labelled, strata), _shared_orders(labelled)
    onsets = onsets_of(labelled.table)[labelled.rows]
    order = _unlikely_order(labelled, strata, onsets, shared) if blocks is None else None
    problem = f"The order of trials is not random: labels {order} in time."
    rotates = bool(order) and not options.blocks and not labelled.classes
    if order and options.blocks:
        text = (
            f"{problem} Neighbouring estimates share noise, so shuffling single trials can give "
            "too small a p. Leave out the option 'blocks', or name a column of blocks."
        )
        notices.append(Notice("order_ignored", text, "warning"))
    elif rotates:
        text = f"{problem} So the permutations rotate each run's values in time."
        notices.append(Notice("values_rotated", text))
    elif order:
        blocks = crossed(strata, labels)
        text = (
            f"{problem} So the permutations swap whole classes within each run. If trials came in "
            "blocks of a random order, name their column with the option 'blocks'."
        )
        notices.append(Notice("classes_swapped", text))

    how = rotate_within if rotates else shuffle_within
    places = np.argsort(np.argsort(onsets, kind="stable"))
    apart = labelled.shuffled(how, strata, places if rotates else blocks)
    if shared is None:
        return apart
    sets = labelled.split_sides(shared.sets)
    linked = shared.places if rotates else _linked(crossed(sets, shared.places), blocks)
    together = labelled.shuffled(how, sets, linked)
    # A shared shuffle may only rename the classes, as in A B A B, and then tests nothing.
    if together.smallest_p > max(apart.smallest_p, _USUAL_LEVEL):
        notices.append(_ORDER_CONFOUNDED)
        return apart
    text = "Runs share one order of trials, so each permutation shuffles them alike."
    notices.append(Notice("shuffles_shared", text))
    # Cross-decoding shuffles one side at a time, which breaks an order that both sides have.
    trials = crossed(shared.sets, shared.places)
    if len(together.sides) > 1 and np.isin(trials[labelled.trains], trials[labelled.tests]).any():
        notices.append(_ORDER_CONFOUNDED)
    return together


def _unlikely_order(
    labelled: Labelled, strata: np.ndarray, onsets: np.ndarray, shared: SharedOrders | None
) -> str | None:
    """Say whether labels "alternate" or "cluster", on the training or the test side."""
    labels = labelled.labels
    for side in map(np.flatnonzero, labelled.sides):
        order = order_in_time(labels[side], strata[side], onsets[side])
        if order and shared is not None:
            # Copies of one random order repeat its accidents, so a single copy must stand out too.
            trials = crossed(shared.sets[side], shared.places[side])
            once = side[np.unique(trials, return_index=True)[1]]
            order = order_in_time(labels[once], shared.sets[once], shared.places[once], _ONE_COPY_Z)
        if order:
            return order
    return None


def _linked(trials: np.ndarray, blocks: np.ndarray | None) -> np.ndarray:
    """Number the sets of patterns that are joined by a common trial or a common block."""
    if blocks is None:
        return trials
    members = csr_array((np.ones(len(trials)), (trials, blocks)))
    return connected_components(members @ members.T)[1][trials]


def _blocks(labelled: Labelled, strata: np.ndarray) -> np.ndarray | None:
    """Each pattern's block, numbered across runs. A pattern with none is a block by itself."""
    table, rows, labels = labelled.table, labelled.rows, labelled.labels
    name = labelled.options.blocks or ("block" if "block" in table else "none")
    if name.casefold() == "none":
        return None
    within = pd.factorize(columns.column(table, name, "blocks").iloc[rows])[0]
    within = np.where(within < 0, -1 - np.arange(len(rows)), within)
    blocks = crossed(strata, within)
    first = np.unique(blocks, return_index=True)[1]
    if (mixed := np.flatnonzero(labels != labels[first][blocks])).size:
        raise InputError(
            f"{columns.place_of(table, rows[mixed[0]])}: its {name} has more than one label, so "
            "labels cannot be shuffled as whole blocks. Set the option 'blocks' to another "
            "column, or to none to shuffle single trials."
        )
    return blocks
