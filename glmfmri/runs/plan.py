"""Runs that have been opened and checked together, and are ready to be read."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design
from glmfmri.errors import InputError
from glmfmri.glm import Fit, RunFit, assemble_fit
from glmfmri.io.empty import EmptyVolumesError, empty_volumes, name_volumes
from glmfmri.io.masks import resolve_space
from glmfmri.io.meshes import distortion_notices, mesh_paths
from glmfmri.io.regions import Regions, mask_columns
from glmfmri.io.regions.sources import is_sphere
from glmfmri.io.series import Series
from glmfmri.io.sidecars import sidecar_path
from glmfmri.io.space import Space
from glmfmri.io.stamps import stamp, with_companions
from glmfmri.io.standard_meshes import cortex_to_smooth
from glmfmri.io.stream import Columns, check_readable, read_columns
from glmfmri.io.surface import Surface
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.provenance import InputFile, describe_input, describe_software, named_files
from glmfmri.runs.model import Model
from glmfmri.runs.motion import head_motion
from glmfmri.runs.run import OpenRun, by_run

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_COLUMNS_COMPARED = 64


@dataclass
class Plan:
    """Runs whose headers, tables, designs and mask have all been checked.

    Only `censor_empty_volumes` changes a plan, with what could not be known before reading.
    """

    runs: tuple[OpenRun, ...]
    mask: Any
    """As the user gave it."""
    space: Space
    model: Model
    notices: tuple[str, ...]
    records: Sequence[dict[str, Any]] = ()
    """Each run's `RunRecord`, with its files as they were when planned, and not when saved."""
    empty_notices: tuple[Notice, ...] = ()
    """Of the empty volumes that were censored once the runs had been read."""
    _first_seen: dict[Path, list[str | None]] = field(default_factory=dict, repr=False)
    _run_with: dict[bytes, int] = field(default_factory=dict, repr=False)
    """By a sample of its data, the index of each run that has been read."""

    @property
    def designs(self) -> list[Design]:
        return [run.design for run in self.runs]

    @cached_property
    def motion(self) -> list[pd.DataFrame]:
        return [head_motion(run.design, run.confounds or run.source.confounds) for run in self.runs]

    def read(
        self, index: int, progress: Progress = no_progress, unsmoothed: ArrayLike = ()
    ) -> Columns:
        """One run's data. Call this within a function that `censors_empty_volumes`."""
        series, kept = self._same_series(index), self.runs[index].design.kept
        compared = np.arange(0, self.space.n_columns, 1 + self.space.n_columns // _COLUMNS_COMPARED)
        as_stored = np.append(compared, np.asarray(unsmoothed, np.intp))
        columns = read_columns(series, self.space, kept, self.model.smooth, progress, as_stored)
        if _is_partly_empty(columns.empty, kept):
            raise EmptyVolumesError(
                f"{series.name} has empty volumes: {name_volumes(columns.empty & kept)}, "
                "counted from 0. Censor them."
            )
        sample, asked = np.split(columns.unsmoothed, [len(compared)], axis=1)
        self._refuse_copy(index, sample)
        return replace(columns, unsmoothed=asked)

    def _refuse_copy(self, index: int, sample: np.ndarray) -> None:
        """A run's copy under another name or in another format shows only in its values.

        The `sample` (volumes, any) has the censored volumes too, since those may differ.
        """
        key = hashlib.sha256(sample.astype(np.float64).tobytes()).digest()
        other = self._run_with.setdefault(key, index)
        if other != index and (sample[1:] > sample[:-1]).any():  # constant series prove nothing
            first, second = sorted([index, other])
            raise InputError(
                f"Runs {first + 1} ({self.runs[first].series.name}) and {second + 1} "
                f"({self.runs[second].series.name}) hold the same data, which would count as "
                "independent evidence and inflate every statistic. Give each run once."
            )

    def read_unsmoothed(self, index: int, progress: Progress, columns: np.ndarray) -> Columns:
        """A fitted run's data in some rising `columns` alone, which are also its `unsmoothed`."""
        mask = self.space.mask.copy()
        mask[self.space.mask] = np.isin(np.arange(self.space.n_columns), columns)
        space, every = replace(self.space, mask=mask), np.arange(len(columns))
        return read_columns(self._same_series(index), space, None, None, progress, every)

    def _same_series(self, index: int) -> Series:
        """A run's series, unless its file has changed since it was first read.

        Residuals and permutations read a run again, and must not mix it with its replacement.
        """
        series, bold = self.runs[index].series, self.runs[index].source.bold
        if series.path and not getattr(bold, "in_memory", False):
            now = stamps_of_series(series.path)
            if self._first_seen.setdefault(series.path, now) != now and None not in now:
                raise InputError(f"{series.path} has changed since it was fitted. Fit it again.")
        return series

    def censor_empty_volumes(self) -> None:
        """Read every run, and leave out its volumes that are 0 or not finite throughout."""
        runs, notices = zip(*(_less_empty(run, self.space) for run in self.runs), strict=True)
        self.runs, self.empty_notices = runs, tuple(by_run(notices))

    def reread(self, index: int) -> np.ndarray:
        columns = self.read(index)
        return columns.values + columns.offset

    def assemble(self, fits: Sequence[RunFit]) -> Fit:
        """The fit that joins those of each run, and can read the runs again."""
        fit = assemble_fit(fits, self.space, self.model.scale, self.model.ridge)
        return replace(fit, reread=self.reread, smooth=self.model.smooth or 0)


def stamps_of_series(series: Path) -> list[Any]:
    """What identifies the content of a run's file, or of its folder of volumes."""
    return [*map(stamp, with_companions(series))]


def censors_empty_volumes(
    analyse: Callable[Concatenate[Plan, Arguments], Result],
) -> Callable[Concatenate[Plan, Arguments], Result]:
    """Start an analysis again, with the plan's empty volumes censored, if it meets any.

    They are rare, and looking for them beforehand would read every sound run twice. The
    analysis returns a dataclass, to whose `notices` those of the empty volumes are added.
    """

    @wraps(analyse)
    def guarded(plan: Plan, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Any = None
        with suppress(EmptyVolumesError):  # leaving this block lets go of the first try's data
            result = analyse(plan, *args, **kwargs)
        if result is None:
            plan.censor_empty_volumes()
            result = analyse(plan, *args, **kwargs)
        return replace(result, notices=(*result.notices, *plan.empty_notices))

    return guarded


def _is_partly_empty(empty: np.ndarray, kept: np.ndarray) -> bool:
    """Whether some kept volumes are empty, but not all. The fit refuses a wholly empty run."""
    return bool(empty[kept].any() and not empty[kept].all())


def _less_empty(run: OpenRun, space: Space) -> tuple[OpenRun, list[Notice]]:
    """The run with its empty volumes censored, and a warning if it had any."""
    empty, design = empty_volumes(run.series, space), run.design
    if not _is_partly_empty(empty, design.kept):
        return run, []
    kept, named = design.kept & ~empty, name_volumes(empty & design.kept)
    if kept.sum() <= design.frame.shape[1]:
        raise InputError(
            f"{run.series.name} has empty volumes ({named}, counted from 0), and the {kept.sum()} "
            f"that remain are too few for {design.frame.shape[1]} columns. Leave the run out."
        )
    text = (
        f"Censored the volumes that are empty in {run.series.name}: {named}, counted from 0. "
        "Check the scan and its conversion; filtering in time spreads such gaps to other volumes."
    )
    notice = Notice("empty_volumes", text, "warning")
    return replace(run, design=replace(design, kept=kept)), [notice]


def make_plan(runs: Sequence[OpenRun], mask: Any, model: Model) -> Plan:
    """Choose the voxels and meshes for opened runs, and check that each run can be read so.

    `mask` is what `resolve_space` takes, or a sphere, or `Regions`, whose union is then the mask.
    """
    series, inside, of_regions = runs[0].series, mask, tuple[str, ...]()
    if isinstance(mask, Regions) or (series.layout and is_sphere(mask)):
        whole = Space(np.ones(series.shape, bool), series.layout).with_meshes(model.mesh)
        inside, of_regions = mask_columns(mask, whole)
        inside = inside.reshape(series.shape)
    space, of_mask = resolve_space([run.series for run in runs], inside)
    of_mask = (*of_regions, *of_mask)
    if model.parcels:
        from glmfmri.io.regions.parcels import parcellate  # regions are slow to load

        model = model.model_copy(update={"parcels": mesh_paths(model.parcels)})
        space, of_parcels = parcellate(space, model.parcels)
        of_mask = (*of_mask, *of_parcels)
    space = space.with_meshes(model.mesh)
    if model.mesh:  # saved results are read from other folders too
        model = model.model_copy(update={"mesh": space.meshes})
    for run in runs:
        check_readable(run.series, space, model.smooth)
    if model.smooth and mask is None and isinstance(space.layout, Surface) and space.meshes:
        space, of_mask = _without_medial_wall(space, runs[0])
    if model.smooth:
        of_mask = (*of_mask, *distortion_notices(space.meshes))
    notices = (*by_run([run.notices for run in runs]), *of_mask)
    return Plan(tuple(runs), mask, space, model, notices, [*map(_describe_run, runs)])


def _without_medial_wall(space: Space, run: OpenRun) -> tuple[Space, tuple[str, ...]]:
    with closing(run.series.chunks()) as chunks:
        cortex = cortex_to_smooth(space, np.vstack([*islice(chunks, 2)]))
    if cortex.all():
        return space, ()
    text = "The medial wall was left out, so that smoothing does not spread it into the cortex."
    return replace(space, mask=cortex), (Notice("medial_wall", text),)


def _describe_run(run: OpenRun) -> dict[str, Any]:
    """The fields of a `RunRecord`."""
    given, timing = run.source, run.timing
    record = {k: describe_input(getattr(given, k)) for k in ("bold", "events", "confounds")}
    strategy = given.strategy and given.strategy.model_dump(mode="json")
    sidecars = given.sidecars or (run.series.path and sidecar_path(run.series.path))
    others = named_files([given.events, given.confounds, given.censor, sidecars])
    described = {file.path for file in record.values() if isinstance(file, InputFile)}
    further = [describe_input(file) for file in others if file.absolute() not in described]
    times = {"tr": timing.tr, "tr_source": timing.source, "start_time": timing.start_time}
    about = {"further_files": further, "strategy": strategy, "volumes": run.series.n_volumes}
    return record | about | times


def describe_plan(plan: Plan) -> dict[str, Any]:
    """What a manifest records of a plan: the software, the model, the runs and the mask."""
    model, mask = plan.model.model_dump(mode="json"), describe_input(plan.mask) or "computed"
    return describe_software() | {"model": model, "runs": plan.records, "mask": mask}
