"""The ways to rearrange a design under the null. Number 0 always leaves it as it is."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Rearrangements:
    """All possibilities if there are no more than were `asked` for; else that many random ones."""

    asked: int
    seed: int

    @property
    def possible(self) -> int:
        raise NotImplementedError

    @cached_property
    def exact(self) -> bool:
        return self.possible <= self.asked + 1

    @property
    def count(self) -> int:
        """How many are used, with the observed one."""
        return self.possible if self.exact else self.asked + 1

    def _uniform(self, numbers: slice, width: int) -> np.ndarray:
        """Rows of one long random table, so that batches and threads change nothing."""
        stream = np.random.PCG64(self.seed).advance(numbers.start * width)
        return np.random.Generator(stream).random((numbers.stop - numbers.start, width))


@dataclass(frozen=True, eq=False)
class Flips(Rearrangements):
    """Changes of sign, the same for all maps of one subject."""

    subjects: np.ndarray
    """(maps,) codes from 0."""

    @property
    def possible(self) -> int:
        return 2 ** (int(self.subjects.max()) + 1)

    def signs(self, numbers: slice) -> np.ndarray:
        """(rearrangements, maps) of ±1."""
        width, index = int(self.subjects.max()) + 1, np.arange(numbers.start, numbers.stop)[:, None]
        if self.exact:
            flipped = (index >> np.arange(width)) % 2 == 1
        else:
            flipped = (self._uniform(numbers, width) < 0.5) & (index > 0)
        return 1.0 - 2.0 * flipped[:, self.subjects]


@dataclass(frozen=True, eq=False)
class BlockPermutations(Rearrangements):
    """Permutations within blocks. Exchanging two equal rows of the design is no new possibility."""

    kinds: np.ndarray
    """(maps,) codes, equal for equal rows."""
    blocks: np.ndarray
    """(maps,) codes from 0."""

    @cached_property
    def possible(self) -> int:
        orders = math.prod(map(math.factorial, np.bincount(self.blocks).tolist()))
        _, repeats = np.unique([self.blocks, self.kinds], axis=1, return_counts=True)
        return orders // math.prod(map(math.factorial, repeats.tolist()))

    def orders(self, numbers: slice) -> np.ndarray:
        """(rearrangements, maps): the row of the design that each map is given."""
        if self.exact:
            return self._all_orders[numbers]
        keys = self._uniform(numbers, len(self.blocks))
        orders = np.empty(keys.shape, np.intp)
        orders[:, np.argsort(self.blocks, kind="stable")] = np.argsort(keys + self.blocks, axis=1)
        if numbers.start == 0:
            orders[0] = np.arange(len(self.blocks))
        return orders

    @cached_property
    def _all_orders(self) -> np.ndarray:
        """Grown a map at a time: each partial order branches into the kinds it has left."""
        slots = np.lexsort((self.kinds, self.blocks))
        orders = np.empty((1, 0), np.int32)
        for block in range(self.blocks.max() + 1):
            members = np.flatnonzero(self.blocks == block).astype(np.int32)
            _, first, counts = np.unique(self.kinds[members], return_index=True, return_counts=True)
            left = np.tile(counts, (len(orders), 1))
            for _ in members:
                parent, kind = np.nonzero(left)
                orders, left = np.column_stack([orders[parent], members[first[kind]]]), left[parent]
                left[np.arange(len(kind)), kind] -= 1
        return orders[:, np.argsort(slots)]
