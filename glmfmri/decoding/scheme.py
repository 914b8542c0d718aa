"""How patterns are grouped, held out and shuffled."""

import itertools
from dataclasses import dataclass

import numpy as np

from glmfmri.decoding.covariates import Covariate
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.labels import Labelled
from glmfmri.decoding.shuffles import Shuffles
from glmfmri.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class Scheme:
    """Arrays have an entry for each pattern in use."""

    runs: np.ndarray
    """Indices into `run_names`. Classes count equally within each. Between subjects, these are the
    levels of a covariate such as the site, or else all the same."""
    run_names: np.ndarray
    strata: np.ndarray
    """What is centred and shuffled together: a run, or its training or test side. Between subjects,
    it is a fold's part of a site."""
    units: np.ndarray
    """What the inner folds keep whole: runs, subjects, or stratified sets of subjects."""
    folds: tuple[Fold, ...]
    centred: bool
    shuffles: Shuffles
    covariates: tuple[Covariate, ...] = ()
    covariate_design: np.ndarray | None = None
    """(patterns, columns), if there are covariates."""
    scored_within: str | None = None
    """Between subjects, the covariate whose levels are the `runs`."""
    fold_of: np.ndarray | None = None
    """Between subjects, each pattern's test fold; all 0 if folds overlap or test one subject."""

    @property
    def tested(self) -> np.ndarray:
        """The test patterns of each fold in turn."""
        return np.concatenate([fold.test for fold in self.folds])

    def covariates_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The covariates' design (rows, columns), if there is one."""
        return None if self.covariate_design is None else self.covariate_design[rows]


def refuse_missing_classes(labelled: Labelled, folds: tuple[Fold, ...]) -> None:
    """Refuse folds in which a class is not trained on, and a class that none tests."""
    labels, classes, unit = labelled.labels, labelled.classes, labelled.unit

    def absent(rows: np.ndarray) -> str:
        return listing(classes[code] for code in np.setdiff1d(range(len(classes)), labels[rows]))

    for fold in folds:
        if missing := absent(fold.train):
            raise InputError(
                f"With {fold.name} held out, no pattern of {missing} is left to train on. Each "
                f"class must be in at least two {unit}: check its spelling, or choose the classes."
            )
    if missing := absent(np.concatenate([fold.test for fold in folds])):
        raise InputError(
            f"No pattern of {missing} is ever tested. Choose classes that are in both the training "
            "and the test patterns."
        )


def refuse_lost_classes(shuffles: Shuffles, folds: tuple[Fold, ...]) -> None:
    """Refuse permutations that leave some fold without a class to train on."""
    for fold, code in itertools.product(folds, np.unique(shuffles.labels[0])):
        if not (shuffles.labels[:, fold.train] == code).any(axis=1).all():
            raise InputError(
                f"A permutation moves a whole class out of the training patterns of {fold.name}. "
                "Use a splitter that keeps runs whole, or none."
            )
