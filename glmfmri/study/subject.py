"""One unit of a study as the steps see it, with no voxel of a series read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmfmri.engine.registry import get_step
from glmfmri.engine.step import MakePlan
from glmfmri.errors import InputError, listing
from glmfmri.io.bids.anatomy import choose_meshes
from glmfmri.io.masks import resolve_space
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice, merge_faults
from glmfmri.results.saved import Saved
from glmfmri.runs.contrasts import Request
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, make_plan
from glmfmri.runs.run import OpenRun, refuse_repeats
from glmfmri.study.ledger import Ledger
from glmfmri.study.units import Unit

_NOTABLE_MASK_LOSS = 0.05


class UnitSubject:
    """One unit as the `Subject` that steps plan from.

    In a rehearsal, which reads no series, the whole grid stands in for a mask to be computed.
    """

    def __init__(self, ledger: Ledger, is_rehearsal: bool, done: set[str]) -> None:
        self.ledger, self.is_rehearsal = ledger, is_rehearsal
        self.tables, self.has_report = ledger.model, ledger.has_report
        self.run_prefixes = ledger.unit.run_prefixes
        self.done = done
        """The steps whose saved results are current."""
        self.runs: list[OpenRun | str] = []
        """Each run as it was last opened, or the reason why it could not be."""
        self._plans: dict[str, Any] = {}

    @property
    def censored(self) -> dict[str, tuple[int, int]]:
        """For each run that has been opened, the volumes censored and the volumes in all."""
        return {
            name: (int((~run.design.kept).sum()), len(run.design.kept))
            for name, run in zip(self.ledger.unit.run_names, self.runs, strict=False)
            if isinstance(run, OpenRun)
        }

    def plan_of(self, step: str) -> Any:
        """A step's plan, which is made once. Making it runs the step's checks."""
        if step not in self._plans:
            self._plans[step] = get_step(step).plan(*get_step(step).given_by(self))
        return self._plans[step]

    def saved(self, step: str) -> Saved | None:
        """A step's results, if they are current."""
        return self.ledger.folder(step).saved() if step in self.done else None

    def check_sides(self, *choices: str | None) -> None:
        """Refuse to choose trials by `run` where its numbers are not those of the files."""
        unit = self.ledger.unit
        for choice in filter(None, choices):
            if choice.partition("=")[0].strip() == "run" and unit.is_renumbered:
                raise InputError(
                    f"{choice} counts the runs that are fitted, and here they are "
                    f"{listing(unit.run_names)}. Choose by task, session or an events column."
                )

    def resolve_regions(self, regions: Regions) -> Regions:
        return regions.for_series(self.ledger.unit.runs[0].bold)

    def contrasts(self, plan: Plan) -> Request:
        return self.tables.request(self.ledger.unit, plan)

    def plan_runs(self, model: Model, make: MakePlan = make_plan) -> Plan:
        """Open the runs under `model`, and `make` a plan of them, their mask and their meshes.

        Every run is tried, so that all their problems are known at once.
        """
        unit = self.ledger.unit
        self.runs = self.tables.open_runs(unit, model)
        named = zip(unit.run_names, self.runs, strict=True)
        if problems := merge_faults((name, run) for name, run in named if isinstance(run, str)):
            raise InputError("\n".join(problems))
        runs = [run for run in self.runs if isinstance(run, OpenRun)]
        refuse_repeats(runs)
        mask, of_mask = common_mask(unit, runs)
        if mask is None and self.is_rehearsal and (grid := runs[0].series.grid):
            mask = np.ones(grid.shape, bool)
        model, of_mesh = _with_meshes(model, unit, runs[0])
        plan = make(runs, mask, model)
        notices = (*self.ledger.warnings, *_numbering(unit), *plan.notices, *of_mask, *of_mesh)
        return replace(plan, notices=notices)


def _with_meshes(model: Model, unit: Unit, run: OpenRun) -> tuple[Model, tuple[Notice, ...]]:
    """The model with the meshes that the unit's surfaces lie on, unless it names its own."""
    if model.mesh or run.series.grid:
        return model, ()
    surfaces = resolve_space([run.series])[0].surfaces
    meshes, notices = choose_meshes(unit.runs[0].meshes, unit.entities.get("space"), surfaces)
    return model.model_copy(update={"mesh": meshes}), notices


def common_mask(unit: Unit, runs: Sequence[OpenRun]) -> tuple[Any, tuple[str, ...]]:
    """The voxels that lie in the brain mask of every run that has one; None if no run has."""
    paths = list(dict.fromkeys(files.mask for files in unit.runs if files.mask))
    if len(paths) <= 1:
        return next(iter(paths), None), ()
    resolved = [resolve_space([run.series for run in runs], path) for path in paths]
    masks = [space.mask for space, _ in resolved]
    notices = [notice for _, of_mask in resolved for notice in of_mask]
    shared, largest = np.all(masks, axis=0), max(mask.sum() for mask in masks)
    if not shared.any():
        raise InputError(f"The brain masks of {unit.name} share no voxel. Exclude the faulty run.")
    if shared.sum() < (1 - _NOTABLE_MASK_LOSS) * largest:
        text = (
            f"Only {shared.sum() / largest:.0%} of the largest brain mask lies in every run's "
            f"mask, and is analysed. The smallest is {paths[np.argmin([m.sum() for m in masks])]}."
        )
        notices.append(Notice("masks_differ", text))
    return shared, tuple(notices)


def _numbering(unit: Unit) -> list[str]:
    """A notice if the runs' labels are not the numbers from 1 that messages call them by."""
    numbers = [name.removeprefix("run-").lstrip("0") for name in unit.run_names]
    if len(numbers) == 1 or numbers == [str(k + 1) for k in range(len(numbers))]:
        return []
    text = f"Notices and tables count runs from 1, in the order {', '.join(unit.run_names)}."
    return [Notice("run_numbers", text)]
