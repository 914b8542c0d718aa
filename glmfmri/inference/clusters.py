"""Which columns touch, and the clusters and enhanced maps that follow from it."""

import itertools
from dataclasses import dataclass

import numpy as np

from glmfmri.errors import InputError

NONE = -1
MOST_NEIGHBOURS = 100
_STEPS_APART = {6: 1, 18: 2, 26: 3}


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours:
    """Row k of `table` (columns, most neighbours) lists the columns that touch k, then `NONE`."""

    table: np.ndarray
    extents: np.ndarray
    """(columns,) what each adds to a cluster: 1 in a volume, and its area where there is a mesh."""
    extent_power: float = 0.5
    """TFCE's E: by convention 0.5 in volumes and 1 on surfaces."""

    @classmethod
    def of_voxels(cls, indices: np.ndarray, connectivity: int = 6) -> "Neighbours":
        """From each column's place in a grid, (columns, 3)."""
        shape = indices.max(axis=0, initial=0) + 3  # an empty rim keeps every step inside
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        places = (indices + 1) @ strides
        columns = np.full(shape.prod(), NONE, np.int32)
        columns[places] = np.arange(len(places))
        steps = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
        apart = np.abs(steps).sum(axis=1)
        steps = steps[(apart > 0) & (apart <= _STEPS_APART[connectivity])]
        table = np.column_stack([columns.take(places + step) for step in steps @ strides])
        return cls(table, np.ones(len(places)))

    @classmethod
    def of_faces(cls, faces: np.ndarray, areas: np.ndarray) -> "Neighbours":
        """From triangles, (faces, 3) vertex numbers from 0, and the area of every vertex."""
        vertices = len(areas)
        ends = faces.astype(np.int64)[:, list(itertools.permutations(range(3), 2))].reshape(-1, 2)
        first, second = np.divmod(np.unique(ends @ [vertices, 1]), vertices)
        slot = np.arange(len(first)) - np.searchsorted(first, first)
        if (most := slot.max(initial=0) + 1) > MOST_NEIGHBOURS:
            raise InputError(
                f"Vertex {first[slot.argmax()]} of the mesh has {most:,} neighbours, and the limit "
                f"is {MOST_NEIGHBOURS}. Give a mesh of the cortex."
            )
        table = np.full((vertices, most), NONE, np.int32)
        table[first, slot] = second
        return cls(table, areas, extent_power=1.0)

    @classmethod
    def apart(cls, parts: "list[tuple[np.ndarray, Neighbours]]", columns: int) -> "Neighbours":
        """Structures that do not touch, each with the columns that it fills."""
        table = np.full((columns, max(part.table.shape[1] for _, part in parts)), NONE, np.int32)
        extents = np.zeros(columns)
        for places, part in parts:
            extents[places] = part.extents
            table[places, : part.table.shape[1]] = np.append(places, NONE)[part.table]
        return cls(table, extents, max(part.extent_power for _, part in parts))

    def among(self, columns: np.ndarray) -> "Neighbours":
        """The same for these columns alone, numbered in the order given."""
        numbers = np.full(len(self.table) + 1, NONE, np.int32)
        numbers[columns] = np.arange(len(columns))
        table = numbers.take(self.table.take(columns, axis=0))
        return Neighbours(table, self.extents[columns], self.extent_power)

    def label(self, columns: np.ndarray, layers: np.ndarray) -> np.ndarray:
        """A cluster number from 0 for each of `columns`. Only those in one layer are joined.

        Layers keep the two signs apart, and let many maps be labelled at once.
        """
        width = len(self.table) + 1
        keys = layers.astype(np.int64) * width + columns
        order = np.argsort(keys, kind="stable")
        keys, columns = keys[order], columns[order]
        touching = self.table.take(columns, axis=0)
        first, slot = np.nonzero(touching > columns[:, None])
        wanted = keys[first] - columns[first] + touching[first, slot]
        second = np.searchsorted(keys, wanted)
        joined = keys.take(second, mode="clip") == wanted
        labels = np.empty(len(keys), np.intp)
        labels[order] = _components(len(keys), first[joined], second[joined])
        return labels

    def enhance(self, z: np.ndarray) -> np.ndarray:
        """TFCE(v) = ∫ extent(v, h)^E h² dh from 0 to |z(v)|, exactly, for one map (columns,)."""
        from glmfmri.inference.tfce import enhance  # numba is slow to import

        return enhance(z, self.table, self.extents, self.extent_power)


def _components(nodes: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Connected components, by hooking each root to its lowest neighbour and shortening paths.

    Importing SciPy's would take longer than the whole threshold of a first-level map.
    """
    root = np.arange(nodes)
    while len(first):
        np.minimum.at(root, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(shorter := root[root], root):
            root = shorter
        first, second = root[first], root[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return (np.cumsum(root == np.arange(nodes)) - 1)[root]
