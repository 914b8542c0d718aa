"""Which patterns are trained on and which are tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmfmri.errors import InputError, OptionError

_INNER_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of a validation, as the indices of the patterns to train and to test on."""

    name: str
    train: np.ndarray
    test: np.ndarray


Folds = tuple[Fold, ...]
Sides = tuple[np.ndarray, np.ndarray]
"""For each pattern, whether it may be trained on, and whether it may be tested."""


@dataclass(frozen=True, eq=False)
class Whole:
    """What no fold may divide: subjects, or groups of them such as sites or families."""

    noun: str
    codes: np.ndarray
    """Each pattern's index into `names`."""
    names: np.ndarray

    @property
    def fold_names(self) -> list[str]:
        """The folds' names, if each holds out one."""
        return [f"{self.noun} {name}" for name in self.names]

    def dealt(self, count: int, seed: int) -> np.ndarray:
        """Each pattern's fold, if they are dealt at random into `count` folds."""
        if count > len(self.names):
            raise OptionError(
                f"Each {self.noun} is held out whole, and {len(self.names)} cannot fill {count} "
                "folds. Ask for fewer."
            )
        return np.random.default_rng(seed).permutation(len(self.names))[self.codes] % count


def leave_one_out(groups: np.ndarray, names: Sequence[str], sides: Sides) -> Folds:
    """Test on each group in turn, and train on the others.

    `groups` numbers each pattern's run or subject from 0, and `names` names each one's fold.
    """
    held_out = (groups == group for group in range(len(names)))
    splits = [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in held_out]
    return _on_sides(splits, names, sides)


def subject_folds(
    cv: Any, dealt: np.ndarray, labels: np.ndarray, held: Whole, sides: Sides
) -> Folds:
    """The folds of the splitter `cv` or, without one, those that `dealt` numbers from 0."""
    if cv is None:
        return leave_one_out(dealt, numbered(dealt.max() + 1), sides)
    folds = split_with(cv, labels, held.names[held.codes], sides)
    if splits_a_run(folds, held.codes):
        raise OptionError(
            f"{cv!r} trains and tests on the same {held.noun}, which it could recognise. Leave out "
            "cv, or use a splitter that keeps groups whole, such as StratifiedGroupKFold."
        )
    return folds


def split_with(cv: Any, labels: np.ndarray, groups: np.ndarray, sides: Sides) -> Folds:
    """The folds of a scikit-learn splitter, which is given the runs or subjects as groups."""
    if isinstance(cv, str | bytes) or not hasattr(cv, "split"):
        raise OptionError(
            f"cv is a {type(cv).__name__}. Give a scikit-learn splitter, such as GroupKFold(5)."
        )
    try:
        splits = list(cv.split(np.zeros((len(labels), 1)), labels, groups))
    except ValueError as error:
        raise OptionError(f"{cv!r} cannot split these patterns: {error}") from None
    return _on_sides(splits, numbered(len(splits)), sides)


def numbered(count: int) -> list[str]:
    """Names for `count` folds."""
    return [f"fold {number + 1}" for number in range(count)]


def _on_sides(splits: Sequence[Any], names: Sequence[str], sides: Sides) -> Folds:
    """The `splits` of all patterns, limited to the `sides`. Those that test none go."""
    folds, (trains, tests) = [], sides
    for name, split in zip(names, splits, strict=True):
        train, test = map(np.asarray, split)
        if tests[test].any():
            folds.append(Fold(name, train[trains[train]], test[tests[test]]))
    if not folds:
        raise InputError("No pattern is left to test on. Check the options 'train' and 'test'.")
    for fold in folds:
        if np.intersect1d(fold.train, fold.test).size:
            raise OptionError(f"In {fold.name}, cv tests patterns that it trains on. Mend it.")
        if fold.train.size < 2:
            raise InputError(
                f"With {fold.name} held out, fewer than two patterns are left to train on. Train "
                "on more runs or subjects."
            )
    return tuple(folds)


def splits_a_run(folds: Folds, runs: np.ndarray) -> bool:
    """Whether some fold trains and tests on one of `runs`, which has each pattern's."""
    return any(np.intersect1d(runs[fold.train], runs[fold.test]).size for fold in folds)


def inner_folds(runs: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray | None:
    """Each training pattern's inner fold, of whole runs; None if some class cannot be spared."""
    order = np.unique(runs, return_inverse=True)[1]
    for folds in (order % _INNER_FOLDS, order):
        kept = [labels[folds != fold] for fold in range(folds.max() + 1)]
        if all(len(np.unique(rest)) >= max(n_classes, 2) for rest in kept):
            return folds
    return None
