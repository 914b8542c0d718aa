"""The vertices of one surface, whose maps are GIFTI files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData
from nibabel.nifti1 import intent_codes

STRUCTURE_KEY = "AnatomicalStructurePrimary"
SIDES = {"CortexLeft": "left", "CortexRight": "right"}
"""The structures of the two hemispheres."""

_STATISTICS = range(2, 25)  # the NIfTI intents of distributions, which GIFTI shares


@dataclass(frozen=True)
class Surface:
    """`structure` is a name such as CortexLeft, if it is known."""

    n_vertices: int
    structure: str | None = None

    extension: ClassVar[str] = ".func.gii"
    noun: ClassVar[str] = "vertices"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_vertices,)

    def __str__(self) -> str:
        return f"{self.n_vertices:,} vertices of {self.structure or 'a surface'}"

    def matches(self, other: object) -> bool:
        """A template's two hemispheres have equally many vertices, so the structure counts too."""
        return (
            isinstance(other, Surface)
            and self.n_vertices == other.n_vertices
            and len({self.structure, other.structure} - {None}) < 2
        )

    def map_image(self, rows: np.ndarray, intent: str, parameters: Sequence[float]) -> GiftiImage:
        """(vertices,) or (k, vertices) as an image with a float32 array for each map."""
        code = intent_codes.code[intent]
        meta = {f"intent_p{k}": str(value) for k, value in enumerate(parameters, 1)}
        meta |= {"Name": intent} if code else {}
        # Measured values hardly shrink, so compressing them would only cost time.
        arrays = [
            GiftiDataArray(row, code if code in _STATISTICS else 0, encoding="B64BIN", meta=meta)
            for row in np.atleast_2d(rows).astype(np.float32, copy=False)
        ]
        described = {STRUCTURE_KEY: self.structure} if self.structure else {}
        return GiftiImage(darrays=arrays, meta=GiftiMetaData(described))
