"""The only place where images become columns and columns become images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError, OptionError
from glmfmri.io.chunked import Layout
from glmfmri.io.grayordinates import Grayordinates, Structure
from glmfmri.io.grid import Grid, gzip_pieces
from glmfmri.io.images import ImageLike
from glmfmri.io.meshes import Mesh, MeshFiles, mesh_for, mesh_paths
from glmfmri.io.nearby import Nearby, find_nearby
from glmfmri.io.series import open_stack
from glmfmri.io.surface import Surface

_INTENTS = {"t": "t test", "F": "f test", "z": "z score", "p": "p value", "effect": "estimate"}


@dataclass(frozen=True, eq=False)
class Space:
    """The voxels, vertices or grayordinates that are analysed, and where they lie.

    `mask` is boolean, with the shape of `layout`: 3-D for a `Grid`, and 1-D for a `Surface`, for
    `Grayordinates` and for plain columns, which have no layout. Columns are in the order of
    `volume[mask]`, as in nilearn.
    """

    mask: np.ndarray = field(repr=False)
    layout: Layout | None = None
    meshes: tuple[Path, ...] = ()
    """The files that give its surfaces their shape, if they are known."""

    @property
    def grid(self) -> Grid | None:
        """The layout, if it is a volume's."""
        return self.layout if isinstance(self.layout, Grid) else None

    @cached_property
    def voxels(self) -> np.ndarray:
        """For each column, its place in a map as files store it: in a volume, x changes fastest."""
        return np.arange(self.mask.size).reshape(self.mask.shape, order="F")[self.mask]

    @property
    def n_columns(self) -> int:
        return len(self.voxels)

    @cached_property
    def structures(self) -> tuple[Structure, ...]:
        """The surfaces and grids that the columns lie on, from which neighbours follow.

        A volume or GIFTI file has one, a CIFTI file several, and plain columns none. Each lists
        only its columns of this space, which may be none.
        """
        layout, columns = self.layout, np.arange(self.n_columns)
        if isinstance(layout, Grid):
            return (Structure("volume", columns, self.voxels, grid=layout),)
        if isinstance(layout, Surface):
            name = layout.structure or "surface"
            return (Structure(name, columns, self.voxels, layout.n_vertices),)
        parts = [part.only(self.mask[part.columns]) for part in layout.structures] if layout else []
        numbers = np.cumsum(self.mask) - 1
        return tuple(replace(part, columns=numbers[part.columns]) for part in parts)

    @property
    def parcels(self) -> Grayordinates | None:
        """The layout, if its columns are parcels."""
        layout = self.layout
        return layout if isinstance(layout, Grayordinates) and not layout.is_dense else None

    @cached_property
    def dense(self) -> tuple["Space", np.ndarray]:
        """For parcels, the space of their voxels and vertices, and each one's column in this."""
        assert self.parcels is not None
        layout, owners = self.parcels.within
        inside = self.mask[owners]
        return Space(inside, layout, self.meshes), (np.cumsum(self.mask) - 1)[owners[inside]]

    @cached_property
    def anatomy(self) -> tuple[Structure, ...]:
        """The `structures`, or the surfaces and the grid that parcels lie on.

        There a parcel's column is listed once for each of its vertices and voxels.
        """
        if self.parcels is None:
            return self.structures
        dense, owners = self.dense
        return tuple(replace(part, columns=owners[part.columns]) for part in dense.structures)

    @property
    def surfaces(self) -> list[Structure]:
        """The parts of the `anatomy` that are made of vertices."""
        return [part for part in self.anatomy if part.n_vertices]

    def with_meshes(self, files: MeshFiles) -> "Space":
        """The same columns on these meshes, which are read and checked. With none, it is itself."""
        if not (paths := mesh_paths(files)) or paths == self.meshes:
            return self
        if not self.surfaces:
            raise OptionError("A mesh was given, but these data have no surface. Leave it out.")
        space = replace(self, meshes=paths)
        _ = space.mesh_of
        return space

    @cached_property
    def mesh_of(self) -> dict[str, Mesh]:
        """The mesh of each surface, by the structure's name. It is empty without meshes."""
        parts = self.surfaces if self.meshes else []
        return {part.name: Mesh.of(part, mesh_for(part, parts, self.meshes)) for part in parts}

    def check_distances(self, purpose: str) -> None:
        """Raise unless the distances between columns are known. `purpose` starts the message."""
        if not self.structures or not all(p.grid or p.n_vertices for p in self.structures):
            raise OptionError(
                f"{purpose} needs distances in mm, and {self.layout or 'the columns of an array'} "
                "have no geometry. Leave it out, or give volumes, surfaces or dense CIFTI data."
            )
        if self.surfaces and not self.mesh_of:
            raise OptionError(
                f"{purpose} needs the shape of the surface, for {self.layout}. Give its "
                "midthickness file, or one for each hemisphere, as the option mesh (--mesh)."
            )

    def nearby(self, radius: float, columns: np.ndarray | None = None) -> Nearby:
        """The columns within `radius` mm of each, and never those of another structure.

        Between vertices the distance is along the mesh. With `columns`, in rising order, only they
        are centres, members and stepping stones, and they are numbered from 0.
        """
        self.check_distances("A neighbourhood")
        chosen = np.arange(self.n_columns) if columns is None else columns
        reach = radius * (1 + 1e-5)  # coordinates are stored as float32
        return find_nearby(self.structures, self.mesh_of, chosen, reach)

    @property
    def noun(self) -> str:
        """What the columns are: voxels, vertices, grayordinates or parcels."""
        return (self.layout or Grid).noun

    @property
    def extension(self) -> str:
        """The ending of a file that holds what `encode` returns, or else maps as plain arrays."""
        return self.layout.extension if self.layout else ".npy"

    def to_image(
        self, values: ArrayLike, intent: str | None = None, parameters: Sequence[float] = ()
    ) -> Any:
        """(columns,) or (k, columns) as a float32 NIfTI, GIFTI or CIFTI image, NaN outside.

        `intent` is "t", "F", "z", "p", "effect" or any of nibabel's names for a NIfTI intent.
        `parameters` are its degrees of freedom: one for t, two for F, none where they vary.
        """
        layout, rows = self._require_layout(), np.asarray(values)
        if rows.ndim not in (1, 2) or rows.shape[-1] != self.n_columns:
            raise InputError(
                f"Values of shape {rows.shape} cannot fill a mask of {self.n_columns} {self.noun}. "
                "Give one value for each, or a row of them for each map."
            )
        maps = np.full((*rows.shape[:-1], self.mask.size), np.nan, np.float32)
        with np.errstate(over="ignore"):
            maps[..., self.voxels] = rows
        return layout.map_image(maps, _INTENTS.get(intent or "", intent or "none"), parameters)

    def to_columns(self, image: ImageLike) -> np.ndarray:
        """An image with this layout as float64: (columns,) for one map, else (maps, columns).

        Plain columns have no layout, and their maps are read from .npy files.
        """
        if self.layout is None and isinstance(image, Path) and image.suffix == ".npy":
            return np.load(image, allow_pickle=False)[..., self.voxels]
        layout, stack = self._require_layout(), open_stack(image, "map")
        if not layout.matches(stack.layout):
            raise InputError(
                f"{stack.name} ({stack.layout}) is not on the data's grid ({layout}). Resample it."
            )
        rows = stack.scaled(self.voxels)
        return rows[0] if len(rows) == 1 else rows

    def mask_image(self) -> Any:
        """The mask as an image of 0 and 1: uint8 for a volume."""
        inside = self.mask.ravel(order="F").astype(np.uint8)
        return self._require_layout().map_image(inside, "none", ())

    def points(self, part: Structure) -> np.ndarray | None:
        """Where the columns of one of the `structures` lie, if known: (columns, 3) in mm."""
        if part.grid and part.grid.is_oriented:
            return part.grid.in_mm(part.places)
        if part.n_vertices and self.meshes:
            return self.mesh_of[part.name].points[part.places]
        return None

    def coordinates(self, column: int) -> tuple[float, float, float] | None:
        """Where a column lies, in mm; None unless it is a voxel or a vertex of a known mesh."""
        points = self.points(self._alone(column)) if self.layout else None
        return None if points is None else tuple(points[0].tolist())

    def place(self, column: int) -> str:
        """Where a column lies, in words, such as "vertex 17 of CortexLeft". Numbers start at 0."""
        if self.layout is None:
            return f"column {self.voxels[column]}"
        part = self._alone(column)
        if part.n_vertices:
            of_structure = "" if part.name == "surface" else f" of {part.name}"
            return f"vertex {part.places[0]}{of_structure}"
        if part.grid is None:
            return part.name
        if (coordinates := self.coordinates(column)) is None:
            return "voxel " + ", ".join(map(str, part.grid.indices(part.places)[0]))
        in_mm = ", ".join(str(round(mm)) for mm in coordinates) + " mm"
        return in_mm if self.grid else f"{in_mm} in {part.name}"

    def _alone(self, column: int) -> Structure:
        """The structure that holds a column, cut down to that column."""
        part = next(part for part in self.structures if column in part.columns)
        return part.only(part.columns == column)

    def encode(self, image: Any) -> bytes:
        """The content of an image's file. Safe to call from several threads."""
        return b"".join(gzip_pieces([image.to_bytes()])) if self.grid else image.to_bytes()

    def _require_layout(self) -> Layout:
        if self.layout is None:
            raise InputError(
                "These data came as an array, so they have no place in an image. Use the arrays of "
                "results, or give the BOLD data as a file or a nibabel image."
            )
        return self.layout
