"""One tidy table of mean effects in regions, from maps, contrasts or fits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd
from nibabel.filebasedimages import FileBasedImage

from glmfmri.engine.current import outdated_files
from glmfmri.engine.loading import SavedResult
from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.glm.fit import read_contrast
from glmfmri.group.offered import offered_maps
from glmfmri.group.options import GroupModel
from glmfmri.group.places.model import LABEL_COLUMNS
from glmfmri.group.sources import MapSource, list_sources, require_same_weights
from glmfmri.group.values import common_unit, mark_zeros
from glmfmri.io.meshes import MeshFiles
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.series import Series, open_stack
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.options import as_several
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.places import REGIONS_WANTED, named_places
from glmfmri.regions.courses import RegionSeries
from glmfmri.regions.subject import COMBINED, Measurer, SubjectRegions, place_regions, within_mask
from glmfmri.regions.subject_record import smoothed_notice
from glmfmri.regions.trials import measure_trials, trial_results, trial_values
from glmfmri.results.contrasts import saved_smoothing
from glmfmri.results.saved import Saved, find_manifest
from glmfmri.runs.contrasts import against_baseline
from glmfmri.saving import has_origin, origin_of, with_origin

_REPEAT = re.compile(r"(?<![^_])(ses|run)-[^_]+_?")
_BATCH = 16  # maps that are read before they are reduced
_ZEROS = Notice(
    "zeros_are_missing",
    "Zeros count as outside the brain. If they are measurements, set zeros to 'data'.",
)
_UNSMOOTHED = (
    "read the regions.tsv of a fit or study that was given the regions, give region_table what "
    "fit_glm returns, or fit without smooth"
)


class _Means(NamedTuple):
    """One map's. The arrays have an entry for each of its rows in the table."""

    source: MapSource
    row: np.ndarray
    region: np.ndarray
    voxels: np.ndarray
    effect: np.ndarray


class Measured(NamedTuple):
    """How a table of region values came about."""

    regions: Regions
    zeros: str
    files: tuple[Path, ...]
    """Those of the maps that were read from files."""
    notices: tuple[str, ...]


def region_table(
    contrasts_or_maps: Any,
    regions: Any = None,
    contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
    *,
    atlas: Any = None,
    mask: Any = None,
    mesh: MeshFiles = (),
    zeros: Literal["auto", "missing", "data"] = "auto",
    progress: Progress = no_progress,
) -> pd.DataFrame:
    """The mean effect of each map in each region, as a row for each.

    `contrasts_or_maps` are as in `fit_group`, or just one. A result or its folder gives all its
    maps. They may be fits from `fit_glm`, whose `contrasts` are measured, by default each
    condition; only those can have regions defined by function, and their runs are read again if
    they were smoothed. Contrasts, and a saved or loaded fit's maps, are averaged as they are, with
    a warning if they were smoothed.
    `regions` are `Regions`, an atlas, a mask, a sphere's x, y, z and radius in mm, or a dict of
    masks and spheres by name. A sphere on a surface needs its `mesh`. Only the voxels of `mask`
    are used. `atlas` has the region that `mask` may name; without `regions`, its own are measured.

    The columns are participant_id, contrast, row (of an F contrast), region, voxels (those with a
    value), effect and map, and any session, task or run in the files' names. Where contrasts
    differ in their units, as a fit's and connectivity's do, a column gives each `unit`. NaN is left
    out of a mean, and so is 0 in another program's map unless `zeros` is "data".

    Subjects' `Patterns` or their folders give a row for each usable trial and region, with the
    column `trial` and those of the events, which the formula of `region_tests` can name.

    >>> import glmfmri as gf, numpy as np
    >>> maps = {"sub-01": np.array([1.0, 3, 8]), "sub-02": np.array([2.0, 4, 9])}
    >>> gf.region_table(maps, {"front": np.array([True, True, False])})["effect"].tolist()
    [2.0, 3.0]
    """
    regions, mask = named_places(regions, atlas, mask)
    maps = RegionMaps(contrasts_or_maps, regions, mesh, GroupModel(zeros=zeros).zeros, mask)
    table, about = maps.measure(progress, contrasts)
    warn_of(about.notices)
    return with_origin(table, "regions", about)


class RegionMaps:
    """Maps, fits or trials that are to be averaged in regions. Only `measure` reads any of them."""

    def __init__(
        self, maps: Any, regions: Regions, mesh: MeshFiles, zeros: str, mask: Any = None
    ) -> None:
        self.regions, self.mesh, self.zeros, self.mask = regions, mesh, zeros, mask
        self.trials = trial_results(maps)
        self.sources = [] if self.trials else list_sources(offered_maps(maps, None, takes_all=True))
        if not (regions and (self.sources or self.trials)):
            raise InputError(f"Give at least one map, and {REGIONS_WANTED}")
        files = (source.path for source in self.sources if source.sided is None)
        self._notices: list[str] = [*outdated_files(files)]
        self._known: list[tuple[Space | Series, RegionColumns, np.ndarray]] = []

    def unmeasured(self) -> pd.DataFrame:
        """The table that the maps would give for one region, on which to try a model."""
        return _tidy([_Means(source, *np.ones((4, 1), int)) for source in self.sources])

    def measure(self, progress: Progress, contrasts: Any = None) -> tuple[pd.DataFrame, Measured]:
        """The table of `region_table`, with its attribute "unit", and how it was made."""
        are_fits = not self.trials and all(isinstance(source.data, Fit) for source in self.sources)
        if contrasts is not None and not are_fits:
            raise OptionError(
                "contrasts is for fits as fit_glm returns them. Leave it out: a saved or loaded "
                "fit gives all its saved contrasts, which the table's column contrast tells apart. "
                "For a new one, give the folder that `glmfmri contrast` writes."
            )
        files = [source.path for source in self.sources if source.path]
        if self.trials:
            table = measure_trials(self.trials, self._trial_values, progress)
            for job in (SavedResult(job) for _, job in self.trials if isinstance(job, Saved)):
                files += [job.saved.path(job.files[name]) for name in ("betas", "trials")]
        else:
            measured = self._of_fits(contrasts) if are_fits else self._of_maps(progress)
            table = _tidy([means for means in measured if len(means.region)])
        notices = tuple(dict.fromkeys(self._notices))
        return table, Measured(self.regions, self.zeros, (*dict.fromkeys(files),), notices)

    def _trial_values(self, patterns: Any) -> pd.DataFrame:
        return trial_values(patterns, self.regions, self.mesh, self._notices, self.mask)

    def _of_fits(self, contrasts: Any) -> Iterator[_Means]:
        if not isinstance(contrasts, Mapping | None):
            contrasts = {text: text for text in as_several(contrasts)}
        for source in self.sources:
            fit: Fit = source.data
            specs = against_baseline(fit.designs) if contrasts is None else contrasts
            weights = {name: read_contrast(spec, fit.designs) for name, spec in specs.items()}
            space = cast(Space, fit.space).with_meshes(self.mesh)
            placed = place_regions(self.regions, space, fit.designs, weights, mask=self.mask)
            self._notices += placed.notices
            measurer = _measurer(fit, placed)
            if fit.smooth and placed.names and not measurer.of_series:  # as for a PPI
                self._notices.append(smoothed_notice("maps", fit.smooth, "fit without smooth"))
            for name, of_contrast in weights.items():
                table = measurer.table(of_contrast, contrast := fit.test(of_contrast))
                self._notices += contrast.notices
                table = table[table["run"] == COMBINED]
                arrays = (table[column].to_numpy() for column in _Means._fields[1:])
                yield _Means(replace(source, data=contrast, condition_key=name), *arrays)

    def _of_maps(self, progress: Progress) -> Iterator[_Means]:
        widths = {_smoothing_of(source) for source in self.sources} - {0}
        self._notices += [smoothed_notice("maps", width, _UNSMOOTHED) for width in sorted(widths)]
        for placed, alike in groupby(self._rows(progress), key=itemgetter(0)):
            names = pd.Index(placed.names).to_numpy()
            while batch := list(islice(alike, _BATCH)):
                _, sources, rows, of_rows = zip(*batch, strict=True)
                said = mark_zeros(values := np.array(of_rows), sources, self.zeros)
                self._notices += [_ZEROS if n.code == _ZEROS.code else n for n in said]
                means, counts = placed.means_of_own(values)
                numbers = np.repeat(np.array(rows)[:, None], len(names), axis=1)
                yield from map(_Means, sources, numbers, repeat(names), counts, means)

    def _rows(self, progress: Progress) -> Iterator[tuple[RegionColumns, MapSource, int, Any]]:
        """For each row of each map's contrast: the regions, the map, the row's number and values.

        The values are those of the regions' `columns`. A file is read once.
        """
        stacked: Iterator[np.ndarray] = iter(())
        for done, source in enumerate(self.sources):
            progress("Reading maps", done, len(self.sources))
            if isinstance(source.data, Contrast):
                placed, places = self._place(cast(Space, source.data.space))
                stacked = iter(np.atleast_2d(source.data.effect)[:, places])
            elif not source.volume:  # the later maps of a 4-D file come from the first's reading
                stack = open_stack(source.data, "map")
                if source.volume is None and stack.n_volumes != source.f_rows:
                    raise InputError(
                        f"{stack.name} holds {stack.n_volumes} maps. Give one file that holds all "
                        "the maps, or a file for each."
                    )
                placed, places = self._place(stack)
                stacked = _scaled_rows(stack, places)
            for number, values in enumerate(islice(stacked, source.f_rows), 1):
                yield placed, source, number, values

    def _place(self, data: Space | Series) -> tuple[RegionColumns, np.ndarray]:
        """The regions in a contrast's space or in a file, and where that has their `columns`."""
        for other, placed, places in self._known:
            if _lie_alike(data, other):
                return placed, places
        space = data if isinstance(data, Space) else Space(np.ones(data.shape, bool), data.layout)
        space = space.with_meshes(self.mesh)
        placed = within_mask(self.regions.on(space, may_be_elsewhere=True), self.mask, space)
        self._notices += placed.notices
        places = placed.columns
        if isinstance(data, Series) and len(placed):  # taking values in the file's order is quicker
            places = np.concatenate([np.sort(space.voxels[members]) for members in placed.members])
        self._known = [(data, placed, places), *self._known[:1]]  # hemispheres may alternate
        return placed, places


def _measurer(fit: Fit, placed: SubjectRegions) -> Measurer:
    """The runs of a fit that smoothed them are read again as they are."""
    plan = origin_of(fit).plan if has_origin(fit) and origin_of(fit).step == "fit" else None
    if plan is None or not plan.model.smooth:
        return Measurer.of(fit, placed)
    series, read = RegionSeries(placed, plan.model, fit), plan.read_unsmoothed
    means = [series.means(k, read(k, no_progress, placed.columns)) for k in range(len(fit.runs))]
    return series.measurer(means)


def _smoothing_of(source: MapSource) -> float:
    """The width in mm by which glmfmri smoothed the runs behind a map, or 0 if none is known."""
    is_contrast = isinstance(source.data, Contrast)
    width = source.data.smooth if is_contrast else source.fields.get("SmoothingMm")
    if isinstance(source.data, FileBasedImage):  # a contrast's own image says it too
        width = source.data.extra.get("SmoothingMm", width)
    # Of other analyses' maps, and those of earlier versions, only the manifest says it.
    if width is None and source.path and "GeneratedBy" in source.fields:
        with suppress(InputError):  # the file has been taken out of its folder
            width = saved_smoothing(find_manifest(source.path))
    return width or 0


def _lie_alike(first: Space | Series, second: Space | Series) -> bool:
    if isinstance(first, Space) or isinstance(second, Space):
        return first is second
    if first.layout is None or second.layout is None:
        return first.layout is second.layout and first.n_voxels == second.n_voxels
    return str(first.layout) == str(second.layout) and first.layout.matches(second.layout)


def _scaled_rows(stack: Series, places: np.ndarray) -> Iterator[np.ndarray]:
    """Each map's values at `places`. Those of a float64 file keep their precision."""
    for chunk in stack.chunks():
        stored = chunk.take(places, axis=1)
        if (stack.slope, stack.intercept) != (1, 0):
            stored = (stored.astype(np.float64) * stack.slope + stack.intercept).astype(np.float32)
        yield from stored.astype(np.result_type(stored.dtype, np.float32), copy=False)


def _tidy(measured: Sequence[_Means]) -> pd.DataFrame:
    """One table of the means, with what each map's name says, and with its attribute "unit"."""
    if not measured:
        raise InputError("No region is of the maps' hemisphere. Give regions for that hemisphere.")
    sources, sizes = [means.source for means in measured], [len(means.row) for means in measured]
    require_same_weights(sources)
    about: dict[str, list[Any]] = {"participant_id": [s.subject or s.name for s in sources]}
    for key, name in LABEL_COLUMNS.items():
        if any(labels := [source.entities.get(key) for source in sources]):
            about[name] = labels
    about["contrast"], by_contrast = [*map(_contrast_of, sources)], defaultdict(list)
    for contrast, source in zip(about["contrast"], sources, strict=True):
        by_contrast[contrast].append(source)
    units = {contrast: common_unit(alike) for contrast, alike in by_contrast.items()}
    table = pd.DataFrame(about).iloc[np.repeat(range(len(sizes)), sizes)].reset_index(drop=True)
    for name in _Means._fields[1:]:
        table[name] = np.concatenate([getattr(means, name) for means in measured])
    table["map"] = np.repeat(np.array([source.name for source in sources], object), sizes)
    first, *others = set(units.values())
    if others:
        table["unit"] = table["contrast"].map(units)
    table.attrs["unit"] = "each contrast's own unit" if others else first
    return table


def _contrast_of(source: MapSource) -> str | None:
    """What is left of a file's name says what it shows only if the subject has been taken out."""
    is_named = source.subject or "contrast" in source.entities or "Contrast" in source.fields
    name = source.condition or ""
    if source.path and not (source.condition_key or "Contrast" in source.fields):
        name = _REPEAT.sub("", name).strip("_")  # the session and run have columns of their own
    return name or None if is_named or source.path is None else None
