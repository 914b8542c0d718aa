"""The named maps, tables and arrays that a result consists of, and their files.

Each output has a `name`, by which programs ask for it, and a `stem`: the name of its file, less the
job's entities and the extension. An output with no stem is not saved.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from glmfmri.io.space import Space
from glmfmri.io.stacks import encode_stack
from glmfmri.parallel import map_threads
from glmfmri.results.arrays import write_arrays
from glmfmri.results.folder import Transaction
from glmfmri.results.roles import Role, Sided
from glmfmri.version import __version__

_WRITTEN_AT_ONCE = 16
_GENERATOR = {"Name": "glmfmri", "Version": __version__}


@dataclass(frozen=True, eq=False)
class Map:
    """A value for each column of a space, or a stack of such maps.

    Data that came as arrays have no image. Their maps are saved as .npy files.
    """

    stem: str
    values: np.ndarray | Callable[[], Any]
    """(columns,) or (maps, columns). Or a function that makes the image when it is needed."""
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    """The content of its JSON file: the Description, the Units unless it has none, and so on."""
    _: KW_ONLY
    name: str = ""
    label: str = ""
    """What its colour bar says. A standard report draws the maps that have a label."""
    shown: np.ndarray | None = None
    """(columns,): where `plot` draws it. By default everywhere."""
    rows: Sequence[str] = ()
    """The names of a stack's maps, by which `image` gives one of them."""
    intent: str | None = None
    """As `Space.to_image` takes it."""
    offer: str = ""
    """What the group level calls it. Only a map that has this name is offered."""
    sided: Sided = "two"
    """It is "positive" if only signal lifts the values above 0. Their mean is tested one-sided."""

    def image(self, space: Space) -> Any:
        image = self.values() if callable(self.values) else space.to_image(self.values, self.intent)
        image.extra["Sided"] = self.sided  # so that a group model knows scores in memory too
        return image

    def columns(self, space: Space) -> np.ndarray:
        return space.to_columns(self.values()) if callable(self.values) else self.values

    def write(self, out: Transaction, stem: str, space: Space) -> tuple[str, Role]:
        """Stage its files, and return the name and the role of the main one."""
        file = stem + space.extension
        if space.layout is None:
            values = self.columns(space)
            whole = np.full((*values.shape[:-1], space.mask.size), np.nan)
            whole[..., space.voxels] = values
            _write_npy(out, file, whole)
        elif callable(self.values) or self.values.ndim == 1:
            out.write_bytes(file, space.encode(self.image(space)))
        else:
            with out.writing(file) as stream:
                stream.writelines(encode_stack(space, self.values, self.intent or "none"))
        units = {"Units": self.sidecar.get("Units", "unitless")}
        out.write_json(f"{stem}.json", {**self.sidecar, **units, "GeneratedBy": [_GENERATOR]})
        declared = {key: value for key, value in vars(self).items() if key in Role.model_fields}
        return file, Role(kind="map", **declared)


@dataclass(frozen=True, eq=False)
class Mask:
    """Which places the columns are. Without one, they are those where the first map has values."""

    stem: str = "mask"
    name: str = "mask"

    def write(self, out: Transaction, stem: str, space: Space) -> tuple[str, Role]:
        file = stem + space.extension
        if space.layout is None:
            _write_npy(out, file, space.mask)
        else:
            out.write_bytes(file, space.encode(space.mask_image()))
        return file, Role(kind="mask", name=self.name)


@dataclass(frozen=True, eq=False)
class _Named:
    stem: str
    values: Any
    _: KW_ONLY
    name: str


class Tsv(_Named):
    """A table. Its `values` are a DataFrame, whose index is not saved."""

    def write(self, out: Transaction, stem: str, space: Space) -> tuple[str, Role]:
        out.write_table(f"{stem}.tsv", self.values)
        text = self.values.select_dtypes(exclude=["number", "bool"]).columns.map(str)
        return f"{stem}.tsv", Role(kind="table", name=self.name, text=tuple(text))


class Arrays(_Named):
    """Arrays that are no maps. Its `values` are a dict of them."""

    def write(self, out: Transaction, stem: str, space: Space) -> tuple[str, Role]:
        write_arrays(out, f"{stem}.npz", self.values)
        return f"{stem}.npz", Role(kind="arrays", name=self.name)


class Json(_Named):
    """Plain `values`, such as a dict of scores."""

    def write(self, out: Transaction, stem: str, space: Space) -> tuple[str, Role]:
        out.write_json(f"{stem}.json", self.values)
        return f"{stem}.json", Role(kind="json", name=self.name)


Output = Map | Mask | Tsv | Arrays | Json


def write_outputs(
    out: Transaction, space: Space, outputs: Iterable[Output], prefix: str = ""
) -> None:
    """Stage the files of `outputs`, whose names start with `prefix`, and record their roles.

    A few are taken at a time, so a generator can yield more maps than memory would hold.
    """
    waiting = (output for output in outputs if output.stem)
    while batch := list(islice(waiting, _WRITTEN_AT_ONCE)):
        written = map_threads(lambda output: output.write(out, prefix + output.stem, space), batch)
        out.roles |= {file: role for file, role in written if role.name}


def _write_npy(out: Transaction, name: str, values: np.ndarray) -> None:
    with out.writing(name) as file:
        np.save(file, values, allow_pickle=False)
