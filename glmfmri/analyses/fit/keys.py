"""What each part of a fit's job depends on, as a digest.

They are taken from the plan, so a command, a study and a `save` agree on them. No voxel is read.
"""

import os
import secrets
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from glmfmri.analyses.fit.plan import FitPlan
from glmfmri.engine.facts import checksum, fact_of
from glmfmri.glm.expressions import Weights
from glmfmri.io.regions import Regions
from glmfmri.io.stamps import stamp
from glmfmri.paths import split_choice
from glmfmri.results.provenance import describe_software
from glmfmri.runs.plan import stamps_of_series
from glmfmri.runs.run import OpenRun


class Keys:
    """The key of each part includes those of the parts that it rests on."""

    def __init__(self, plan: FitPlan) -> None:
        self._plan, runs = plan, plan.runs
        software = describe_software() | {"created": None}
        designs = [replace(design, frame=_as_arrays(design.frame)) for design in runs.designs]
        motion = [*map(_as_arrays, runs.motion)]
        of_runs = [*map(_series, runs.runs)], designs, motion, plan.inputs.run_prefixes
        self._estimates = _digest(software, runs.model, runs.space.mask, runs.space.meshes, of_runs)
        self._localisers = [*plan.regions.localisers.values()] if plan.regions else []
        tested = [*plan.estimable.values(), *(one.weights for one in self._localisers)]
        self.has_nuisance = not all(weights.task_only for weights in tested)
        """Whether some contrast is of confounds or drift, whose estimates must then be saved."""
        self.fit = _digest(self._estimates, self.has_nuisance)

    def contrast(self, name: str, *more: Any) -> str:
        """That of a contrast's maps, or of what follows from them and from `more`."""
        weights, label = self._plan.estimable[name], self._plan.labels[name]
        return _digest(self._estimates, name, label, _plain(weights), more)

    def threshold(self, names: Iterable[str]) -> str:
        """That of the thresholded maps of some contrasts, which are thresholded together."""
        planned = self._plan.threshold
        atlas = planned.atlas or Regions.from_cache(self._plan.runs.space) or Regions()
        contrasts = [*map(self.contrast, names)]
        return _digest(contrasts, planned.options, planned.small_volume, atlas, atlas.files)

    def region_series(self) -> str:
        regions = self._plan.regions
        assert regions is not None
        by_function = [(one.parcel, _plain(one.weights), one.best) for one in self._localisers]
        return _digest(self._estimates, regions.names, regions.fixed.members, by_function)

    def region_values(self) -> str:
        regions = self._plan.regions
        assert regions is not None
        contrasts = [*map(self.contrast, self._plan.estimable)]
        return _digest(self.region_series(), regions.fixed.labels, contrasts)


def _digest(*values: Any) -> str:
    """A digest of any nest of values, options and arrays, in which files count by content."""
    fact = fact_of(values)
    return checksum([fact.value, [*map(stamp, fact.paths)]])


def _as_arrays(table: pd.DataFrame) -> Any:
    """Numbers are digested far more quickly as an array than as a table's text."""
    return list(table.columns), table.index.to_numpy(), table.to_numpy(float)


def _plain(weights: Weights) -> Any:
    return weights.text, weights.kind, weights.columns, weights.matrix


def _series(run: OpenRun) -> Any:
    """What identifies a run's data. Those in memory are taken to be like no others."""
    if not (isinstance(run.source.bold, str | os.PathLike) and run.series.path):
        return secrets.token_hex()
    return stamps_of_series(run.series.path), split_choice(run.source.bold)[1]
