"""The maps given to a group model, and what their names say about them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.filebasedimages import FileBasedImage
from nibabel.nifti1 import Nifti1Pair

from glmfmri.design.cells import label
from glmfmri.errors import InputError, listing
from glmfmri.glm import Contrast
from glmfmri.io.entities import parse_entities
from glmfmri.io.series import open_stack
from glmfmri.io.sidecars import sidecar_path

ENTITY_COLUMNS = {"ses": "session", "task": "task", "acq": "acquisition", "run": "run"}
ENTITY_COLUMNS |= {"contrast": "contrast"}
NATIVE_SPACES = ("T1w", "T2w", "anat", "func", "boldref", "scanner", "individual", "fsnative")
SUBJECT_PREFIX = r"(?:sub-|(?:sub|subj|subject|participant)[-_ ]?(?=\d))"

_SUBJECT = re.compile(rf"(?<![a-z0-9]){SUBJECT_PREFIX}(?:[a-z]+-(?=\d))?[a-z0-9]+", re.IGNORECASE)
_NOT_EFFECTS = re.compile(
    r"(?<![A-Za-z])(varcope|spmF_|ResMS|z?fstat\d|thresh_zstat|RPV\.|ess_\d|sigmasquareds)"
    r"|(?<![A-Za-z])stat-(variance|betweenVariance|p|F|dof|coverage)[_.]|_(thresholded|pvalues)\."
    r"|effect_variance"
)
_STATISTICS = re.compile(r"(?<![A-Za-z])(spmT_|[zt]_?(stat|map|score)|stat-[tz][_.])")
_STATISTIC_INTENTS = ("t test", "z score")


@dataclass(frozen=True, eq=False)
class Source:
    """One map: a path, an image, an array or a `Contrast`; or one row of `stacked` data."""

    data: Any
    name: str
    path: Path | None = None
    key: str | None = None
    """The subject's label, if the maps came as a dict."""
    stacked: bool = False

    @cached_property
    def subject(self) -> str | None:
        """The key, or a label like sub-01 in the file's name or else in the nearest folder's."""
        parts = reversed(self.path.parts) if self.path else ()
        return self.key or next((found[0] for found in map(_SUBJECT.search, parts) if found), None)

    @cached_property
    def entities(self) -> dict[str, str]:
        if self.path is None:
            return {}
        sessions = [part for part in self.path.parts[-4:-1] if part.startswith("ses-")]
        return parse_entities("_".join([*sessions, self.path.name]))

    @cached_property
    def kind(self) -> str:
        """What tells of its content: a stat entity, or else the file's whole name."""
        stat = self.entities.get("stat")
        return f"stat-{stat}_" if stat else self.path.name if self.path else ""

    @cached_property
    def is_statistic(self) -> bool:
        """Whether its name, or the header of an image in memory, says that it holds t or z."""
        if self.path:
            return bool(_STATISTICS.search(self.kind))
        is_nifti = isinstance(self.data, Nifti1Pair)
        return is_nifti and self.data.header.get_intent()[0] in _STATISTIC_INTENTS


def list_sources(maps: Any) -> list[Source]:
    """A `Source` for each map of a list, of a dict by subject, or of one 4-D image or array."""
    if isinstance(maps, Mapping):
        several = {key: m if isinstance(m, list | tuple) else [m] for key, m in maps.items()}
        pairs = [(label(key), item) for key, items in several.items() for item in items]
        return [_source(item, f"the map of {key}", key) for key, item in pairs]
    if isinstance(maps, pd.DataFrame):
        raise InputError("Give the maps first and the table second: fit_group(maps, table).")
    is_one = isinstance(maps, str | os.PathLike | FileBasedImage | np.ndarray)
    listed = [maps] if is_one or not isinstance(maps, Iterable) else _without_companions(list(maps))
    if len(listed) == 1 and not isinstance(listed[0], Contrast):
        stack = open_stack(listed[0], "map")
        if stack.n_volumes > 1:
            names = (f"{stack.name}, map {k + 1}" for k in range(stack.n_volumes))
            return [Source(listed[0], name, stacked=True) for name in names]
    return [_source(item, f"map {number}") for number, item in enumerate(listed, 1)]


def _without_companions(maps: list[Any]) -> list[Any]:
    """A pattern such as con_* also catches each image's sidecar or Analyze header."""
    paths = [Path(item) if isinstance(item, str | os.PathLike) else None for item in maps]
    images = [path for path in paths if path and path.suffix != ".json"]
    companions = {sidecar_path(path) for path in images}
    companions |= {path.with_suffix(".hdr") for path in images if path.suffix == ".img"}
    return [item for item, path in zip(maps, paths, strict=True) if path not in companions]


def _source(data: Any, name: str, key: str | None = None) -> Source:
    file = data.get_filename() if isinstance(data, FileBasedImage) else data
    if isinstance(file, str | os.PathLike):
        return Source(data, os.fspath(file), Path(file).expanduser().absolute(), key)
    if isinstance(data, Contrast) and (data.kind == "F" or not data.estimable):
        raise InputError(
            f"{name.capitalize()}, {data.expression!r}, is an F test or has only ridge estimates. "
            "A group model needs the effect of a t contrast."
        )
    return Source(data, name, key=key)


def check_kinds(sources: Sequence[Source], columns: Sequence[str]) -> list[str]:
    """Refuse files whose names show that a pattern caught too much. `columns` are the formula's."""
    for key in ("stat", "desc", "space", "hemi", "contrast"):
        found = Counter(source.entities.get(key) for source in sources if key in source.entities)
        is_partial = key == "desc" and 0 < found["ridge"] < len(sources)
        if (len(found) > 1 or is_partial) and not (key == "contrast" and columns):
            kinds = ", ".join(f"{count} with {key}-{kind}" for kind, count in found.most_common(5))
            remedy = ", or compare them with the formula 'contrast'" if key == "contrast" else ""
            raise InputError(
                f"The {len(sources)} maps are of different kinds: {kinds}. Give maps of one "
                f"kind{remedy}."
            )
    first = sources[0]
    if (space := first.entities.get("space")) in NATIVE_SPACES:
        raise InputError(
            f"{first.name} is in its subject's own space, {space}, where a voxel is not the same "
            "place in others. Give maps in a template's space."
        )
    return [*_check_effects(sources), *_unlike_contrasts(sources)]


def _check_effects(sources: Sequence[Source]) -> list[str]:
    """A pattern such as *cope1.nii.gz also catches each varcope."""
    effects = "the maps named stat-effect, con or cope"
    for source in sources:
        if _NOT_EFFECTS.search(source.kind):
            raise InputError(f"{source.name} is not a map of effects. Give {effects}.")
    example = {source.is_statistic: source for source in reversed(sources)}
    if len(example) > 1:
        raise InputError(
            f"The maps are of different kinds: {example[True].name} holds t or z, and "
            f"{example[False].name} does not. Give only {effects}."
        )
    notice = (
        "The maps hold statistics, which mix the size of an effect with its noise. Group models "
        f"are meant for effects: {effects}."
    )
    return [notice] if True in example else []


def _unlike_contrasts(sources: Sequence[Source]) -> list[str]:
    """The notice of first-level contrasts in unequal numbers, as when one is reversed."""
    found = Counter(
        source.data.expression
        if isinstance(source.data, Contrast)
        else source.entities.get("contrast")
        for source in sources
    )
    found.pop(None, None)
    if len(found) < 2 or len(set(found.values())) == 1:
        return []
    kinds = listing((f"{count} of {name}" for name, count in found.most_common()), 5)
    return [f"The maps are of different first-level contrasts: {kinds}. Check that this is meant."]
