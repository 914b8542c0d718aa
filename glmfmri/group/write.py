"""Write everything that group models give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfmri.glm import Contrast
from glmfmri.glm.group.fit import GroupContrast
from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.group.effects import Effect, describe_effect, effect_values
from glmfmri.group.fit import GroupFit
from glmfmri.group.record import PEAK_VALUES, GroupResult, GroupSummary
from glmfmri.group.request import GroupModels, GroupRequest, is_one_sided
from glmfmri.group.sources import MapSource
from glmfmri.io.space import Space
from glmfmri.options import Meshes
from glmfmri.parallel import Progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, contrast_maps, contrast_stem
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


@dataclass(frozen=True)
class _Tested:
    """A contrast or conjunction that waits for its threshold."""

    model: int
    contrast: Contrast
    subjects: frozenset[str]
    effect: Effect | None = None


def write_group(
    out: Transaction, models: GroupModels, fits: Iterator[GroupFit], progress: Progress
) -> list[GroupSummary]:
    """Test each model's contrasts as its fit comes, and then threshold them family by family."""
    requests, options = models.requests, models.options.with_conjunctions(models.conjunctions)
    labels = file_labels(n for r in requests for n in (r.first_level, *r.hypotheses) if n)
    batch, tested, summaries = Batch(out, options, progress=progress, atlas=models.atlas), {}, []
    for number, (request, fit) in enumerate(zip(requests, fits, strict=True)):
        at_peaks = []
        for name, hypothesis in request.hypotheses.items():
            key, contrast = Key(request.prefix, name), fit.test(hypothesis, progress)
            maps = _maps(fit, hypothesis, contrast, name, labels[name], key.prefix)
            write_outputs(out, cast(Space, fit.space), maps)
            permutable = fit.permutable(hypothesis) if options.permutations else None
            batch.add(
                key, labels[name], contrast, permutable, is_one_sided(request, models.options)
            )
            effect = describe_effect(fit.design, hypothesis.weights)
            tested[key] = _Tested(number, contrast, frozenset(_subjects(fit, hypothesis)), effect)
            if effect.across and (peak := contrast.strongest(options.sided)) is not None:
                values = effect_values(fit, hypothesis.weights, {"The map's peak": peak})
                at_peaks.append(values.assign(test=name))
        summaries.append(_write_model(out, request, fit, labels))
        if at_peaks:
            out.write_table(summaries[-1].prefix + PEAK_VALUES, pd.concat(at_peaks))
    batch.finish()
    for key in [key for key in batch.records if key not in tested]:
        parts = [tested[Key(key.prefix, name)] for name in models.conjunctions[key.name]]
        weakest = weakest_of(tuple(part.contrast for part in parts))
        everyone = frozenset().union(*(part.subjects for part in parts))
        tested[key] = _Tested(parts[0].model, weakest, everyone)
    for key, test in tested.items():
        sided = "positive" if is_one_sided(requests[test.model], models.options) else options.sided
        summary = summaries[test.model]
        result = _result(test, batch.records[key], sided, options.mesh)
        notices = dict.fromkeys(
            [*summary.notices, *test.contrast.notices, *result.inference.notices]
        )
        more = {"contrasts": summary.contrasts | {key.name: result}, "notices": tuple(notices)}
        summaries[test.model] = summary.model_copy(update=more)
    return summaries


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
    )


def _subjects(fit: GroupFit, hypothesis: Hypothesis) -> list[str]:
    return [fit.design.subjects[index] for index in hypothesis.subjects]


def _map(stem: str, stat: str, values: np.ndarray, **fields: Any) -> Map:
    return Map(stem, values, {"Description": _MEANINGS[stat], **fields})


def _maps(
    fit: GroupFit,
    hypothesis: Hypothesis,
    contrast: GroupContrast,
    name: str,
    label: str,
    prefix: str,
) -> list[Map]:
    weights = hypothesis.weights
    between_factors = (v.name for v in fit.design.variables.values() if v.levels and not v.within)
    named = {column for name in weights.columns for column in fit.design.names[name]}
    method = "ols" if fit.variances is None else "mixed"
    maps = contrast_maps(
        contrast,
        name,
        label,
        prefix,
        Weights=weights.named_rows,
        Formula=fit.design.formula.text,
        Method="reml" if fit.design.random else method,
        Subjects=_subjects(fit, hypothesis),
        WithinSubjectTest=hypothesis.within_test,
        RowFactor=fit.design.row_factor,
        AveragedOver=[name for name in between_factors if name not in named],
        VariancesBy=() if fit.variances is None else hypothesis.grouped_by,
        LearntNoise=contrast.learnt_noise,
        MinimumCoverage=fit.min_coverage,
    )
    if (between := contrast.between_variance) is not None:
        stem = contrast_stem(prefix, label, "betweenVariance")
        values = between if len(between) > 1 else between[0]
        maps.append(_map(stem, "betweenVariance", values, Units=f"({fit.unit})^2"))
    if contrast.epsilon is not None:
        stem = contrast_stem(prefix, label, "epsilon")
        maps.append(_map(stem, "epsilon", contrast.epsilon))
    if not np.array_equal(contrast.coverage, fit.coverage):
        stem = contrast_stem(prefix, label, "coverage")
        maps.append(_map(stem, "coverage", contrast.coverage))
    return maps


def _write_model(
    out: Transaction, request: GroupRequest, fit: GroupFit, labels: Mapping[str, str]
) -> GroupSummary:
    """Write the mask, coverage, inputs and design. The summary has no contrasts yet."""
    space, design, plan, prefix = cast(Space, fit.space), fit.design, request.plan, request.prefix
    if request.first_level:
        prefix += f"contrast-{labels[request.first_level]}_desc-model_"
    stem = f"{prefix}stat-coverage_statmap"
    coverage = _map(stem, "coverage", fit.coverage)
    write_outputs(out, space, [Mask(f"{prefix}mask", name=""), coverage])
    paths = [plan.sources[index].path or plan.sources[index].name for index in design.kept]
    out.write_table(f"{prefix}inputs.tsv", fit.inputs.assign(map=[*map(str, paths)]))
    table = pd.concat([fit.inputs["participant_id"], design.frame], axis=1)
    out.write_table(f"{prefix}design.tsv", table)
    columns = {
        name: {"WithinSubjects": variable.within}
        | ({"Levels": variable.levels} if variable.levels else {"Mean": variable.centre})
        for name, variable in design.variables.items()
    }
    out.write_json(f"{prefix}design.json", {"Formula": design.formula.text, "Columns": columns})
    return GroupSummary(
        name=request.name,
        prefix=prefix,
        subjects=design.subjects,
        maps=len(fit.effects),
        voxels=space.n_columns,
        noun=space.noun,
        unit=fit.unit,
        contrasts={},
        notices=(*request.notices, *fit.notices),
        inputs=_described(plan.sources),
        variances=_described(plan.variances or ()),
        mask=describe_input(plan.mask),
        components=_write_mixed(out, fit, prefix) if design.random else {},
    )


def _write_mixed(out: Transaction, fit: GroupFit, prefix: str) -> dict[str, str]:
    """Write a mixed model's estimates, and return the variances' stems."""
    labels = file_labels(fit.components)
    stems = {name: f"{prefix}param-{labels[name]}_stat-component_statmap" for name in labels}
    unit = f"({fit.unit})^2, over the units of any slopes"
    maps = [_map(stems[k], "component", v, Name=k, Units=unit) for k, v in fit.components.items()]
    for stat, values in (("notConverged", 1.0 - fit.converged), ("fixedEffects", fit.coefficients)):
        maps.append(_map(f"{prefix}stat-{stat}_statmap", stat, values))
    write_outputs(out, cast(Space, fit.space), maps)
    return stems


def _described(sources: Sequence[MapSource]) -> list[Input]:
    """The rows of an F contrast share a file, which is listed once."""
    by_file = {source.path or source.name: source for source in sources}
    return [describe_input(source.path) or source.name for source in by_file.values()]
