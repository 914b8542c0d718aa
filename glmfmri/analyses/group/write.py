"""Write everything that a group model gives."""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.group.fit import GroupFit, GroupPlan
from glmfmri.analyses.group.record import GroupResult, GroupSummary
from glmfmri.analyses.group.request import GroupRequest
from glmfmri.analyses.threshold.apply import write_inference
from glmfmri.analyses.threshold.record import InferenceRecord
from glmfmri.glm.group.fit import GroupContrast
from glmfmri.glm.group.hypothesis import (
    Hypothesis,
)
from glmfmri.io.entities import spell
from glmfmri.io.space import Space
from glmfmri.parallel import Progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, contrast_maps, contrast_stem, write_maps
from glmfmri.results.provenance import describe_input

_MEANINGS = {
    "coverage": "Number of subjects with data",
    "betweenVariance": "Between-subject variance by REML, a volume for each variance group",
}


def write_group(
    out: Transaction,
    request: GroupRequest,
    fit: GroupFit,
    labels: Mapping[str, str],
    progress: Progress,
) -> GroupSummary:
    """Test each of a model's contrasts and write its files, whose `labels` are given by name."""
    space, options, plan = cast(Space, fit.space), request.options, request.plan
    prefix = model_prefix = f"{spell(request.entities)}_" if request.entities else ""
    if request.first_level:
        model_prefix += f"contrast-{labels[request.first_level]}_desc-model_"
    results, notices = {}, [*request.notices, *fit.notices]
    for name, hypothesis in request.hypotheses.items():
        contrast, label = fit.test(hypothesis, progress), labels[name]
        write_maps(out, space, _maps(fit, hypothesis, contrast, name, label, prefix))
        permutable = fit.permutable(hypothesis) if options.permutations else None
        inference = write_inference(
            out, contrast, name, label, prefix, options, permutable, progress
        )
        peak_z, peak_mm = _peak(contrast, space, options.sided)
        results[name] = GroupResult(
            label=label,
            expression=contrast.expression,
            kind=contrast.kind,
            subjects=len(hypothesis.subjects),
            peak_z=peak_z,
            peak_mm=peak_mm,
            inference=InferenceRecord(**inference),
        )
        notices += [*contrast.notices, *inference["notices"]]
    _write_model(out, fit, plan, model_prefix)
    return GroupSummary(
        name=request.name,
        prefix=model_prefix,
        subjects=fit.design.subjects,
        maps=len(fit.effects),
        voxels=space.n_columns,
        noun=space.noun,
        unit=fit.unit,
        contrasts=results,
        notices=tuple(dict.fromkeys(notices)),
        inputs=[describe_input(each.path) or each.name for each in plan.sources],
        variances=[describe_input(each.path) or each.name for each in plan.variances or ()],
        mask=describe_input(plan.mask),
    )


def _map(space: Space, stem: str, stat: str, values: np.ndarray, **fields: Any) -> Map:
    return Map(stem, partial(space.to_image, values), {"Description": _MEANINGS[stat], **fields})


def _maps(
    fit: GroupFit,
    hypothesis: Hypothesis,
    contrast: GroupContrast,
    name: str,
    label: str,
    prefix: str,
) -> list[Map]:
    weights, space = hypothesis.weights, cast(Space, fit.space)
    maps = contrast_maps(
        contrast,
        name,
        label,
        prefix,
        Weights=[dict(zip(weights.columns, row, strict=True)) for row in weights.matrix],
        Formula=fit.design.formula.text,
        Method="ols" if fit.variances is None else "mixed",
        Subjects=[fit.design.subjects[index] for index in hypothesis.subjects],
        VariancesBy=hypothesis.grouped_by,
        MinimumCoverage=fit.min_coverage,
    )
    if (between := contrast.between_variance) is not None:
        stem = contrast_stem(prefix, label, "betweenVariance")
        values = between if len(between) > 1 else between[0]
        maps.append(_map(space, stem, "betweenVariance", values, Units=f"({fit.unit})^2"))
    if not np.array_equal(contrast.coverage, fit.coverage):
        stem = contrast_stem(prefix, label, "coverage")
        maps.append(_map(space, stem, "coverage", contrast.coverage))
    return maps


def _peak(
    contrast: GroupContrast, space: Space, sided: str
) -> tuple[float | None, tuple[float, float, float] | None]:
    if contrast.peak is None:
        return None, None
    z = contrast.z
    evidence = {"two": np.abs(z), "negative": -z}.get(sided, z) if contrast.kind == "t" else z
    column = int(np.nanargmax(evidence))
    return float(z[column]), space.coordinates(column)


def _write_model(out: Transaction, fit: GroupFit, plan: GroupPlan, prefix: str) -> None:
    space, design = cast(Space, fit.space), fit.design
    out.write_bytes(f"{prefix}mask{space.extension}", space.encode(space.mask_image()))
    stem = f"{prefix}stat-coverage_statmap"
    write_maps(out, space, [_map(space, stem, "coverage", fit.coverage)])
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
