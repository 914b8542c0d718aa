"""What can be thresholded besides a contrast: a saved map, or another program's z, t or F."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from nibabel.filebasedimages import FileBasedImage
from pydantic import Field, model_validator
from scipy import special

from glmfmri.errors import InputError, OptionError
from glmfmri.glm import Contrast
from glmfmri.io.entities import parse_entities
from glmfmri.io.images import ImageLike
from glmfmri.io.maps import read_maps
from glmfmri.io.series import Series, open_stack
from glmfmri.io.sidecars import read_sidecar, sidecar_path
from glmfmri.options import Options, Several
from glmfmri.paths import user_path
from glmfmri.results.contrasts import load_contrast

# A name that ends as zstat1, faces_z or faces_zmap do. Enhanced by TFCE, z is z no more.
_NAMED_Z = re.compile(
    r"(?!.*tfce)((.*[_. ])?z|(.*[-_. ])?z[-_]?(f?stat|map|score)s?\d*)", re.IGNORECASE
)
_Z_OF_F = re.compile(r".*zfstat", re.IGNORECASE)
_SIDECAR_KEYS = ("Statistic", "StatisticType", "map_type")
_DOF_COUNTS = {"z": 0, "t": 1, "F": 2}
_FEW = 30  # values, whose range says little


class StatisticOptions(Options):
    """What another program's map holds, where its file does not say.

    >>> StatisticOptions(statistic="t", dof=19).dof
    (19.0,)
    """

    statistic: Literal["z", "t", "F"] | None = None
    """What other programs' maps hold. By default what a map's header, sidecar or name says."""

    dof: Several[Annotated[float, Field(gt=0)]] = ()
    """The degrees of freedom of such a map: one number for t, and two for F."""

    @model_validator(mode="after")
    def _fits_statistic(self) -> Self:
        if self.dof and len(self.dof) != _DOF_COUNTS[self.statistic or "z"]:
            raise ValueError("Give dof with statistic: one number for t, and two for F.")
        return self


@dataclass(frozen=True, repr=False, eq=False)
class StatMap(Contrast):
    """A test of which only the statistic is known. Its effect is NaN."""


@dataclass(frozen=True, repr=False, eq=False)
class ZMap(StatMap):
    """A test of which only z is known. That is its `stat`, and its effect is NaN."""

    @cached_property
    def _p_and_z(self) -> tuple[np.ndarray, np.ndarray]:
        return special.ndtr(-self.stat), self.stat


def as_contrast(source: Contrast | ImageLike, stated: StatisticOptions) -> Contrast:
    """A contrast as it is, the contrast of a map that glmfmri saved, or another program's map."""
    if not isinstance(source, Contrast | str | os.PathLike | FileBasedImage):
        raise InputError(
            f"A {type(source).__name__} is not a test. Give fit.contrast(...), or a z, t or F map "
            "as a path or a nibabel image."
        )
    if isinstance(source, str | os.PathLike) and is_saved_contrast(user_path(source)):
        try:
            source = load_contrast(source)
        except OptionError as error:
            call = f"gf.load_contrast({str(source)!r}, ...)"
            raise OptionError(f"{error} Do that in {call}, and give its result here.") from None
    if not isinstance(source, Contrast):
        return _read_map(source, stated)
    if stated.statistic:
        raise OptionError(
            f"statistic is for other programs' maps, and {source.expression!r} is glmfmri's own. "
            "Leave the option out, or threshold the two kinds apart."
        )
    return source


def is_saved_contrast(path: Path) -> bool:
    """Whether glmfmri wrote the file, or this is an output folder."""
    return path.is_dir() or path.suffix == ".json" or "Expression" in read_sidecar(path)


def _read_map(source: ImageLike, stated: StatisticOptions) -> StatMap:
    """Zeros count as untested, since most programs fill the outside of the brain with them."""
    stack = open_stack(source, "map")
    if stack.n_volumes > 1:
        raise InputError(f"{stack.name} holds {stack.n_volumes} maps. {stack.how_to_choose}")
    statistic, dof = _statistic_of(stack, stated)
    maps = read_maps(source)
    name, values = Path(stack.name).name, maps.values[0].astype(float)
    if len(values) > _FEW:
        _check_values(name, statistic, values)
    kind: Any = "F" if statistic == "F" or _Z_OF_F.match(name) else "t"
    unknown = np.full(len(values), np.nan)
    error_dof = np.full(len(values), dof[-1] if dof else np.inf)
    numerator: Any = dof[0] if statistic == "F" else 1
    fields = name, kind, unknown, unknown, values, error_dof, maps.space, statistic, numerator
    return (ZMap if statistic == "z" else StatMap)(*fields, notices=maps.notices)


def _statistic_of(stack: Series, stated: StatisticOptions) -> tuple[str, tuple[float, ...]]:
    """The map's statistic and degrees of freedom. The user decides where the file does not."""
    said = {"header": stack.header.statistic}
    sidecar = read_sidecar(stack.path) if stack.path else {}
    for key in sidecar.keys() & _SIDECAR_KEYS:  # as in "Z map" or "TStatistic"
        word = re.sub(r"[ _-]?(map|score|stat(istic)?)$", "", str(sidecar[key]).lower())
        said["sidecar"] = "F" if word == "f" else word
    if stack.path:
        stem = sidecar_path(stack.path).stem
        said["name"] = parse_entities(stem).get("stat", "z" if _NAMED_Z.fullmatch(stem) else None)
    kinds = set(filter(None, said.values()))
    if stated.statistic and (not kinds or stated.statistic in kinds):
        kinds = {stated.statistic}
    statistic: str = min(kinds, default="")
    if kinds != {stated.statistic or statistic} or statistic not in _DOF_COUNTS:
        says = " and ".join(f"its {place} says {kind!r}" for place, kind in said.items() if kind)
        remedy = " If the file is wrong, also put stat-z, stat-t or stat-F in its name."
        raise InputError(
            f"{stack.name} is not known to be a z, t or F map: {says or 'the file does not say'}. "
            "If it is one, give statistic (--statistic z), and for t or F also dof (--statistic t "
            f"--dof 19).{remedy if says else ''} Effects, p and TFCE maps cannot be thresholded."
        )
    dof = stated.dof or (stack.header.dof if stack.header.statistic == statistic else ())
    if len(dof) < _DOF_COUNTS[statistic]:
        raise InputError(
            f"{stack.name} holds {statistic}, but does not give its degrees of freedom. Give "
            f"statistic and dof, as in --statistic {'t --dof' if statistic == 't' else 'F --dof 2'}"
            " 19, or give the z map of that test."
        )
    return statistic, dof[: _DOF_COUNTS[statistic]]


def _check_values(name: str, statistic: str, values: np.ndarray) -> None:
    """A mask or a p map that was computed from a statistic often keeps its header."""
    if np.array_equal(values, values.round()) or (values.min() > 0 and values.max() <= 1):
        raise InputError(
            f"{name} is not a {statistic} map, going by its values, which are whole numbers as in "
            f"a mask, or lie between 0 and 1 as p does. Give the {statistic} map of that test."
        )
    if np.abs(values).min() > 1:
        raise InputError(
            f"{name} has no value between −1 and 1 besides 0, so it has been thresholded already "
            "and the number of tests is unknown. Give the unthresholded map."
        )
