"""Response patterns: what `fit_trials` returns, its files, and how any patterns are opened."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.decoding.columns import spelling
from glmfmri.engine.current import outdated_files
from glmfmri.engine.loading import SavedResult, as_result, find_job
from glmfmri.engine.result import Result
from glmfmri.engine.step import Subject
from glmfmri.errors import InputError, counted, listing, warn_of
from glmfmri.glm.checks.findings import Checks, describe_checks
from glmfmri.glm.response import SubjectResponse
from glmfmri.io.maps import open_maps, read_maps
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.io.sidecars import read_sidecar, sidecar_path
from glmfmri.io.space import Space
from glmfmri.io.tables import read_own_table, read_table
from glmfmri.notices import Notice
from glmfmri.paths import user_path
from glmfmri.patterns.fitted import FittedTrials, run_arrays, saved_runs
from glmfmri.patterns.options import TrialOptions, TrialsRecord
from glmfmri.patterns.places import Places, part_of
from glmfmri.patterns.row_order import check_count, check_rows, refuse_reordered
from glmfmri.public.arguments import checked
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Arrays, Json, Map, Mask, Output, Tsv, write_outputs
from glmfmri.results.provenance import describe_software
from glmfmri.results.saved import Saved, find_manifest
from glmfmri.runs.model import Model
from glmfmri.runs.record import RunRecord
from glmfmri.saving import Folder, has_origin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IN_STUDY = "desc-trials_"
"""How the files' names go on after the subject's entities, in a study."""

ENTITY_COLUMNS = {"task": "task", "ses": "session", "sub": "subject"}
"""The entities of the runs' files that the table has, with the names of their columns."""

DENOISED = "SharedNoiseRemoved"
"""The field of the estimates' sidecar that says whether any component was removed."""

SPREAD = Notice(
    "denoised_patterns",
    "Shared noise was removed from these estimates, so one region's response can show in others, "
    "with the opposite sign. To say where information lies, estimate the trials again without "
    "the option denoise.",
    "warning",
)

_OF_VOXELS = {
    "penalty": {"Description": "Ridge penalty: noise variance over the variance between trials"},
    "latency": {"Description": "Time of the response's peak, less the canonical one", "Units": "s"},
}


def _on_use(name: str) -> property:
    """A field that may be given as a function, which is called when the field is first used."""

    def get(instance: Any) -> Any:
        if callable(vars(instance)[name]):
            vars(instance)[name] = vars(instance)[name]()
        return vars(instance)[name]

    about = f"The field `{name}`, which is read from its file when it is first used."
    return property(get, lambda instance, value: vars(instance).update({name: value}), doc=about)


@dataclass(frozen=True, repr=False, eq=False)
class Patterns(Result):
    """A response pattern for each trial, or for each condition in each run.

    `fit_trials` and `glmfmri.load` return them, and `Patterns.open` makes them from images or
    arrays. Give them to `decode`, `rsa` or `beta_series`. The `space` says where the columns of
    `data` lie, `unit` is that of its values, and `notices` are what was decided or left out.

    `patterns[rows]` keeps the rows that a slice, a list of positions or a boolean array chooses,
    with their table and space. `Patterns.join` puts several sets together.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> gf.Patterns.open(np.eye(2, 10), pd.DataFrame({"trial_type": ["face", "house"]}))
    <Patterns: 2 estimates × 10 voxels, in data units>
    """

    data: np.ndarray
    """(estimates, voxels) in float32; NaN where a voxel is untested or a trial has no estimate."""
    table: pd.DataFrame
    """A row per estimate: run (from 1), trial_type, onset, duration, the other events columns,
    vif, and usable, which is False for an estimate that is too noisy to decode. It has the task,
    session and subject too, if the names of the runs' files do."""
    space: Space
    unit: str
    """The unit of `data`; by default, percent of the voxel's mean."""
    notices: tuple[str, ...] = ()
    penalty: np.ndarray | None = None
    """Each voxel's α, for the method ridge."""
    checks: Checks = field(default_factory=Checks)
    """Of timing, motion and degrees of freedom, as in a `Fit`."""
    response: SubjectResponse | None = None
    """The subject's response, if `hrf` was auto."""
    latency: np.ndarray | None = None
    """Seconds by which each voxel's peak is later than the canonical one, if `hrf` was auto."""
    runs: Mapping[int, FittedTrials] = field(default_factory=dict)
    """By run index, which is the table's `run` less 1. Patterns read from files have none."""
    smooth: float | None = None
    """The width in mm of the smoothing that the runs got, if it is known."""
    denoised: bool = False
    """Whether shared noise was removed, which can move a response into other voxels."""
    files: tuple[str, ...] = ()
    """For patterns that were read from images, the file of each."""
    saved: Saved | None = None
    """The job that saved them, if they were opened from its folder."""
    plan: Any = None
    """The plan that `fit_trials` followed, from which beta series are saved. None once loaded."""
    borrowed: Callable[[], dict[int, FittedTrials]] | None = None
    """For patterns that were taken from others, it gives the models of their runs, by index."""

    @classmethod
    def open(
        cls,
        given: Any,
        table: Any = None,
        mask: Any = None,
        *,
        columns: Sequence[str] = (),
        several_each: bool = False,
    ) -> "Patterns":
        """Patterns whose table and space are known at once, and whose `data` is read on use.

        `given` is `Patterns`, the output folder of `glmfmri betas`, an image with a volume for
        each pattern, a list of images or an array (patterns, voxels). With `several_each`, each
        image of a list may hold several patterns.

        `table` is a DataFrame or file with a row for each pattern. Our own estimates have one,
        which this replaces; other patterns get one without columns. In a file, the `columns` named
        may be in any letter case.

        `mask` is an image or array of the voxels to keep, or a sphere's x, y, z and radius in mm.
        Masked patterns have no residuals.

        >>> import numpy as np, pandas as pd, glmfmri as gf
        >>> table = pd.DataFrame({"run": [1, 1, 2, 2], "trial_type": ["face", "house"] * 2})
        >>> gf.Patterns.open(np.eye(4, 10), table).data.shape
        (4, 10)
        """
        known = list(dict.fromkeys([*columns, "run", "trial_type", "usable", "onset"]))
        if isinstance(table, str | os.PathLike):
            table = read_table(table, known=known)
        if not isinstance(table, pd.DataFrame | None):
            kind = type(table).__name__
            raise InputError(f"The table cannot be a {kind}. Give a DataFrame or path.")
        if isinstance(mask := resolve_mask(mask), Regions):  # they need the space to be placed
            return _masked(cls.open(given, table, several_each=several_each), mask)
        if isinstance(given, Patterns):
            if table is not None:
                check_rows(table, given.table)
                given = given._changed(table=table, plan=None)
            return given if mask is None else _masked(given, mask)
        if saved := _job_of(given):
            return open_saved(SavedResult(saved), table, mask, known)
        return _open_images(given, table, mask, several_each)

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "Patterns":
        """One subject's sets of patterns, or their folders, joined on the voxels that all have.

        Different runs get different numbers, and rows of one run keep a common number. Another
        program's patterns are of one run if they agree in run, task, session and subject. A trial
        may be in only one set, and all must have one unit and one smoothing. For several subjects,
        give `decode` a dict of their patterns.

        >>> import numpy as np, pandas as pd, glmfmri as gf
        >>> tables = [pd.DataFrame({"run": [1, 2], "task": task}) for task in ("study", "test")]
        >>> parts = [gf.Patterns.open(np.eye(2, 10), table) for table in tables]
        >>> gf.Patterns.join(parts).table["run"].tolist()
        [1, 2, 3, 4]
        """
        if not isinstance(parts, list | tuple) or not parts:
            raise InputError("Give a list of patterns or folders, as in join([first, second]).")
        sets = {f"Part {k}": cls.open(as_result(part, "betas")) for k, part in enumerate(parts, 1)}
        joined = stacked(sets, pd.DataFrame())
        tables, numbers, runs = [], dict[Any, Any](), dict[int, FittedTrials]()
        for part in sets.values():
            table, fitted = _renumbered(part, numbers)
            tables.append(table if "usable" in table else table.assign(usable=True))
            inside = joined.space.mask[part.space.mask]
            runs = {index: run.within(inside) for index, run in fitted.items()} | runs
        _check_joined(tables)
        notices = [notice for part in sets.values() for notice in part.notices]
        if lost := max(part.space.n_columns for part in sets.values()) - joined.space.n_columns:
            text = f"The masks differ, so {lost:,} {joined.space.noun} of the largest are left out."
            notices.append(Notice("masks_differ", text))
            warn_of(notices[-1:])
        meshes = {part.space.meshes for part in sets.values()}
        return joined._changed(
            space=joined.space.with_meshes(meshes.pop() if len(meshes) == 1 else ()),
            table=pd.concat(tables, ignore_index=True),
            notices=tuple(dict.fromkeys(notices)),
            borrowed=runs.copy,
        )

    def __len__(self) -> int:
        return len(self.table)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data, dtype, copy=copy)

    def __getitem__(self, rows: Any) -> "Patterns":
        if isinstance(rows, pd.Series) and rows.dtype == bool:
            is_aligned = rows.index.is_unique and set(rows.index) == set(self.table.index)
            rows = rows.reindex(self.table.index) if is_aligned else rows
        try:
            chosen = np.arange(len(self))[rows].reshape(-1)
        except IndexError:
            raise InputError(
                f"Choose among the {len(self)} patterns by a slice, by positions from 0, or by "
                "True or False for each, as in patterns[patterns.table['run'] == 1]."
            ) from None
        table = self.table.iloc[chosen].reset_index(drop=True)
        table.attrs = {}
        files = tuple(self.files[row] for row in chosen) if self.files else ()
        taken = {"data": self.data[chosen], "table": table, "files": files, "saved": None}
        emptied = self._changed(data=np.empty(0))  # so that the other rows can be freed
        return self._changed(**taken, plan=None, borrowed=emptied._fitted_runs)

    def __iter__(self) -> Iterator["Patterns"]:
        return (self[row] for row in range(len(self)))

    def read_runs(self, series: Sequence[Any] = ()) -> list[FittedTrials]:
        """The runs' models, which give residuals. Images and folders of version 0.1 have none.

        For saved patterns the runs' files must be unchanged, unless the caller vouches for them
        by giving each run's `series`.
        """
        return [*self._fitted_runs(series).values()]

    def _fitted_runs(self, series: Sequence[Any] = ()) -> dict[int, FittedTrials]:
        if self.borrowed is not None:
            present = set(map(spelling, self.table.get("run", ())))
            runs = self.borrowed()
            return {index: runs[index] for index in runs if str(index + 1) in present} or runs
        if self.saved is None or "designs" not in (stored := SavedResult(self.saved)).files:
            return dict(self.runs)
        return saved_runs(stored, self.space, series)

    def save(self, folder: Folder, *, report: bool = True) -> Path:
        """Write the patterns, their table and the `report`, and return the `folder`.

        `glmfmri.load` gives them back, and every command that takes patterns takes the folder.
        """
        if has_origin(self) or self.plan is not None:  # a copy with other data is refused
            return super().save(folder, report=report)
        if self.table.columns.empty:
            raise InputError("These patterns have no table. Give one to Patterns.open.")
        runs = self._fitted_runs()
        record = TrialsRecord(
            **describe_software(),
            model=Model(smooth=self.smooth, mesh=self.space.meshes),
            trials=TrialOptions(),
            runs=[cast(RunRecord, run.record) for run in runs.values()],
            mask=None,
            unit=self.unit,
            notices=self.notices,
            is_assembled=True,
        )
        assembled = self._changed(runs=runs, saved=None, plan=None)
        return assembled._made_by("betas", record).save(folder, report=report)

    def list_outputs(self, start: str = "") -> Iterator[Output]:
        """The estimates and their table, any penalties and latencies, the designs and the checks.

        `start` is how the names of their files start.
        """
        sidecar = {
            "Description": "Response estimates, one for each row of the table",
            "Units": self.unit,
            "Table": f"{start}trials.tsv".rpartition("/")[2],
        }
        if self.plan is not None:
            sidecar |= {"Method": self.plan.options.chosen_method, "Per": self.plan.options.per}
        about = {**sidecar, DENOISED: self.denoised, "Notices": list(self.notices)}
        yield Map("betas", self.data, about, name="betas", intent="effect")
        for name, of_map in _OF_VOXELS.items():
            if (values := getattr(self, name)) is not None:
                yield Map(f"stat-{name}_statmap", values, of_map, name=name)
        yield Mask()
        yield Tsv("trials", self.table, name="trials")
        yield Json("checks", describe_checks(self.checks), name="checks")
        yield Arrays("designs", dict(run_arrays(self.runs)), name="designs")

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw each estimate's variance inflation, or the map "penalty" or "latency"."""
        if name is None and not options:
            return hooks.plot("plot_trials", self)
        return super().plot(name, **options)

    def _write(self, out: Transaction) -> None:
        if self.saved is not None:  # only its files have the runs' designs
            return SavedResult(self.saved)._write(out)
        start = out.prefix + (IN_STUDY if self.plan and self.plan.is_in_study else "")
        return write_outputs(out, self.space, self.list_outputs(start), start)

    def _changed(self, **changes: Any) -> "Patterns":
        """As `dataclasses.replace`, but without reading the data."""
        values = {field.name: vars(self)[field.name] for field in fields(self)}
        return Patterns(**values | changes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"data": self.data, "notices": self.notices}

    def __repr__(self) -> str:
        about = counted(len(self.table), "estimate")
        is_ours = {"run", "trial_type", "usable"} <= set(self.table)
        if is_ours and (flagged := self.table["usable"].isin([False]).sum()):
            about += f" ({flagged} flagged)"
        about += f" × {self.space.n_columns:,} voxels"
        if not is_ours:
            return f"<Patterns: {about}, in {self.unit}>"
        runs, conditions = self.table["run"].nunique(), self.table["trial_type"].unique()
        about += f" from {counted(runs, 'run')}, in {self.unit}; {listing(conditions, 8)}"
        return f"<Patterns: {about}>"


for _field in ("data", "notices"):
    setattr(Patterns, _field, _on_use(_field))


def patterns_of(subject: Subject) -> Saved | Patterns:
    """A subject's saved estimates. A dry run gets just the table and space that they will have."""
    if saved := subject.saved("betas"):
        return saved
    trials = subject.plan_of("betas")
    return Patterns(np.empty(0), trials.table, trials.runs.space, "")


def shared_space(spaces: Mapping[Any, Space]) -> tuple[Space, list[np.ndarray]]:
    """The columns that all the named `spaces` have, and for each, which of its own those are."""
    (first_name, first), *_ = spaces.items()
    for name, space in spaces.items():
        is_same = first.layout.matches(space.layout) if first.layout else space.layout is None
        if not is_same or space.mask.shape != first.mask.shape:
            own, usual = (
                one.layout or f"{one.mask.size:,} plain columns" for one in (space, first)
            )
            raise InputError(
                f"{name} ({own}) is not on the grid of {first_name} ({usual}). Analyse all of "
                "them in one template's space."
            )
    mask = np.logical_and.reduce([space.mask for space in spaces.values()])
    if not mask.any():
        raise InputError("The masks have nothing in common. Check that they are aligned.")
    return Space(mask, first.layout), [mask[space.mask] for space in spaces.values()]


def stacked(parts: Mapping[Any, Patterns], table: pd.DataFrame) -> Patterns:
    """The named `parts` one below another, on the columns that all have. `table` has their rows."""
    if len(units := {part.unit for part in parts.values()}) > 1:
        raise InputError(f"The patterns are in {listing(sorted(units))}. Fit all alike.")
    widths = {part.smooth or None: name for name, part in parts.items()}
    if len(widths) > 1:
        kinds = (f"{name} by {mm or 0:g} mm" for mm, name in widths.items())
        raise InputError(
            f"The patterns were smoothed differently: {', '.join(kinds)}. That alone would tell "
            "them apart. Fit all with the same option smooth."
        )
    space, kept = shared_space({name: part.space for name, part in parts.items()})
    table.attrs = {}

    def read() -> np.ndarray:
        # A copy is read, so that no part holds on to its own data.
        pairs = zip(parts.values(), kept, strict=True)
        return np.vstack([copy(part).data[:, inside] for part, inside in pairs])

    denoised = any(part.denoised for part in parts.values())
    (unit,), (smooth,) = units, widths
    return Patterns(cast(Any, read), table, space, unit, smooth=smooth, denoised=denoised)


def _check_joined(tables: Sequence[pd.DataFrame]) -> None:
    """Refuse parts that would count a trial twice, or pass several subjects off as one."""
    subjects = [set(map(spelling, table.get("subject", ()))) for table in tables]
    if len(set().union(*(names for names in subjects if len(names) == 1))) > 1:
        raise InputError(
            "The parts are of different subjects, whose runs would pass for one subject's. Analyse "
            "each alone, or give decode a dict of them."
        )
    keys = ["run", "onset", "trial_type", "lag"]
    trials = pd.concat([table.reindex(columns=keys).drop_duplicates() for table in tables])
    if len(repeated := trials[trials.duplicated()].dropna(subset=["run", "onset"])):
        run, onset, *_ = repeated.iloc[0]
        raise InputError(
            f"Several parts have the trial at {onset} s in run {run}. Give it once. If "
            "the runs differ, tell them apart by a column task or session."
        )


def _renumbered(
    part: Patterns, numbers: dict[Any, Any]
) -> tuple[pd.DataFrame, dict[int, FittedTrials]]:
    """The table and the models of `part`, with the numbers that its runs have once it is joined.

    `numbers` has those of the runs that were met before, by identity and file, and is added to.
    """
    table, fitted, models = part.table.reset_index(drop=True), part._fitted_runs(), {}
    names = [name for name in ("run", *ENTITY_COLUMNS.values()) if name in table]
    if "run" not in table:
        return table, {}
    renumbered = table["run"].to_numpy(object, copy=True)
    for _, rows in table[table["run"].notna()].groupby(names, dropna=False):
        own = rows["run"].iloc[0]
        run = next((run for index, run in fitted.items() if str(index + 1) == spelling(own)), None)
        # Version 0.2 saved no identity, and so knows a run only by its file.
        file = run and run.record and getattr(run.record.bold, "path", None)
        keys = [*filter(None, (run and run.identity, file))]
        keys = keys or [tuple(map(spelling, rows[names].iloc[0]))]
        taken = set(map(spelling, numbers.values()))
        free = (number for number in chain([own], count(1)) if spelling(number) not in taken)
        number = next(chain((numbers[key] for key in keys if key in numbers), free))
        renumbered[rows.index] = number
        numbers.update(dict.fromkeys(keys, number))
        if run is not None:
            models[int(number) - 1] = run
    return table.assign(run=pd.Series(renumbered).infer_objects()), models


def source_of(given: Any) -> tuple[Any, list[Notice]]:
    """What a record is to name for the `given` patterns, and a warning if they are outdated.

    Saved estimates are named by their manifest. A study gives `Saved` jobs, which it has judged.
    """
    if (saved := _job_of(given)) is None:
        return given, []
    return saved.manifest, [] if saved is given else outdated_files([saved.manifest])


def _job_of(given: Any) -> Saved | None:
    """The job that saved the estimates in a folder or a file. None for anything else."""
    if isinstance(given, Saved):
        return given
    if isinstance(given, list | tuple) and len(given) == 1:
        given = given[0]
    if not isinstance(given, str | os.PathLike):
        return None
    if not (path := user_path(given)).exists():
        raise InputError(f"{path} does not exist. Give the output folder of glmfmri betas.")
    if path.is_dir():
        return find_job(path, "betas")
    with suppress(InputError):
        if (saved := find_manifest(path)).step == "betas":
            return saved
    return None


def open_saved(stored: SavedResult, table: Any, mask: Any, known: Sequence[str] = ()) -> Patterns:
    """A job's estimates, with the arguments of `Patterns.open`."""
    saved, space, name = stored.saved, stored.space, stored.files["trials"]
    file = saved.name_of(local_file(saved.folder / stored.files["betas"]))
    if table is None:
        table = read_table(saved.path(name), known=known)
    elif (saved.folder / name).exists() and saved.is_unchanged(name):
        check_rows(table, read_own_table(saved.path(name)))
    else:  # the user has edited the saved table itself, so only the estimates can check it
        estimates = saved.folder / file if space.layout else np.load(saved.path(file))
        check_count(table, len(open_maps(estimates, space.mask).names))
        if not stored.record.is_assembled:
            refuse_reordered(table)
    smooth = stored.record.model.smooth
    if mask is not None and space.layout is not None:
        patterns = _open_images(saved.path(file), table, mask)
        return patterns._changed(space=patterns.space.with_meshes(saved.meshes), smooth=smooth)

    def read() -> np.ndarray:
        if space.layout is None:
            return stored.output("betas").astype(np.float32)
        return read_maps(saved.path(file), space.mask).values

    about = {"smooth": smooth, "denoised": is_denoised(saved.folder / file), "saved": saved}
    patterns = Patterns(cast(Any, read), table, space, stored.record.unit, **about)
    return patterns if mask is None else _masked(patterns, mask)


def _open_images(given: Any, table: Any, mask: Any, several_each: bool = False) -> Patterns:
    """Patterns from anything that `read_maps` takes. A sidecar may state their unit."""
    is_list = isinstance(given, list | tuple)
    sources = [*map(local_file, given if is_list else [given])]
    maps = open_maps(sources if is_list else sources[0], mask, several_each)
    if table is None:
        table = pd.DataFrame(index=range(len(maps.names)))
    check_count(table, len(maps.names))
    if len(maps.sidecars) == 1 and {"Table", "Method", "Per"} <= maps.sidecars[0].keys():
        refuse_reordered(table)
    read = cache(maps.read)
    return Patterns(
        cast(Any, lambda: read().values),
        table,
        maps.space,
        str(maps.sidecars[0].get("Units", "data units")),
        cast(Any, lambda: read().notices),  # one of them is about infinite values
        denoised=any(map(is_denoised, sources)),
        files=maps.names,
    )


def _masked(patterns: Patterns, mask: Any) -> Patterns:
    places = Places.of(patterns.space, Regions(), mask)
    return Patterns(
        cast(Any, lambda: patterns.data[:, places.inside]),
        patterns.table,
        part_of(patterns.space, places.inside),
        patterns.unit,
        cast(Any, lambda: (*patterns.notices, *places.notices)),
        smooth=patterns.smooth,
        denoised=patterns.denoised,
        files=patterns.files,
    )


def is_denoised(source: Any) -> bool:
    """Whether `source` is the path of our own estimates, with shared noise removed from them."""
    if not isinstance(source, str | os.PathLike):
        return False
    sidecar = read_sidecar(path := user_path(source))
    if "HasLocalEstimates" in sidecar:  # from a version that said so only in its manifest
        with suppress(InputError):
            return any(find_manifest(path).provenance.get("components") or ())
    return bool(sidecar.get(DENOISED))


def local_file(source: Any) -> Any:
    """The file to read in place of `source`, which is nearly always `source` itself.

    An earlier version saved two sets by default: denoised estimates in betas.nii.gz, and those
    that keep each response in its place in betasLocal.nii.gz. The second set is the one to use.
    """
    if not isinstance(source, str | os.PathLike):
        return source
    if not read_sidecar(path := user_path(source)).get("HasLocalEstimates"):
        return source
    stem = sidecar_path(path).stem
    local = path.with_name(f"{stem}Local{path.name.removeprefix(stem)}")
    if not local.exists():
        raise InputError(
            f"{local} is missing. It holds the estimates with their shared noise left in, which "
            f"say where information lies. Put it beside {path.name}, or run glmfmri betas again."
        )
    return local
