"""The files of a connectivity analysis: each map is written as it is made, and read on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from glmfmri.analyses.connectivity.options import ConnectivityOptions, Kind
from glmfmri.analyses.connectivity.ppi import Ppi
from glmfmri.analyses.connectivity.series import (
    BetaSeries,
    as_matrix,
    pairs_table,
    series_of,
    why_untestable,
)
from glmfmri.analyses.trials.compute import TrialsPlan, fit_patterns
from glmfmri.design import Design
from glmfmri.engine.contrasts import SavedContrasts
from glmfmri.errors import OptionError, listing
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.expressions import Weights
from glmfmri.inference.options import ThresholdOptions
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.public.arguments import checked
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Json, Mask, Output, Tsv, write_outputs
from glmfmri.results.provenance import AS_SAVED, Record
from glmfmri.runs.contrasts import weight_terms
from glmfmri.runs.event_counts import event_counts
from glmfmri.runs.plan import Plan, describe_plan
from glmfmri.runs.ppi import PpiPlan
from glmfmri.runs.record import RunsRecord, describe_design
from glmfmri.thresholds.batch import Key
from glmfmri.thresholds.planned import PlannedThreshold
from glmfmri.thresholds.record import InferenceRecord

PAIRS = "desc-connectivity_pairs"
DESIGNS = "desc-connectivity_designs"
PAIR_NAMES = ("method", "contrast", "region", "other")
"""The columns of `PAIRS` that hold text."""

Fitted = Fit | Ppi | BetaSeries | None
"""From Python, a PPI or the beta series, which are then not fitted again."""


class MapRecord(Record):
    """One seed's map of one contrast."""

    label: str
    method: str
    """ppi or series."""
    seed: str
    contrast: str
    inference: InferenceRecord | None = None
    """None if nothing could be tested."""


class ConnectivityRecord(RunsRecord):
    """What is saved of a connectivity analysis, beside its files."""

    options: Annotated[ConnectivityOptions, AS_SAVED]
    threshold: Annotated[ThresholdOptions, AS_SAVED]
    prefix: str
    regions: str
    """What they were, in a few words."""
    seeds: dict[str, int]
    """The number of voxels in each."""
    expressions: dict[str, str]
    weights: dict[str, tuple[tuple[str, float], ...]]
    """What each contrast came to for this subject."""
    maps: dict[str, MapRecord]
    missing: tuple[str, ...] = ()
    events: tuple[dict[str, int], ...] = ()
    """In each run, the count of each condition."""
    trials: dict[str, int] | None = None
    """How many of each condition entered the beta series."""
    excess: tuple[float, ...] = ()
    """For each seed and run of a PPI, the factor on variances that unsteady noise called for."""


@dataclass(frozen=True)
class ConnectivityPlan:
    """An analysis whose runs, seeds and contrasts have all been checked."""

    runs: Plan
    threshold: PlannedThreshold
    options: ConnectivityOptions
    asked: Regions
    regions: RegionColumns
    seeds: dict[str, np.ndarray]
    """The columns of those that get maps, by name."""
    contrasts: dict[Kind, dict[str, Weights]]
    """Those that each method can test, as weights on conditions."""
    refused: dict[str, str]
    """Why each of the others is left out."""
    ppi: PpiPlan | None
    trials: TrialsPlan | None
    notices: tuple[str, ...]

    @property
    def labels(self) -> dict[str, str]:
        """What stands for each map's name in file names."""
        return file_labels(
            map_name(name, kind, seed)
            for kind, contrasts in self.contrasts.items()
            for name in contrasts
            for seed in self.seeds
        )


def map_name(contrast: str, kind: str, seed: str) -> str:
    """The name by which group models choose a map, as in faces_ppi_amygdala."""
    return f"{contrast}_{kind}_{seed}"


class Writer:
    """Fits and writes in one pass, since many seeds' maps would not fit in memory."""

    def __init__(self, plan: ConnectivityPlan, out: Transaction, progress: Progress) -> None:
        self.plan, self.out, self.progress = plan, out, progress
        self.labels, self.batch = plan.labels, plan.threshold.batch(out, progress)
        self.maps: dict[str, dict[str, Any]] = {}
        self.pairs: list[pd.DataFrame] = []
        self.notices = [*plan.notices]
        self.learnt: dict[str, Any] = {"unit": ""}
        """The fields of the record that only the fits can tell."""

    def write(self, fitted: Fitted) -> ConnectivityRecord:
        """Stage every file, and return the record."""
        plan, prefix = self.plan, self.out.prefix
        ppi = self._add_ppi(fitted)
        if plan.contrasts.get("series") and len(plan.regions):
            self._add_series(fitted if isinstance(fitted, BetaSeries) else self._estimate_series())
        self.batch.finish()
        for name, about in self.maps.items():
            about["inference"] = self.batch.records.get(Key(prefix, name))
        runs = plan.runs if plan.trials is None or "ppi" in plan.contrasts else plan.trials.runs
        write_outputs(self.out, plan.runs.space, self._other_outputs(runs.designs, ppi), prefix)
        contrasts = {name: w for of_kind in plan.contrasts.values() for name, w in of_kind.items()}
        return ConnectivityRecord(
            **describe_plan(plan.runs),
            **self.learnt,
            notices=tuple(dict.fromkeys([*self.notices, *self.batch.notices])),
            options=plan.options,
            threshold=plan.threshold.options,
            prefix=prefix,
            regions=plan.asked.title,
            seeds={name: len(columns) for name, columns in plan.seeds.items()},
            expressions={name: weights.text for name, weights in contrasts.items()},
            weights={name: weight_terms(weights.named_rows) for name, weights in contrasts.items()},
            maps={name: MapRecord(**about) for name, about in self.maps.items()},
            missing=tuple(plan.refused),
            events=tuple(dict(event_counts(design)) for design in runs.designs),
        )

    def _other_outputs(self, designs: Sequence[Design], ppi: Ppi) -> Iterator[Output]:
        yield Mask("desc-connectivity_mask")
        of_runs = zip(designs, ppi._outliers, strict=True)  # as they are before a seed is added
        runs = [{"Columns": [*one.frame], **describe_design(one, lost)} for one, lost in of_runs]
        yield Json(DESIGNS, {"Runs": runs}, name="designs")
        if self.pairs:
            yield Tsv(PAIRS, pd.concat(self.pairs, ignore_index=True), name="pairs")
        if ppi._regressors:
            regressors = pd.concat(ppi._regressors, names=["region", "run"]).reset_index()
            yield Tsv("desc-ppi_timeseries", regressors, name="regressors")

    def _add_map(self, kind: Kind, names: tuple[str, str], contrast: Contrast) -> None:
        seed, of_conditions = names
        self.progress("Writing maps", len(self.maps), len(self.labels))
        name, prefix = map_name(of_conditions, kind, seed), self.out.prefix
        label, weights = self.labels[name], self.plan.contrasts[kind][of_conditions]
        fields: dict[str, Any] = {"Connectivity": kind, "Seed": seed, "Weights": weights.named_rows}
        fields["Runs"] = [index + 1 for index in contrast.runs]
        maps = contrast_maps(contrast, name, label, prefix, **fields)
        write_outputs(self.out, self.plan.runs.space, maps)
        if contrast.peak is not None:
            self.batch.add(Key(prefix, name), label, contrast)
        self.maps[name] = {"label": label, "method": kind, "seed": seed, "contrast": of_conditions}

    def _add_ppi(self, fitted: Fitted) -> Ppi:
        """Write the maps of a PPI that is `fitted` already, or fit the one that is planned."""
        plan, add_map = self.plan, partial(self._add_map, "ppi")
        ppi = fitted if isinstance(fitted, Ppi) else Ppi(plan, add_map)
        # Parcels are all seeds, unless some are named for maps.
        has_seeds = plan.seeds or (plan.runs.space.parcels and not plan.options.seeds)
        if isinstance(fitted, Fit):
            ppi._add(next(iter(plan.seeds)), fitted)
        elif fitted is None and plan.contrasts.get("ppi") and has_seeds:
            ppi._fit(self.progress)
        for names, contrast in ppi._maps.items():
            add_map(names, contrast)
        self.notices += ppi.notices
        self.pairs += [ppi.pairs] if len(ppi.pairs) else []
        self.learnt |= {"unit": ppi._unit, "excess": tuple(ppi._excess)}
        return ppi

    def _estimate_series(self) -> BetaSeries:
        plan = self.plan
        assert plan.trials is not None
        patterns = fit_patterns(plan.trials.runs, plan.trials.options, self.progress)
        return series_of(patterns, plan.regions, plan.runs.model.smooth)

    def _add_series(self, series: BetaSeries) -> None:
        plan, contrasts = self.plan, {}
        self.notices += [*series._of_trials, *series.notices]
        counts = series.table["trial_type"].value_counts().to_dict()
        self.learnt |= {"unit": series._unit, "trials": counts}
        for name, weights in plan.contrasts["series"].items():
            if reason := why_untestable(weights, series.conditions, series.too_few):
                self.notices.append(Notice("missing_contrast", reason))
                continue
            contrasts[name] = weights
            if weights.kind == "t" and len(plan.regions) > 1:
                test = series.between(weights)
                pairs = series.pairs.assign(effect=test.effect, variance=test.variance, z=test.z)
                self.pairs.append(pairs_table("series", name, pairs))
        for seed in plan.seeds:
            for name, weights in contrasts.items():
                self._add_map("series", (seed, name), series.contrast(weights, seed))


class SavedConnectivity(SavedContrasts):
    """The seeds' maps and the pairs of regions that were saved, as `glmfmri.load` gives them."""

    @checked
    def contrast(self, name: str | None = None, seed: str | int | None = None) -> Contrast:  # type: ignore[override]
        """A seed's map of the contrast that has this `name` or expression.

        `seed` is needed if there are several. A map's own name, such as faces_ppi_amygdala, serves
        too, and tells the methods apart where both were used.
        """
        maps = [
            key
            for key, about in self.record.maps.items()
            if name in (None, key, about.contrast, self.record.expressions[about.contrast])
            and (seed is None or str(seed) == about.seed)
        ]
        if len(maps) != 1:
            known = listing(maps or self.record.maps) or "none, so use matrix"
            raise OptionError(f"{len(maps) or 'No'} saved maps match. Name one of these: {known}.")
        return super().contrast(maps[0])

    @property
    def pairs(self) -> pd.DataFrame:
        """A row for each contrast and pair of regions, with its effect and any tests."""
        return self.output("pairs")

    @checked
    def matrix(self, name: str) -> pd.DataFrame:
        """Regions by regions, the effect of the t contrast with this `name` or expression.

        A PPI has a row for each seed. Where both methods were used, the name ends in _ppi or
        _series. `pairs` has the same values as a table, with the tests of beta series.
        """
        pairs = self.pairs
        full_names = pairs["contrast"] + "_" + pairs["method"]
        expressions = pairs["contrast"].map(self.record.expressions)
        rows = pairs[(pairs["contrast"] == name) | (full_names == name) | (expressions == name)]
        if full_names[rows.index].nunique() != 1:
            raise OptionError(f"Name one of the saved matrices: {listing(full_names.unique())}.")
        return as_matrix(rows, rows["effect"], is_directed=rows["method"].iloc[0] == "ppi")
