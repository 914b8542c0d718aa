"""One tidy table of mean effects in regions, from maps, contrasts or fits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd

from glmfmri.engine.loading import SavedResult
from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.glm.fit import read_contrast
from glmfmri.group.offered import offered_maps
from glmfmri.group.options import GroupModel
from glmfmri.group.places.model import LABEL_COLUMNS
from glmfmri.group.sources import MapSource, list_sources
from glmfmri.group.values import common_unit, mark_zeros
from glmfmri.io.meshes import MeshFiles
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.series import Series, open_stack
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.regions.courses import RegionSeries
from glmfmri.regions.subject import COMBINED, Measurer, place_regions
from glmfmri.regions.trials import measure_trials, trial_results
from glmfmri.results.saved import Saved
from glmfmri.runs.contrasts import against_baseline
from glmfmri.saving import has_origin, origin_of, with_origin

_REPEAT = re.compile(r"(?<![^_])(ses|run)-[^_]+_?")
_BATCH = 16  # maps that are read before they are reduced


class _Means(NamedTuple):
    """One map's. The arrays have an entry for each contrast row and region."""

    source: MapSource
    rows: np.ndarray
    regions: np.ndarray
    voxels: np.ndarray
    effects: np.ndarray


class Measured(NamedTuple):
    """How a table of region values came about."""

    regions: Regions
    zeros: str
    files: tuple[Path, ...]
    """Those of the maps that were read from files."""
    notices: tuple[str, ...]


def region_table(
    contrasts_or_maps: Any,
    regions: Any,
    contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
    *,
    mesh: MeshFiles = (),
    zeros: Literal["auto", "missing", "data"] = "auto",
    progress: Progress = no_progress,
) -> pd.DataFrame:
    """The mean effect of each map in each region, as a row for each.

    `contrasts_or_maps` are as in `fit_group`, or just one. A result or its folder gives all its
    maps. They may be fits, whose `contrasts` are measured, by default each condition; only fits
    can have regions defined by function. A smoothed fit's runs are read again, unsmoothed.
    `regions` are `Regions`, an atlas, a mask, a sphere's x, y, z and radius in mm, or a dict of
    masks and spheres by name. A sphere on a surface needs its `mesh`.

    The columns are participant_id, contrast, row (of an F contrast), region, voxels (those with a
    value), effect and map, and any session, task or run in the files' names. NaN is left out of a
    mean, and so is 0 in another program's map unless `zeros` is "data".

    Subjects' `Patterns` or their folders give a row for each usable trial and region, with the
    column `trial` and those of the events, which the formula of `region_tests` can name.

    >>> import glmfmri as gf, numpy as np
    >>> maps = {"sub-01": np.array([1.0, 3, 8]), "sub-02": np.array([2.0, 4, 9])}
    >>> gf.region_table(maps, {"front": np.array([True, True, False])})["effect"].tolist()
    [2.0, 3.0]
    """
    zeros = GroupModel(zeros=zeros).zeros
    table, about = measure(contrasts_or_maps, Regions.of(regions), contrasts, mesh, zeros, progress)
    warn_of(about.notices)
    return with_origin(table, "regions", about)


def measure(
    maps: Any, regions: Regions, contrasts: Any, mesh: MeshFiles, zeros: str, progress: Progress
) -> tuple[pd.DataFrame, Measured]:
    """`region_table`, with how it was made. The table's attribute "unit" is that of the effects."""
    notices: list[str] = []
    if regions and contrasts is None and (trials := trial_results(maps)):
        table = measure_trials(trials, regions, mesh, notices, progress)
        jobs = [SavedResult(job) for _, job in trials if isinstance(job, Saved)]
        read = [job.saved.path(job.files[name]) for job in jobs for name in ("betas", "trials")]
        return table, Measured(regions, zeros, (*read,), (*dict.fromkeys(notices),))
    sources = list_sources(offered_maps(maps, None, takes_all=True))
    if not (sources and regions):
        raise InputError("Give at least one map, and an atlas, a mask or a sphere.")
    if all(isinstance(source.data, Fit) for source in sources):
        of_maps = [
            m for source in sources for m in _of_fit(source, regions, contrasts, mesh, notices)
        ]
    elif contrasts is not None:
        raise OptionError("Only fits have contrasts to choose. Give fits, or leave contrasts out.")
    else:
        of_maps = []
        for means in _of_maps(sources, _Placer(regions, mesh, notices), zeros, notices):
            of_maps.append(means)
            progress("Reading maps", len(of_maps), len(sources))
    if not (of_maps := [measured for measured in of_maps if len(measured.rows)]):
        raise InputError("No region is of the maps' hemisphere. Give regions for that hemisphere.")
    table = _tidy(of_maps)
    table.attrs["unit"] = common_unit([measured.source for measured in of_maps])
    files = dict.fromkeys(source.path for source in sources if source.path)
    return table, Measured(regions, zeros, (*files,), (*dict.fromkeys(notices),))


def unmeasured(maps: Any) -> pd.DataFrame:
    """The table that `maps` would give for one region, on which to try a model. None is read."""
    sources = list_sources(offered_maps(maps, None, takes_all=True))
    return _tidy([_Means(source, *np.ones((4, 1), int)) for source in sources])


def _of_fit(
    source: MapSource, regions: Regions, contrasts: Any, mesh: MeshFiles, notices: list[str]
) -> Iterator[_Means]:
    fit: Fit = source.data
    if contrasts is None:
        contrasts = against_baseline(fit.designs)
    elif not isinstance(contrasts, Mapping):
        contrasts = {
            text: text for text in ([contrasts] if isinstance(contrasts, str) else contrasts)
        }
    weights = {name: read_contrast(spec, fit.designs) for name, spec in contrasts.items()}
    placed = place_regions(regions, cast(Space, fit.space).with_meshes(mesh), fit.designs, weights)
    notices += placed.notices
    if has_origin(fit) and origin_of(fit).step == "fit" and origin_of(fit).plan.model.smooth:
        plan = origin_of(fit).plan
        series, read = RegionSeries(placed, plan.model, fit), plan.without_smoothing().read
        means = [series.means(k, read(k, unsmoothed=placed.columns)) for k in range(len(fit.runs))]
        measurer = series.measurer(means)
    else:
        measurer = Measurer.of(fit, placed)
    for name, of_contrast in weights.items():
        table = measurer.table(of_contrast, contrast := fit.test(of_contrast))
        notices += contrast.notices
        table = table.loc[table["run"] == COMBINED, ["row", "region", "voxels", "effect"]]
        arrays = (table[column].to_numpy() for column in table)
        yield _Means(replace(source, data=contrast, condition_key=name), *arrays)


class _Placer:
    """Finds the regions once for each grid or mask that the maps have."""

    def __init__(self, regions: Regions, mesh: MeshFiles, notices: list[str]) -> None:
        self._regions, self._mesh, self._notices = regions, mesh, notices
        self._known: list[tuple[Space, bool, RegionColumns, np.ndarray]] = []

    def place(self, data: Contrast | Series) -> tuple[RegionColumns, np.ndarray]:
        """The regions, and where `data` has the values of their `columns`."""
        given_space = cast(Space, data.space) if isinstance(data, Contrast) else None
        for space, is_of_file, placed, places in self._known:
            if space is given_space or (
                is_of_file and isinstance(data, Series) and _fits(space, data)
            ):
                return placed, places
        space = given_space or Space(
            np.ones(cast(Series, data).shape, bool), cast(Series, data).layout
        )
        placed = self._regions.on(space.with_meshes(self._mesh), may_be_elsewhere=True)
        self._notices += placed.notices
        places = placed.columns
        if given_space is None and len(placed):  # taking values in the file's order is quicker
            places = np.concatenate([np.sort(space.voxels[members]) for members in placed.members])
        # Two are kept, since hemispheres may alternate.
        self._known = [(space, given_space is None, placed, places), *self._known[:1]]
        return placed, places


def _fits(space: Space, stack: Series) -> bool:
    if space.layout is None or stack.layout is None:
        return space.layout is stack.layout and space.n_columns == stack.n_voxels
    return str(space.layout) == str(stack.layout) and space.layout.matches(stack.layout)


def _of_maps(
    sources: Sequence[MapSource], placer: _Placer, zeros: str, notices: list[str]
) -> Iterator[_Means]:
    read, has_zeros = _values(sources, placer), False
    for placed, alike in groupby(read, key=itemgetter(1)):
        while batch := list(islice(alike, _BATCH)):
            of_batch, _, blocks = zip(*batch, strict=True)
            values = np.concatenate(blocks)
            of_rows = [
                source for source, block in zip(of_batch, blocks, strict=True) for _ in block
            ]
            said = mark_zeros(values, of_rows, zeros)
            has_zeros |= any(notice.code == "zeros_are_missing" for notice in said)
            notices += [notice for notice in said if notice.code != "zeros_are_missing"]
            names, start = pd.Index(placed.names).to_numpy(), 0
            for source, block in zip(of_batch, blocks, strict=True):
                means, counts = placed.means_of_own(values[start : start + len(block)])
                start += len(block)
                rows = np.repeat(np.arange(len(block)) + 1, len(names))
                yield _Means(
                    source, rows, np.tile(names, len(block)), counts.ravel(), means.ravel()
                )
    if has_zeros:
        text = "Zeros count as outside the brain. If they are measurements, set zeros to 'data'."
        notices.append(Notice("zeros_are_missing", text))


def _values(
    sources: Sequence[MapSource], placer: _Placer
) -> Iterator[tuple[MapSource, RegionColumns, np.ndarray]]:
    """Each map's values (contrast rows, the regions' columns). A file is read once."""
    if len(sources) > 1 and sources[0].volume is not None:
        stack = open_stack(sources[0].data, "map")
        placed, places = placer.place(stack)
        rows = (row for chunk in stack.chunks() for row in _scaled(stack, chunk, places))
        yield from ((source, placed, row[None]) for source, row in zip(sources, rows, strict=True))
        return
    for source in sources:
        if isinstance(source.data, Contrast):
            placed, places = placer.place(source.data)
            yield source, placed, np.atleast_2d(source.data.effect)[:, places]
            continue
        stack = open_stack(source.data, "map")
        if stack.n_volumes != source.f_rows:
            raise InputError(
                f"{stack.name} holds {stack.n_volumes} maps. Give one file that holds all the "
                "maps, or a file for each."
            )
        placed, places = placer.place(stack)
        yield source, placed, np.vstack([_scaled(stack, chunk, places) for chunk in stack.chunks()])


def _scaled(stack: Series, chunk: np.ndarray, places: np.ndarray) -> np.ndarray:
    stored = chunk.take(places, axis=1)
    if (stack.slope, stack.intercept) == (1, 0):
        return stored.astype(np.result_type(stored.dtype, np.float32), copy=False)
    return (stored.astype(np.float64) * stack.slope + stack.intercept).astype(np.float32)


def _tidy(measured: Sequence[_Means]) -> pd.DataFrame:
    sources, sizes = [means.source for means in measured], [len(means.rows) for means in measured]
    about: dict[str, list[Any]] = {"participant_id": [s.subject or s.name for s in sources]}
    for key, name in LABEL_COLUMNS.items():
        if any(labels := [source.entities.get(key) for source in sources]):
            about[name] = labels
    about["contrast"] = [*map(_contrast_of, sources)]
    about["map"] = [source.name for source in sources]
    rows = np.repeat(np.arange(len(measured)), sizes)
    table = pd.DataFrame(about).iloc[rows].reset_index(drop=True)
    for k, name in enumerate(("row", "region", "voxels", "effect"), 1):
        values = np.concatenate([np.asarray(means[k]) for means in measured])
        table.insert(len(table.columns) - 1, name, values)
    return table


def _contrast_of(source: MapSource) -> str | None:
    """What is left of a file's name says what it shows only if the subject has been taken out."""
    is_named = source.subject or "contrast" in source.entities or "Contrast" in source.fields
    name = source.condition or ""
    if source.path and not (source.condition_key or "Contrast" in source.fields):
        name = _REPEAT.sub("", name).strip("_")  # the session and run have columns of their own
    return name or None if is_named or source.path is None else None
