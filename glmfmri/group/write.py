"""Write everything that group models give."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from glmfmri.glm import Contrast
from glmfmri.glm.group.fit import GroupContrast
from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.group.effects import Effect, describe_effect, effect_values
from glmfmri.group.fit import GroupFit, GroupPlan
from glmfmri.group.mixed import allows_misfit
from glmfmri.group.record import PEAK_VALUES, GroupResult, GroupSummary
from glmfmri.group.request import GroupModels, with_default_side
from glmfmri.group.sources import MapSource
from glmfmri.io.entities import spell
from glmfmri.io.space import Space
from glmfmri.options import Meshes
from glmfmri.parallel import Progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, contrast_maps
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Mask, write_outputs
from glmfmri.results.provenance import Input, describe_input
from glmfmri.thresholds.batch import Batch, Key
from glmfmri.thresholds.conjunction import weakest_of
from glmfmri.thresholds.record import InferenceRecord

_MEANINGS = {
    "epsilon": "Greenhouse and Geisser's ε, which multiplies the numerator's degrees of freedom",
    "coverage": "Number of subjects with data",
    "betweenVariance": "Between-subject variance by REML, a volume for each variance group",
    "component": "A variance or covariance of the mixed model, by REML",
    "notConverged": "1 where the mixed model did not converge, and so nothing was tested",
    "fixedEffects": "The mixed model's fixed effects, a volume for each column of design.tsv",
}


class _Tested(NamedTuple):
    """A contrast or conjunction that waits for its threshold."""

    plan: GroupPlan
    contrast: Contrast
    subjects: Collection[str]
    effect: Effect | None = None


def write_group(
    out: Transaction, models: GroupModels, fits: Iterator[GroupFit], progress: Progress
) -> list[GroupSummary]:
    """Test each model's contrasts as its fit comes, and then threshold them family by family."""
    plans, options = models.plans, models.options.with_conjunctions(models.conjunctions)
    labels = file_labels(name for p in plans for name in (p.first_level, *p.hypotheses) if name)
    sides = {plan: with_default_side(options, [plan]).sided for plan in plans}
    batch, tested, summaries = Batch(out, options, progress=progress, atlas=models.atlas), {}, {}
    for plan, fit in zip(plans, fits, strict=True):
        start, at_peaks = f"{spell(plan.entities)}_" if plan.entities else "", []
        for name, hypothesis in plan.hypotheses.items():
            key, contrast = Key(start, name), fit.test(hypothesis, progress)
            maps = _maps(fit, hypothesis, contrast, key, labels[name])
            write_outputs(out, cast(Space, fit.space), maps)
            permutable = fit.permutable(hypothesis) if options.permutations else None
            batch.add(key, labels[name], contrast, permutable, sides[plan] != options.sided)
            effect = describe_effect(fit.design, hypothesis.weights)
            # Its `retest` would keep every model's maps in memory until the last is written.
            contrast = replace(contrast, retest=None) if contrast.retest else contrast
            tested[key] = _Tested(plan, contrast, _subjects(fit, hypothesis), effect)
            if effect.across and (peak := contrast.strongest(options.sided)) is not None:
                values = effect_values(fit, hypothesis.weights, {"The map's peak": peak})
                at_peaks.append(values.assign(test=name))
        if plan.first_level:
            start += f"contrast-{labels[plan.first_level]}_desc-model_"
        summaries[plan] = _write_model(out, plan, fit, start)
        if at_peaks:
            out.write_table(start + PEAK_VALUES, pd.concat(at_peaks))
    batch.finish()
    for key in [key for key in batch.records if key not in tested]:
        parts = [tested[Key(key.prefix, name)] for name in models.conjunctions[key.name]]
        weakest = weakest_of(tuple(part.contrast for part in parts))
        everyone = {subject for part in parts for subject in part.subjects}
        tested[key] = _Tested(parts[0].plan, weakest, everyone)
    for key, test in tested.items():
        result = _result(test, batch.records[key], sides[test.plan], options.mesh)
        summary = summaries[test.plan]
        summary["contrasts"][key.name] = result
        notices = [*summary["notices"], *test.contrast.notices, *result.inference.notices]
        summary["notices"] = tuple(dict.fromkeys(notices))
    return [GroupSummary(**summary) for summary in summaries.values()]


def _result(test: _Tested, inference: dict[str, Any], sided: str, meshes: Meshes) -> GroupResult:
    column, space = test.contrast.strongest(sided), cast(Space, test.contrast.space)
    space = space.with_meshes(meshes) if space.surfaces else space
    return GroupResult(
        label=inference["files"]["z"].rpartition("contrast-")[2].partition("_")[0],
        expression=test.contrast.expression,
        kind=test.contrast.kind,
        subjects=len(test.subjects),
        peak_z=None if column is None else float(test.contrast.z[column]),
        peak_mm=None if column is None else space.coordinates(column),
        inference=InferenceRecord(**inference),
        effect=test.effect,
        allows_misfit=allows_misfit(test.contrast),
    )


def _subjects(fit: GroupFit, hypothesis: Hypothesis) -> list[str]:
    return [fit.design.subjects[index] for index in hypothesis.subjects]


def _map(start: str, stat: str, values: np.ndarray, **fields: Any) -> Map:
    return Map(f"{start}stat-{stat}_statmap", values, {"Description": _MEANINGS[stat], **fields})


def _maps(
    fit: GroupFit, hypothesis: Hypothesis, contrast: GroupContrast, key: Key, label: str
) -> list[Map]:
    """A contrast's maps, whose sidecars say how it was tested."""
    weights = hypothesis.weights
    named = fit.design.named_in(weights.columns)
    maps = contrast_maps(
        contrast,
        key.name,
        label,
        key.prefix,
        Weights=weights.named_rows,
        Formula=fit.design.formula.text,
        Method=fit.method,
        Subjects=_subjects(fit, hypothesis),
        WithinSubjectTest=hypothesis.within_test,
        RowFactor=fit.design.row_factor,
        AveragedOver=[factor.name for factor in fit.design.between_factors if factor not in named],
        VariancesBy=() if fit.variances is None else hypothesis.grouped_by,
        LearntNoise=contrast.learnt_noise,
        MinimumCoverage=fit.min_coverage,
    )
    start = f"{key.prefix}contrast-{label}_"
    if (between := contrast.between_variance) is not None:
        values = between if len(between) > 1 else between[0]
        maps.append(_map(start, "betweenVariance", values, Units=f"({fit.unit})^2"))
    if contrast.epsilon is not None:
        maps.append(_map(start, "epsilon", contrast.epsilon))
    if not np.array_equal(contrast.coverage, fit.coverage):
        maps.append(_map(start, "coverage", contrast.coverage))
    return maps


def _write_model(out: Transaction, plan: GroupPlan, fit: GroupFit, prefix: str) -> dict[str, Any]:
    """Write the mask, coverage, inputs and design, and return the fields of a `GroupSummary`."""
    space, design = cast(Space, fit.space), fit.design
    coverage = _map(prefix, "coverage", fit.coverage)
    write_outputs(out, space, [Mask(f"{prefix}mask", name=""), coverage])
    paths = [source.path or source.name for source in plan.sources]
    out.write_table(f"{prefix}inputs.tsv", fit.inputs.assign(map=[*map(str, paths)]))
    table = pd.concat([fit.inputs["participant_id"], design.frame], axis=1)
    out.write_table(f"{prefix}design.tsv", table)
    columns = {
        name: {"WithinSubjects": variable.within}
        | ({"Levels": variable.levels} if variable.levels else {"Mean": variable.centre})
        for name, variable in design.variables.items()
    }
    out.write_json(f"{prefix}design.json", {"Formula": design.formula.text, "Columns": columns})
    return {
        "name": plan.name,
        "prefix": prefix,
        "subjects": design.subjects,
        "maps": len(fit.effects),
        "voxels": space.n_columns,
        "noun": space.noun,
        "unit": fit.unit,
        "contrasts": {},
        "notices": (*plan.notices, *fit.notices),
        "inputs": _described(plan.sources),
        "variances": _described(plan.variances or ()),
        "mask": describe_input(plan.mask),
        "components": _write_mixed(out, fit, prefix) if design.random else {},
    }


def _write_mixed(out: Transaction, fit: GroupFit, prefix: str) -> dict[str, str]:
    """Write a mixed model's estimates, and return the variances' stems."""
    labels, unit = file_labels(fit.components), f"({fit.unit})^2, over the units of any slopes"
    components = {
        name: _map(f"{prefix}param-{labels[name]}_", "component", values, Name=name, Units=unit)
        for name, values in fit.components.items()
    }
    failed = _map(prefix, "notConverged", 1.0 - fit.converged)
    fixed = _map(prefix, "fixedEffects", fit.coefficients)
    write_outputs(out, cast(Space, fit.space), [*components.values(), failed, fixed])
    return {name: component.stem for name, component in components.items()}


def _described(sources: Sequence[MapSource]) -> list[Input]:
    """The rows of an F contrast share a file, which is listed once."""
    by_file = {source.path or source.name: source for source in sources}
    return [describe_input(source.path) or source.name for source in by_file.values()]
