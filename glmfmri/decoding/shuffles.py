"""Shuffled labels, and the p-values that they give."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.inference.shares import share_reaching
from glmfmri.io.memory import require_memory
from glmfmri.notices import Notice

_TIE = 1e-9
_UNLIKELY_Z = 3.3
_ORDERS_TRIED = 500


@dataclass(frozen=True, eq=False)
class Shuffles:
    """`labels` is (1 + permutations, patterns), and its first row is the true labelling."""

    labels: np.ndarray
    exact: bool = False
    """Whether every possible labelling is there once."""
    smallest_p: float = 1.0
    sides: tuple[slice, ...] = (slice(None),)
    """The permutations of each test. Cross-decoding has two: of its training and its test side."""

    @property
    def count(self) -> int:
        return len(self.labels) - 1

    @property
    def notices(self) -> tuple[str, ...]:
        if not self.count or not (self.exact or self.smallest_p > 0.01):
            return ()
        how = "there are few permutations"
        if self.exact:
            fewest = 1 + min(len(self.labels[1:][side]) for side in self.sides)
            how = f"the design allows only {fewest:,} labellings"
        text = f"The smallest possible p is {self.smallest_p:.3g}, because {how}."
        return (Notice("smallest_p", text),)

    def sample(self, most: int) -> np.ndarray:
        """Rows of `labels`: the true one, and at random as many of each side, up to `most`."""
        rng, rows = np.random.default_rng(0), np.arange(1, len(self.labels))
        size = min(most, *(len(rows[side]) for side in self.sides))
        chosen = [np.sort(rng.permutation(rows[side])[:size]) for side in self.sides]
        return np.concatenate([[0], *chosen])

    def p_value(self, observed: ArrayLike, null: np.ndarray) -> np.ndarray:
        """The share of labellings, the true one included, that score at least `observed`.

        With two sides it is the larger share, which is small only if both have information.
        """
        shares = [share_reaching(observed, null[side], _TIE) for side in self.sides]
        return np.asarray(np.maximum(np.max(shares, axis=0), self.smallest_p))

    def family_p(self, observed: ArrayLike, maxima: np.ndarray) -> np.ndarray:
        """p for each place's `observed` score, corrected by the best place of each permutation.

        In cross-decoding, some places may lack information in training and others in testing. Each
        kind has its own false positives, so the null is the better of two permutations, one of each
        side. A side with fewer labellings repeats them, the true one included.
        """
        scores = np.asarray(observed)
        p = self.p_value(scores, maxima)
        if len(self.sides) == 1 or scores.size == 1:
            return p
        count, rng = max(len(maxima[side]) for side in self.sides), np.random.default_rng(0)
        # Enumerated labellings are in order, and their pairs must not be alike.
        sides = [np.append(np.inf, rng.permutation(maxima[side])) for side in self.sides]
        paired = np.max([np.resize(side, count + 1)[1:] for side in sides], axis=0)
        return np.maximum(p, replace(self, sides=(slice(None),)).p_value(scores, paired))


class Draws(NamedTuple):
    """The true labels, how many permutations are wanted, and their seed."""

    labels: np.ndarray
    wanted: int
    seed: int


def shuffle_sides(
    shuffle: Callable[[np.ndarray], Shuffles], trains: np.ndarray, tests: np.ndarray
) -> Shuffles:
    """Shuffle the training patterns alone and the test patterns alone, unless they are the same.

    Shuffling both at once would test only that neither has information, and weights fitted to
    noise often separate test patterns that differ strongly by label. `shuffle` moves the labels of
    the patterns that its argument marks.
    """
    if np.array_equal(trains, tests):
        return shuffle(trains)
    train, test = shuffle(trains), shuffle(tests)
    labels, exact = np.vstack([train.labels, test.labels[1:]]), train.exact and test.exact
    sides = slice(train.count), slice(train.count, None)
    return Shuffles(labels, exact, max(train.smallest_p, test.smallest_p), sides)


def rotate_within(
    draws: Draws, strata: np.ndarray, places: np.ndarray, moving: np.ndarray
) -> Shuffles:
    """Random rotations in time of each stratum's values, which keep their order.

    `places` order a stratum's patterns in time. Those at one place have one value, and keep one.
    """
    values, count, seed = draws
    rng, rotated, total = np.random.default_rng(seed), np.tile(values, (1 + count, 1)), 1
    for stratum in np.unique(strata[moving]):
        rows = np.flatnonzero(strata == stratum)
        _, first, ranks = np.unique(places[rows], return_index=True, return_inverse=True)
        moved = ranks + rng.integers(len(first), size=(count, 1))
        rotated[1:, rows] = values[rows[first]][moved % len(first)]
        total *= len(first)
    return Shuffles(rotated, False, 1 / min(1 + count, total))


def mirror_within(draws: Draws, strata: np.ndarray, moving: np.ndarray) -> Shuffles:
    """Labellings in each of which random strata have their values mirrored in the mean."""
    values, count, seed = draws
    means = (np.bincount(strata, values) / np.bincount(strata))[strata]
    flips = np.random.default_rng(seed).random((count, strata.max() + 1)) < 0.5
    mirrored = np.where(flips[:, strata] & moving, 2 * means - values, values)
    total = 2 ** (len(np.unique(strata[moving])) - int(moving.all()))
    return Shuffles(np.vstack([values, mirrored]), False, 1 / min(1 + count, total))


def shuffle_within(
    draws: Draws, strata: np.ndarray, blocks: np.ndarray | None, moving: np.ndarray
) -> Shuffles:
    """Random labellings, or all of them if there are no more than that. Blocks keep one label.

    `moving` marks the patterns of the strata to shuffle.
    """
    labels, count, seed = draws
    job = f"{count:,} permutations of {len(labels):,} labels"
    require_memory(32 * count * len(labels), job, "Ask for fewer.")
    blocks = np.arange(len(labels)) if blocks is None else blocks
    first = np.unique(blocks, return_index=True)[1]
    true, homes = labels[first], strata[first]
    moved = np.unique(strata[moving])
    members = [np.flatnonzero(homes == stratum) for stratum in moved]
    total = math.prod(count_orders(true[rows]) for rows in members)
    if total == 1:
        raise InputError(
            "No run or fold has two labels to exchange among its training patterns, or none has "
            "among its test patterns, so there is no permutation test. Leave out the permutations."
        )
    exact = total <= count + 1
    shuffled = _every(true, members) if exact else _random(true, members, count, seed)
    ties = _count_renamings(true, homes) if np.isin(homes, moved).all() else 1
    smallest = max(1 / (1 + len(shuffled)), ties / total)
    return Shuffles(np.vstack([true, shuffled])[:, blocks], exact, smallest)


def count_orders(labels: np.ndarray) -> int:
    """How many distinct orders `labels` can have."""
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
    every = np.tile(true, (len(joined), 1))
    every[:, np.concatenate(members)] = joined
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


def order_in_time(
    labels: np.ndarray, strata: np.ndarray, onsets: np.ndarray, unlikely_z: float = _UNLIKELY_Z
) -> str | None:
    """Whether labels "alternate" or "cluster" more than a random order would; None if neither."""
    if np.isnan(onsets).any():
        return None
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    labellings = np.vstack([labels, _random(labels, members, _ORDERS_TRIED, 0)])
    order = np.lexsort([onsets, strata])
    steps = np.diff(labellings[:, order])[:, np.diff(strata[order]) == 0]
    change = (steps**2 if steps.dtype.kind == "f" else steps != 0).sum(axis=1)
    excess = change[0] - change[1:].mean()
    if abs(excess) <= unlikely_z * change[1:].std() + _TIE:
        return None
    return "alternate" if excess > 0 else "cluster"
