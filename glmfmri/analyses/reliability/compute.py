"""Intraclass correlations of subjects' maps or region values, chosen as a group model does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.fit.saved import SavedFit
from glmfmri.design.group.design import GroupDesign
from glmfmri.engine.result import Result
from glmfmri.errors import DesignError, InputError
from glmfmri.glm.fit import read_contrast
from glmfmri.group.fit import GroupPlan, fit_group_plan
from glmfmri.group.function import choices_made
from glmfmri.group.options import GroupOptions, GroupTable
from glmfmri.group.places.model import PlaceModel
from glmfmri.group.sources import MapSource
from glmfmri.inference.intraclass import FEWEST_SUBJECTS, Intraclass, intraclass
from glmfmri.io.regions import Regions
from glmfmri.io.sidecars import read_sidecar
from glmfmri.io.space import Space
from glmfmri.options import Choice, Options
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Map, Mask, Output, Tsv, write_outputs
from glmfmri.results.saved import Saved

_MAPS = {
    "icc": ("icc", "Intraclass correlation"),
    "ci_low": ("iccLow", "Lower end of the intraclass correlation's 95% interval"),
    "ci_high": ("iccHigh", "Upper end of the intraclass correlation's 95% interval"),
    "subjects": ("coverage", "Number of subjects with two values or more"),
}


class ReliabilityOptions(Options):
    """Which intraclass correlation is measured, and of whom.

    >>> ReliabilityOptions(across="run").kind
    'consistency'
    """

    across: str = "session"
    """What tells a subject's repeats apart: session, run, or another column of the table."""

    kind: Choice[Literal["consistency", "agreement"]] = "consistency"
    """consistency, ICC(3,1), forgives a shift of all subjects between sessions. agreement,
    ICC(2,1), counts it as error."""

    subjects: str | None = None
    """Use only the maps whose row meets this query, as in "group == 'control'"."""

    zeros: Literal["auto", "missing", "data"] = "auto"
    """What an exact 0 in a map means, as in a group model."""

    def as_group(self) -> GroupTable:
        """The group model that joins and chooses the same maps."""
        shared = self.model_dump(include=GroupOptions.model_fields.keys() & self.model_fields_set)
        return GroupTable(formula=f"factor(`{self.across}`)", **shared)


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Result):
    """Intraclass correlations. Each array has a value per column of `space`, or row of `regions`.

    >>> import glmfmri as gf, numpy as np
    >>> table = {"participant_id": [*"aabbcc"], "session": [1, 2] * 3}
    >>> gf.reliability(np.array([[1.0], [2], [3], [4], [6], [7]]), table).icc.round(2)
    array([1.])
    """

    icc: np.ndarray
    """The share of one measurement's variance that lies between subjects. NaN where unknown."""
    ci_low: np.ndarray
    """The lower end of its 95% interval."""
    ci_high: np.ndarray
    """The upper end."""
    subjects: np.ndarray
    """How many subjects have two values or more."""
    regions: pd.DataFrame | None = None
    """For region values, a row for each contrast and region, with those four as columns."""
    space: Space = field(default_factory=lambda: Space(np.zeros(0, bool)))
    notices: tuple[str, ...] = ()
    prefix: str = ""
    """In a study, how the names of its files start."""

    def list_outputs(self) -> Iterator[Output]:
        """The table of regions, or else a map of each array."""
        if self.regions is not None:
            yield Tsv("desc-reliability_regions", self.regions, name="regions")
            return
        for name, (stat, meaning) in _MAPS.items():
            about, label = {"Description": meaning}, "ICC" if name == "icc" else ""
            yield Map(f"stat-{stat}_statmap", getattr(self, name), about, name=name, label=label)
        yield Mask("desc-reliability_mask")

    def _write(self, out: Transaction) -> None:
        # The first job of a step in a study's folder has a name without its task and space.
        write_outputs(out, self.space, self.list_outputs(), self.prefix)


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSource(MapSource):
    """The effect in one `run`, by its index, of a saved `fit`. `data` is that of all its runs."""

    fit: Saved
    run: int


def _with_run_effects(plan: GroupPlan) -> GroupPlan:
    """The plan with each `RunSource` replaced by the run's own map. One fit is held at a time."""

    @lru_cache(maxsize=1)
    def effects(saved: Saved, source_of_all: Path) -> dict[int, Any]:
        fit = SavedFit(saved)
        weights = read_contrast(read_sidecar(source_of_all)["Weights"][0], fit.designs)
        of_runs = fit.fit_for(weights).run_effects(weights)
        return {run: fit.space.to_image(effect[0]) for run, effect in of_runs.items()}

    sources = list(plan.sources)
    for row, source in enumerate(plan.sources):
        if isinstance(source, RunSource):
            if source.run not in (images := effects(source.fit, source.data)):
                raise DesignError(f"{source.name} has no effect, as the contrast compares runs.")
            sources[row] = replace(source, data=images[source.run])
    return replace(plan, sources=tuple(sources))


@dataclass(frozen=True, eq=False)
class ReliabilityPlan:
    """Either `maps` or the models of `regions`. Making it checks that subjects were repeated."""

    options: ReliabilityOptions
    maps: GroupPlan | None = None
    regions: Sequence[PlaceModel] = ()
    averaged_in: Regions | None = None
    """The regions that the `maps` are averaged in once they are read."""
    of_inputs: Sequence[str] = ()
    """The notices of gathering the values."""
    prefix: str = ""

    def __post_init__(self) -> None:
        for plan in self.plans:
            _check_repeats(plan, self.options.across)

    @property
    def plans(self) -> list[GroupPlan]:
        return [self.maps] if self.maps else [*self.regions]

    @property
    def notices(self) -> tuple[str, ...]:
        of_plans = (notice for plan in self.plans for notice in plan.notices)
        return tuple(dict.fromkeys([*self.of_inputs, *choices_made(of_plans)]))


def _check_repeats(plan: GroupPlan, across: str) -> None:
    design = plan.design
    if design.row_factor:
        raise DesignError("An F contrast has no one effect to be reliable. Give a t contrast.")
    (repeat,) = design.variables.values()
    if (is_twice := pd.MultiIndex.from_arrays([design.subject, repeat.values]).duplicated()).any():
        first = is_twice.argmax()
        raise InputError(
            f"{design.subjects[design.subject[first]]} has two maps of the {across} "
            f"{repeat.levels[repeat.values[first]]}. Give one, or choose one by a query such as "
            "subjects = \"session == '1'\"."
        )
    # A session that one subject alone has is fitted exactly, and so shows nothing of the error.
    in_shared = design.subject[np.bincount(repeat.values)[repeat.values] > 1]
    if (repeated := np.count_nonzero(np.bincount(in_shared) > 1)) < FEWEST_SUBJECTS:
        raise DesignError(
            f"Reliability needs {FEWEST_SUBJECTS} subjects with more than one {across}, and there "
            f"are {repeated}. Check that a subject's maps have the same participant_id, and that "
            f"subjects have the same labels for {across}, such as 1 and 2 in place of dates."
        )


def measure_reliability(plan: ReliabilityPlan, progress: Progress = no_progress) -> Reliability:
    """Read the values, and estimate the correlation in each place."""

    def of_values(effects: np.ndarray, design: GroupDesign) -> dict[str, Any]:
        (repeat,), is_agreement = design.variables.values(), plan.options.kind == "agreement"
        return intraclass(effects, design.subject, repeat.values, is_agreement)._asdict()

    tables, notices = [], plan.notices
    for model in plan.regions:
        fit = model.fit
        tables.append(model.places.assign(**model.about, **of_values(fit.effects, fit.design)))
    if plan.maps:
        fit = fit_group_plan(_with_run_effects(plan.maps), progress)
        space = cast(Space, fit.space)
        notices += tuple(n for n in choices_made(fit.notices) if n not in notices)
        if plan.averaged_in is None:
            of_maps = of_values(fit.effects, fit.design)
            return Reliability(**of_maps, space=space, notices=notices, prefix=plan.prefix)
        placed = plan.averaged_in.on(space)
        means, notices = placed.means(fit.effects)[0], (*notices, *placed.notices)
        tables.append(pd.DataFrame({"region": placed.names, **of_values(means, fit.design)}))
    table = pd.concat(tables, ignore_index=True).astype({"subjects": int})
    return Reliability(**columns_of(table), regions=table, notices=notices, prefix=plan.prefix)


def columns_of(regions: pd.DataFrame) -> dict[str, Any]:
    """The arrays of a `Reliability`, by name, from its table of `regions`."""
    return {name: regions[name].to_numpy() for name in Intraclass._fields}
