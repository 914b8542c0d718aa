"""Labels shuffled within runs, and the p-values that they give."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.io.memory import require_memory

_TIE = 1e-9
_UNLIKELY_Z = 3.3


@dataclass(frozen=True, eq=False)
class Shuffles:
    """`labels` is (1 + permutations, patterns), and its first row is the true labelling."""

    labels: np.ndarray
    exact: bool = False
    """Whether every possible labelling is there once."""
    smallest_p: float = 1.0
    notices: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(self.labels) - 1

    def p_value(self, observed: ArrayLike, null: np.ndarray) -> np.ndarray:
        """The share of all labellings, the true one included, that score at least `observed`."""
        scores = np.asarray(observed)
        below = np.searchsorted(np.sort(null), scores - _TIE)
        p = np.maximum((1 + len(null) - below) / (1 + len(null)), self.smallest_p)
        return np.where(np.isnan(scores), np.nan, p)


def shuffle_within(
    labels: np.ndarray, strata: np.ndarray, blocks: np.ndarray | None, count: int, seed: int
) -> Shuffles:
    """`count` random labellings, or all of them if there are no more. Blocks keep one label."""
    if not count:
        return Shuffles(labels[None])
    require_memory(
        32 * count * len(labels),
        f"{count:,} permutations of {len(labels):,} labels",
        "Ask for fewer.",
    )
    blocks = np.arange(len(labels)) if blocks is None else blocks
    first = np.unique(blocks, return_index=True)[1]
    true, homes = labels[first], strata[first]
    members = [np.flatnonzero(homes == stratum) for stratum in np.unique(homes)]
    total = math.prod(_count_orders(true[rows]) for rows in members)
    if total == 1:
        raise InputError(
            "No run has two labels to exchange among its training or its test patterns, so there "
            "is no permutation test. Leave out the permutations."
        )
    exact = total <= count + 1
    shuffled = _every(true, members) if exact else _random(true, members, count, seed)
    smallest = max(1 / (1 + len(shuffled)), _count_renamings(true, homes) / total)
    notices = []
    if exact or smallest > 0.01:
        how = f"the runs allow only {total:,} labellings" if exact else "there are few permutations"
        notices.append(f"The smallest possible p is {smallest:.3g}, because {how}.")
    return Shuffles(np.vstack([true, shuffled])[:, blocks], exact, smallest, tuple(notices))


def _count_orders(labels: np.ndarray) -> int:
    repeats = np.unique(labels, return_counts=True)[1]
    return math.factorial(len(labels)) // math.prod(map(math.factorial, repeats))


def _count_renamings(labels: np.ndarray, strata: np.ndarray) -> int:
    """Labellings that only swap the names of classes, and so tie with the true one."""
    if labels.dtype.kind == "f":
        return 1
    layouts = Counter(np.sort(strata[labels == code]).tobytes() for code in np.unique(labels))
    return math.prod(map(math.factorial, layouts.values()))


def _random(true: np.ndarray, members: list[np.ndarray], count: int, seed: int) -> np.ndarray:
    rng, shuffled = np.random.default_rng(seed), np.tile(true, (count, 1))
    for rows in members:
        shuffled[:, rows] = rng.permuted(shuffled[:, rows], axis=1)
    return shuffled


def _every(true: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    choices = itertools.product(*(_orders(true[rows]) for rows in members))
    joined = np.array([np.concatenate(choice) for choice in choices])
    every = joined[:, np.argsort(np.concatenate(members))]
    return every[(every != true).any(axis=1)]


def _orders(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Each distinct order of `labels`: every place for one value, with every order of the rest."""
    if not labels.size:
        yield labels
        return
    rest = labels[labels != labels[0]]
    for places in itertools.combinations(range(len(labels)), len(rest)):
        for order in _orders(rest):
            arranged = np.full_like(labels, labels[0])
            arranged[list(places)] = order
            yield arranged


def order_notices(
    labellings: np.ndarray, strata: np.ndarray, onsets: np.ndarray, target: str
) -> list[str]:
    """Warn if neighbours in time are more alike or unlike than the shuffles ever make them."""
    if len(labellings) < 20 or np.isnan(onsets).any():
        return []
    order = np.lexsort([onsets, strata])
    steps = np.diff(labellings[:1000, order])[:, np.diff(strata[order]) == 0]
    change = (steps**2 if steps.dtype.kind == "f" else steps != 0).sum(axis=1)
    excess = change[0] - change[1:].mean()
    if abs(excess) <= _UNLIKELY_Z * change[1:].std() + _TIE:
        return []
    return [
        f"The order of trials is not random: labels {'alternate' if excess > 0 else 'cluster'} in "
        "time. Neighbouring estimates share noise, so shuffling single trials can give too small "
        f"a p. Set the option 'blocks' to a column of blocks, or to {target!r} to swap whole "
        "classes within each run."
    ]
