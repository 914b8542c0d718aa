"""One subject's similarity analysis: its inputs, its plan and what is recorded of it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.analyses.rsa.compute import (
    MOST_KEPT_PAIRS,
    SPHERE_RDMS,
    STEM,
    RsaPlan,
    RsaResult,
    labelled,
    map_stems,
    measure,
    z_stem,
)
from glmfmri.analyses.rsa.options import BY_LAG, MEAN_DISTANCE, OFFERED, RsaOptions
from glmfmri.decoding.trial_lags import Lags
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Subject, SubjectStep, Tables
from glmfmri.errors import OptionError, counted, listing
from glmfmri.io.space import Space
from glmfmri.notices import as_notice
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.patterns import Patterns, patterns_of, source_of
from glmfmri.patterns.places import MASK_FLAG, Places, named_places
from glmfmri.results.arrays import read_arrays
from glmfmri.results.provenance import AS_SAVED, Input, Provenance, describe_input
from glmfmri.results.roles import prefix_of_job
from glmfmri.results.saved import Saved
from glmfmri.similarity.noise import Residuals
from glmfmri.similarity.options import RsaSettings
from glmfmri.similarity.task import make_task
from glmfmri.table import Column, Table, decimals

if TYPE_CHECKING:
    from glmfmri.report.page import Section

_MOST_ROWS = 40
_OF_REGIONS = ["voxels", "shrinkage", MEAN_DISTANCE]
MEASURES = {
    "spearman": "Spearman's ρ",
    "rho-a": "Spearman's ρa",
    "whitened-cosine": "whitened cosine",
    "regression": "regression slope",
}
_DISTANCES = {
    "crossnobis": "cross-validated Mahalanobis distances (crossnobis; Walther et al., 2016), from "
    "products of differences between mean patterns in different runs",
    "correlation": "1 minus the mean correlation between single estimates from different runs",
}
_NOISE = {
    "full": "The noise covariance was estimated from the residuals of the patterns' model, pooled "
    "over runs, and shrunk towards its diagonal (Schäfer and Strimmer, 2005).",
    "diagonal": "Each series was divided by the standard deviation of its residuals.",
    "none": "Patterns were not normalised by their noise.",
}
_COMPARISONS = {
    "spearman": "Spearman's rank correlation",
    "rho-a": "Spearman's rank correlation with ties broken at random (ρa)",
    "whitened-cosine": "the whitened cosine (Diedrichsen et al., 2021)",
    "regression": "one least-squares regression with an intercept",
}


@dataclass(frozen=True)
class RsaInputs:
    """The arguments of `rsa` that are no options."""

    patterns: Any
    regions: Any = None
    mask: Any = None
    table: Any = None
    residuals: Any = None
    atlas: Any = None
    runs_of_study: Sequence[Any] = ()
    """In a study, the open runs that the patterns were, or will be, estimated from."""


class RsaKeywords(NamedTuple):
    distances: RsaOptions


class RsaRecord(Provenance):
    """What is saved of a similarity analysis, beside its outputs."""

    options: Annotated[RsaSettings, AS_SAVED]
    conditions: list[str]
    regions: list[str]
    patterns: Input
    models: dict[str, str]
    """What each model predicts, in words."""
    runs: int
    is_geodesic: bool
    lags: list[float] = []
    unranked: list[str] = []
    """The models whose map for group tests is of the unranked distances."""


class Rsa(SubjectStep[RsaPlan, RsaResult, RsaRecord]):
    title = "Representational similarity"
    inputs, keywords, options = RsaInputs, RsaKeywords, RsaOptions
    result, record = RsaResult, RsaRecord
    needs, tables = ("betas",), ("rsa", "regions")
    flags = {
        "patterns": Flag(
            Path,
            "The output folder of glmfmri betas, or an image with a volume for each pattern.",
            is_positional=True,
        ),
        "models": Flag(
            list[str],
            "Tables of dissimilarities labelled with the conditions, or events columns, as "
            "[NAME=]SOURCE.",
        ),
        "table": Flag(
            Path, "A row for each pattern, with run and trial_type, in place of that of betas."
        ),
        "mask": MASK_FLAG,
    }

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        models = tables.options("rsa").models.values()
        if not all(isinstance(model, str | Path) for model in models):
            raise OptionError("In [rsa]: give each model as a file's path or an events column.")
        return super().depends_on(tables)

    def given_by(self, subject: Subject) -> tuple[RsaInputs, RsaKeywords]:
        trials, patterns = subject.plan_of("betas"), patterns_of(subject)
        regions = subject.resolve_regions(subject.tables.options("regions")) or None
        inputs = RsaInputs(patterns, regions, runs_of_study=trials.runs.runs)
        return inputs, RsaKeywords(subject.tables.options("rsa"))

    def plan(self, inputs: RsaInputs, keywords: RsaKeywords) -> RsaPlan:
        options, runs = keywords.distances, inputs.runs_of_study
        patterns = Patterns.open(inputs.patterns, inputs.table, columns=[options.target])
        lags = Lags.of(patterns.table)
        if lags and "lag" in options.models:
            raise OptionError("These patterns have lags, so no model can be called lag. Rename it.")
        task = make_task(lags.trial_table(), options.settings, options.models, bool(runs))
        regions, mask = named_places(inputs.regions, inputs.atlas, inputs.mask)
        space = patterns.space.with_meshes(options.mesh)
        places = Places.of(space, regions, mask, options.searchlight, in_study=bool(runs))
        residuals = None
        if inputs.residuals is not None:
            if options.chosen_noise == "none":
                raise OptionError("With the noise 'none', residuals are not used. Leave them out.")
            residuals = Residuals.given(inputs.residuals, patterns.space.n_columns)
        source, outdated = source_of(inputs.patterns)
        file = Path(source) if isinstance(source, str | os.PathLike) else None
        return RsaPlan(patterns, task, places, file, residuals, runs, lags, outdated)

    def gaps(self, plan: RsaPlan) -> Mapping[str, str]:
        return plan.task.gaps

    def memory(self, plan: RsaPlan) -> float:
        task, needed = plan.task, len(plan.needed)
        volumes = sum(run.series.n_volumes for run in plan.runs)
        (runs, conditions, _), patterns = task.pairs.member.shape, len(plan.patterns)
        kept = min(len(task.compared), MOST_KEPT_PAIRS)
        per_place = 8 * volumes + 32 * runs * conditions + 4 * kept
        # A run is read in float32, and is held in float64 beside its residuals.
        whole = (8 * patterns + 20 * (volumes // runs)) * plan.places.space.n_columns
        return per_place * needed + whole + 32 * min(needed, volumes) ** 2

    def main_files(self, plan: RsaPlan) -> Iterable[str]:
        return [f"{STEM}distances.tsv", f"{STEM}scores.tsv"]

    def compute(self, plan: RsaPlan, progress: Progress = no_progress) -> RsaResult:
        return measure(plan, progress)

    def recorded(self, plan: RsaPlan, result: RsaResult) -> Mapping[str, Any]:
        return {
            "options": result.options,
            "conditions": result.conditions,
            "regions": list(result.rdms),
            "patterns": describe_input(plan.file),
            "models": plan.task.meanings,
            "runs": len(plan.task.pairs.counts),
            "is_geodesic": bool(result.space.surfaces),
            "lags": plan.lags.seconds.tolist(),
            "unranked": list(result.unranked),
        }

    def load(self, saved: SavedResult) -> Result:
        result = read_result(saved.saved)
        result = replace(result, sphere_rdms=read_sphere_rdms(saved.saved, result.space))
        return result._made_by(self.name, saved.record)

    def offers(self, saved: Saved) -> Iterator[Offer]:
        record, prefix = saved.record(RsaRecord), prefix_of_job(saved.job)
        for name in (MEAN_DISTANCE, *record.models):
            yield Offer(OFFERED + name, f"{prefix}{STEM}rdms.npz", sided="positive", is_map=False)
            if record.lags:
                file = f"{prefix}{STEM}lags.tsv"
                yield Offer(OFFERED + name + BY_LAG, file, sided="positive", is_map=False)
        for name, stem in saved_stems(saved).items():
            # A correlation distance is about 1 without signal, so a test against 0 means nothing.
            if name != MEAN_DISTANCE or record.options.distance == "crossnobis":
                has_z = any(file.startswith(z_stem(stem)) for file in saved.files)
                file = saved.image_name(z_stem(stem) if has_z else stem)
                yield Offer(OFFERED + name, file, sided="positive")

    def summary(self, result: Result) -> Iterator[str | Table]:
        record = result.record
        yield (
            f"{record.options.distance.capitalize()} distances between {len(record.conditions)} "
            f"conditions, across {record.runs} runs."
        )
        own: Any = read_result(result.saved, False) if isinstance(result, SavedResult) else result
        scores = pd.concat([own.regions.drop(columns="shrinkage"), own.scores], axis=1)
        columns = {name: Column(name) for name in record.models}
        columns |= {"voxels": decimals("Size", 0), MEAN_DISTANCE: Column("Mean distance")}
        caption = f"Models are scored by {MEASURES[record.options.compare]}." * bool(record.models)
        best = scores.sort_values(MEAN_DISTANCE, ascending=False).reset_index()
        yield Table(best, caption, columns, most=_MOST_ROWS)
        if own.by_lag is not None:
            yield Table(own.by_lag, "At each lag, in seconds.", columns, most=_MOST_ROWS)

    def sentences(self, record: RsaRecord) -> Iterator[str]:
        options = record.options
        yield (
            f"Dissimilarities between {len(record.conditions)} conditions were "
            f"{_DISTANCES[options.distance]}. {_NOISE[options.chosen_noise]}"
        )
        is_whole = record.regions == ["all"]
        where = "the whole mask" if is_whole else counted(len(record.regions), "region")
        if options.searchlight:
            along = " along the surface" if record.is_geodesic else ""
            where += f" and in a searchlight of {options.searchlight:g} mm radius{along}"
        yield f"They were measured in {where}."
        if record.lags:
            yield f"That was done at each of {len(record.lags)} lags, and for the mean over them."
        if record.models:
            models = listing((f"{name} ({about})" for name, about in record.models.items()), 30)
            yield f"They were compared by {_COMPARISONS[options.compare]} with {models}."
        if record.unranked:
            yield (
                f"The rank correlation with {listing(record.unranked, 30)} has few possible "
                "values, so group models of searchlight maps tested the Pearson correlation of the "
                "distances with the model's ranks."
            )
        if any(as_notice(notice).code == "scores_corrected" for notice in record.notices):
            yield (
                "Since conditions had unequal numbers of trials, the part of each model that "
                "followed the pairs' noise was scored on distances between halves of the runs."
            )

    def sections(self, result: SavedResult, place: OnPage) -> Iterable["Section"]:
        from glmfmri.analyses.rsa.report import subject_sections

        return subject_sections(result, place)


STEP = Rsa()


@takes(RsaSettings)
def rsa(
    patterns: Any,
    models: Any = None,
    *,
    regions: Any = None,
    atlas: Any = None,
    mask: Any = None,
    table: Any = None,
    residuals: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> RsaResult:
    """The distances between conditions' patterns, and how well `models` account for them.

    `patterns` come from `fit_trials`, or are the output folder of `glmfmri betas`. Either way the
    runs are read again, for the residuals. Other patterns, as an array or images, need a `table`
    with the columns run and trial_type, and `residuals` (volumes, voxels) or `noise="none"`.

    `models` maps each name to a DataFrame or file of dissimilarities, labelled with the conditions,
    or to a column of the table. `options` are those of `RsaSettings`, such as `distance`, `compare`
    and `searchlight`.

    Only the voxels of `mask` are used. Each of `regions`, which is anything that `Regions.of`
    takes, is analysed. `atlas` has the region that `mask` may name; without `regions`, its own are
    analysed.

    >>> import numpy as np, pandas as pd
    >>> trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    >>> patterns = np.random.default_rng(0).normal(size=(12, 20))
    >>> rsa(patterns, table=trials, noise="none").rdm.shape
    (4, 4)
    """
    inputs = RsaInputs(patterns, regions, mask, table, residuals, atlas)
    return STEP.call(inputs, {"models": models, **options}, progress)


def saved_stems(saved: Saved) -> dict[str, str]:
    """The name of each of a job's searchlight maps, without its extension."""
    record, prefix = saved.record(RsaRecord), prefix_of_job(saved.job)
    stems = map_stems(record.models) if record.options.searchlight else {}
    return {name: prefix + stem for name, stem in stems.items()}


def read_result(saved: Saved, with_maps: bool = True) -> RsaResult:
    """A finished job, without the spheres' distances, which are large."""
    record, prefix = saved.record(RsaRecord), prefix_of_job(saved.job) + STEM
    arrays, names = read_arrays(saved, f"{prefix}rdms.npz"), record.conditions
    regions = pd.Index(record.regions, name="region")
    stems, unranked = (saved_stems(saved), record.unranked) if with_maps else ({}, [])
    space = saved.space(prefix) if stems else Space(np.ones(0, bool))
    of_regions, scores = np.split(arrays["scores"], [len(_OF_REGIONS)], axis=1)
    return RsaResult(
        labelled(arrays["rdms"], record.regions, names),
        pd.DataFrame(of_regions, regions, _OF_REGIONS),
        pd.DataFrame(scores, regions, list(record.models)),
        labelled(arrays["models"], record.models, names),
        record.options,
        space,
        {name: saved.values(stem, space) for name, stem in stems.items()},
        notices=record.notices,
        by_lag=SavedResult(saved).output("by_lag") if record.lags else None,
        unranked={name: np.tanh(saved.values(z_stem(stems[name]), space)) for name in unranked},
    )


def read_sphere_rdms(saved: Saved, space: Space) -> np.ndarray | None:
    """(pairs, centres of `space`), if the job had a searchlight and kept them."""
    stem = prefix_of_job(saved.job) + SPHERE_RDMS
    return np.atleast_2d(saved.values(stem, space)) if saved.has(stem + space.extension) else None
