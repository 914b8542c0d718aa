"""The maps given to a group model, and what their names say about them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.filebasedimages import FileBasedImage

from glmfmri.design.cells import label
from glmfmri.errors import InputError, counted, listing
from glmfmri.glm import Contrast, Fit
from glmfmri.io.entities import parse_entities
from glmfmri.io.maps import refuse_bucket
from glmfmri.io.series import open_stack
from glmfmri.io.sidecars import read_sidecar, sidecar_path
from glmfmri.io.templates import OWN_SPACES
from glmfmri.notices import Notice
from glmfmri.paths import user_path

ENTITY_COLUMNS = {"ses": "session", "task": "task", "acq": "acquisition", "run": "run"}
ENTITY_COLUMNS |= {"contrast": "contrast"}
SUBJECT_PREFIX = r"(?:sub-|(?:sub|subj|subject|participant)[-_ ]?(?=\d))"

_SUBJECT = re.compile(rf"(?<![a-z0-9]){SUBJECT_PREFIX}(?:[a-z]+-(?=\d))?[a-z0-9]+", re.IGNORECASE)
_NOT_EFFECTS = re.compile(
    r"(?<![A-Za-z])(varcope|spmF_|ResMS|z?fstat\d|thresh_zstat|RPV\.|ess_\d|sigmasquareds)"
    r"|(?<![A-Za-z])stat-(variance|betweenVariance|p|F|dof|coverage)[_.]|_(thresholded|pvalues)\."
    r"|stat-(allowance|component|notConverged|fixedEffects)_|effect_variance"
)
_STATISTICS = re.compile(r"(?<![A-Za-z])(spmT_|[zt]_?(stat|map|score)|stat-[tz][_.])")


@dataclass(frozen=True, eq=False)
class MapSource:
    """One map: a path, an image, an array or a `Contrast`, or one volume of any of those."""

    data: Any
    name: str
    path: Path | None = None
    key: str | None = None
    """The subject's label, if the maps came as a dict."""
    volume: int | None = None
    """Which of the maps in `data` it is: a subject of a 4-D file, or a row of an F contrast."""
    condition_key: str | None = None
    """Its first-level name, if the subject's maps came as a dict."""
    labels: Mapping[str, str] | None = None
    sidecar: Mapping[str, Any] | None = None
    """For values in memory, the entities and the sidecar that a file of them would have."""
    sided: str | None = None
    """The `Offer.sided` that its analysis declared, if it came as an offer."""
    columns: Mapping[str, Any] | None = None
    """For a trial, its own values of the model's columns, such as those of its event."""
    cell: tuple[str, ...] = ()
    """Its level of each within-subject factor, once `assign_cells` has found them."""

    def without_values(self) -> "MapSource":
        """A copy that says the same of the map, but does not hold it."""
        copy = replace(self, data=self.path)
        known = ("fields", "condition", "f_rows", "is_statistic")
        vars(copy).update({name: getattr(self, name) for name in known})
        return copy

    @cached_property
    def fields(self) -> dict[str, Any]:
        """Its sidecar, or what a sidecar would say of a `Contrast`."""
        if isinstance(contrast := self.data, Contrast):
            return {
                "Units": contrast.unit,
                "Test": contrast.kind,
                "Expression": contrast.expression,
                "Imbalances": contrast.imbalances,
                "NumeratorDegreesOfFreedom": contrast.numerator_dof,
                "GeneratedBy": "glmfmri",
            }
        return dict(self.sidecar or (read_sidecar(self.path) if self.path else {}))

    @cached_property
    def condition(self) -> str | None:
        """What the first level calls it: the contrast's name, or else the file's."""
        if self.condition_key is not None:
            return self.condition_key
        if isinstance(self.data, Contrast):
            return self.data.expression
        if self.path is None:
            return None
        if name := self.fields.get("Contrast") or self.entities.get("contrast"):
            return str(name)
        return _SUBJECT.sub("", sidecar_path(self.path).stem).strip("_- ")

    @cached_property
    def weights(self) -> str:
        """Its contrast as in "+1 face -1 house", if its sidecar has weights as glmfmri's do."""
        rows, texts = self.fields.get("Weights"), []
        for row in rows if isinstance(rows, list) else ():
            terms = sorted(row.items()) if isinstance(row, dict) else ()
            texts.append(" ".join(f"{weight:+.6g} {name}" for name, weight in terms if weight))
        return "; ".join(filter(None, texts))

    @cached_property
    def f_rows(self) -> int:
        """How many rows it has as the effect of a first-level F contrast; else 1."""
        if self.fields.get("Test") != "F":
            return 1
        if isinstance(self.data, Contrast):
            return len(self.data.effect)
        return open_stack(self.data, "map").n_volumes

    @cached_property
    def words(self) -> list[set[str]]:
        """The words of the file's name and then of each folder's, in lower case.

        Runs of up to four count as words too, so that AB_01 is found like AB01. Values that have
        no file have the labels of their session and the like.
        """
        if not self.path:
            return [{label.casefold() for label in self.entities.values()}]
        of_parts = []
        for part in reversed(self.path.parts):
            spans = [word.span() for word in re.finditer(r"[^\W_]+", part)]
            runs = (
                (start, end) for k, (start, _) in enumerate(spans) for _, end in spans[k : k + 4]
            )
            of_parts.append({part[start:end].casefold() for start, end in runs})
        return of_parts

    @cached_property
    def subject(self) -> str | None:
        """The key, or a label like sub-01 in the file's name or else in the nearest folder's."""
        parts = reversed(self.path.parts) if self.path else ()
        return self.key or next((match[0] for match in map(_SUBJECT.search, parts) if match), None)

    @cached_property
    def entities(self) -> dict[str, str]:
        if self.labels is not None or self.path is None:
            return dict(self.labels or {})
        sessions = [part for part in self.path.parts[-4:-1] if part.startswith("ses-")]
        return parse_entities("_".join([*sessions, self.path.name]))

    @cached_property
    def kind(self) -> str:
        """What tells of its content: a stat entity, or else the file's whole name."""
        stat = self.entities.get("stat")
        return f"stat-{stat}_" if stat else self.path.name if self.path else ""

    @cached_property
    def is_statistic(self) -> bool:
        """Whether its name or its header says that it holds a statistic."""
        if _STATISTICS.search(self.kind):
            return True
        is_image = isinstance(self.data, str | os.PathLike | FileBasedImage)
        if not is_image or "stat" in self.entities or "GeneratedBy" in self.fields:
            return False
        return open_stack(self.data, "map").header.statistic in ("z", "t", "F")


def without_entities(columns: Iterable[str]) -> list[str]:
    """Those of a model's columns that a table must give, since no file's name does."""
    return [name for name in columns if name.casefold() not in ENTITY_COLUMNS.values()]


def list_sources(maps: Any) -> list[MapSource]:
    """A `MapSource` for each map of a list, of a dict by subject, or of one 4-D image or array."""
    if isinstance(maps, Mapping):
        return [source for key, given in maps.items() for source in _of_subject(label(key), given)]
    if isinstance(maps, pd.DataFrame):
        raise InputError("Give the maps first and the table second: fit_group(maps, table).")
    is_one = isinstance(maps, str | os.PathLike | FileBasedImage | np.ndarray)
    listed = [maps] if is_one or not isinstance(maps, Iterable) else _without_companions(list(maps))
    sources = [_source(item, f"map {number}") for number, item in enumerate(listed, 1)]
    may_be_stack = len(listed) == 1 and not isinstance(listed[0], Contrast | Fit | MapSource)
    if may_be_stack and sources[0].f_rows == 1:
        stack = open_stack(listed[0], "map")
        refuse_bucket(stack, as_subjects=True)
        if stack.n_volumes > 1:
            volumes = range(stack.n_volumes)
            return [MapSource(listed[0], f"{stack.name}, map {k + 1}", volume=k) for k in volumes]
    return sources


def _of_subject(key: str, given: Any) -> list[MapSource]:
    """A subject has one map, a list of them, or a dict of them by condition."""
    if isinstance(given, Mapping):
        return [
            replace(_source(item, f"the map of {key} for {name}", key), condition_key=label(name))
            for name, item in given.items()
        ]
    items = given if isinstance(given, list | tuple) else [given]
    return [_source(item, f"the map of {key}", key) for item in items]


def count_f_rows(sources: Sequence[MapSource]) -> int:
    """The number of rows that each map has as a first-level F contrast, or 1 for t contrasts."""
    example = {source.f_rows: source for source in sources}
    if len(example) > 1:
        (a, first), (b, second), *_ = example.items()
        raise InputError(
            f"{first.name} is the effect of a contrast with {counted(a, 'row')}, and {second.name} "
            f"of one with {b}. Give every subject the same contrast, and FIR models the same bins."
        )
    return next(iter(example))


def split_rows(sources: Sequence[MapSource], rows: int, kept: np.ndarray) -> tuple[MapSource, ...]:
    """Of a source for each of the `rows` of each F contrast, those with the indices `kept`."""
    if rows > 1:
        pairs = product(sources, range(rows))
        sources = [replace(s, name=f"{s.name}, row {row + 1}", volume=row) for s, row in pairs]
    return tuple(sources[index] for index in kept)


def _without_companions(maps: list[Any]) -> list[Any]:
    """A pattern such as con_* also catches each image's sidecar or Analyze header."""
    paths = [Path(item) if isinstance(item, str | os.PathLike) else None for item in maps]
    images = [path for path in paths if path and path.suffix != ".json"]
    companions = {sidecar_path(path) for path in images}
    companions |= {path.with_suffix(".hdr") for path in images if path.suffix == ".img"}
    return [item for item, path in zip(maps, paths, strict=True) if path not in companions]


def _source(data: Any, name: str, key: str | None = None) -> MapSource:
    if isinstance(data, MapSource):
        return data
    file = data.get_filename() if isinstance(data, FileBasedImage) else data
    if isinstance(file, str | os.PathLike):
        return MapSource(data, os.fspath(file), user_path(file).absolute(), key)
    if isinstance(data, Contrast) and not data.estimable:
        raise InputError(
            f"{name.capitalize()}, {data.expression!r}, has only ridge estimates. A group model "
            "needs a contrast that least squares can estimate."
        )
    return MapSource(data, name, key=key)


def check_kinds(sources: Sequence[MapSource], columns: Sequence[str]) -> list[Notice]:
    """Refuse files whose names show that a pattern caught too much. `columns` are the formula's."""
    for key in ("stat", "desc", "space", "hemi", "contrast"):
        counts = Counter(source.entities.get(key) for source in sources if key in source.entities)
        is_partial = key == "desc" and 0 < counts["ridge"] < len(sources)
        if (len(counts) > 1 or is_partial) and not (key == "contrast" and columns):
            kinds = ", ".join(f"{count} with {key}-{kind}" for kind, count in counts.most_common(5))
            remedy = ", or compare them with the formula 'contrast'" if key == "contrast" else ""
            raise InputError(
                f"The {len(sources)} maps are of different kinds: {kinds}. Give maps of one "
                f"kind{remedy}."
            )
    first = sources[0]
    if (space := first.entities.get("space")) in OWN_SPACES:
        raise InputError(
            f"{first.name} is in its subject's own space, {space}, where a voxel is not the same "
            "place in others. Give maps in a template's space."
        )
    return [*_check_effects(sources), *_unlike_contrasts(sources), *_unlike_meanings(sources)]


def _check_effects(sources: Sequence[MapSource]) -> list[Notice]:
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
    return [Notice("maps_hold_statistics", notice, "warning")] if True in example else []


def require_same_weights(sources: Iterable[MapSource]) -> None:
    """Refuse maps of one name whose sidecars give other weights, as when one is reversed.

    Weights decide, and not expressions, since one contrast can be spelt in several ways.
    """
    firsts: dict[str | None, MapSource] = {}
    for source in (source for source in sources if source.weights):
        first = firsts.setdefault(source.condition, source)
        if source.weights != first.weights:
            raise InputError(
                f"The maps called {source.condition!r} differ in their weights: {first.weights} "
                f"in {first.name}, but {source.weights} in {source.name}. Fit all subjects with "
                "one contrast. If conditions are counterbalanced, name them by their role."
            )


def _unlike_contrasts(sources: Sequence[MapSource]) -> list[Notice]:
    """The notice of first-level contrasts in unequal numbers, as when one is reversed."""
    counts = Counter(
        source.data.expression
        if isinstance(source.data, Contrast)
        else source.entities.get("contrast")
        for source in sources
    )
    counts.pop(None, None)
    kinds = listing((f"{count} of {name}" for name, count in counts.most_common()), 5)
    text = f"The maps are of different first-level contrasts: {kinds}. Check that this is meant."
    return [Notice("unlike_contrasts", text, "warning")] if len(set(counts.values())) > 1 else []


def _unlike_meanings(sources: Sequence[MapSource]) -> Iterator[Notice]:
    """Warnings of maps with one name and other contrasts or classes, where no weights decide."""
    unweighted = {source.condition for source in sources if not source.weights}
    by_name: dict[str | None, dict[str, str]] = defaultdict(dict)
    for source in (source for source in sources if source.condition in unweighted):
        classes = " against ".join(sorted(map(str, source.fields.get("Classes") or ())))
        if meaning := str(source.fields.get("Expression") or classes):
            by_name[source.condition].setdefault(meaning, source.name)
    for name, examples in by_name.items():
        if len(examples) > 1:
            kinds = "; ".join(f"{meaning!r} in {where}" for meaning, where in examples.items())
            text = f"The maps called {name!r} differ in meaning: {kinds}. Check that this is meant."
            yield Notice("unlike_contrasts", text, "warning")
