"""Fit a group plan and write everything that it gives."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.group.fit import GroupFit, GroupPlan, fit_group_plan
from glmfmri.analyses.group.options import GroupOptions
from glmfmri.analyses.threshold.apply import write_inference
from glmfmri.errors import ContrastError, NotEstimableError
from glmfmri.glm.expressions import split_named
from glmfmri.glm.group.fit import GroupContrast, check_method
from glmfmri.glm.group.hypothesis import (
    Hypothesis,
    default_contrasts,
    make_hypothesis,
    read_group_contrast,
)
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import OutputFolder, Transaction
from glmfmri.results.maps import Map, contrast_maps, contrast_stem, write_maps
from glmfmri.results.names import file_labels
from glmfmri.results.provenance import describe_input, describe_software

_MEANINGS = {
    "coverage": "Number of subjects with data",
    "betweenVariance": "Between-subject variance by REML, a volume for each variance group",
}


@dataclass(frozen=True)
class GroupRequest:
    """A plan and its contrasts by name, all checked."""

    plan: GroupPlan
    hypotheses: Mapping[str, Hypothesis]
    notices: tuple[str, ...]


@dataclass(frozen=True)
class GroupResult:
    """One contrast, in plain values."""

    label: str
    expression: str
    kind: str
    subjects: int
    peak_z: float | None
    """The most extreme z in the direction tested."""
    peak_mm: tuple[float, float, float] | None
    inference: dict[str, Any]


@dataclass(frozen=True, repr=False)
class GroupSummary:
    """One model. `prefix` starts the names of its design, inputs, coverage and mask."""

    prefix: str
    subjects: tuple[str, ...]
    maps: int
    voxels: int
    noun: str
    """What `voxels` counts: voxels, vertices and so on."""
    unit: str
    contrasts: dict[str, GroupResult]
    notices: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<GroupSummary: {len(self.subjects)} subjects; {', '.join(self.contrasts)}>"


def request_group(plan: GroupPlan, options: GroupOptions) -> GroupRequest:
    """Read the contrasts. With none given, a term that cannot be tested is only a notice."""
    named = {}
    for name, expression in map(split_named, options.contrasts):
        if name in named:
            raise ContrastError(f"Two contrasts are called {name!r}. Give each its own NAME=.")
        named[name] = read_group_contrast(expression, plan.design)
    hypotheses, refused = {}, []
    for name, weights in (named or default_contrasts(plan.design)).items():
        try:
            hypothesis = make_hypothesis(weights, plan.design, options.equal_variances)
            check_method(hypothesis, mixed=options.method == "mixed")
            hypotheses[name] = hypothesis
        except ContrastError as error:
            if named:
                raise
            refused.append(str(error))
    if not hypotheses:
        raise NotEstimableError(refused[0])
    return GroupRequest(plan, hypotheses, (*plan.notices, *refused))


def group_to_folder(
    request: GroupRequest,
    options: GroupOptions,
    folder: OutputFolder,
    progress: Progress = no_progress,
) -> GroupSummary:
    labels = file_labels(request.hypotheses)
    folder.check(["design.tsv", "design.json", "inputs.tsv"])
    with folder.transaction() as out:
        summary = write_group(out, request, options, labels, progress=progress)
        out.provenance = describe_group(options, [(request, summary)])
    return summary


def describe_group(
    options: GroupOptions, models: list[tuple[GroupRequest, GroupSummary]]
) -> dict[str, Any]:
    described = [
        asdict(summary)
        | {
            "inputs": [describe_input(s.path) or s.name for s in request.plan.sources],
            "variances": [describe_input(s.path) or s.name for s in request.plan.variances or ()],
            "mask": describe_input(request.plan.mask),
        }
        for request, summary in models
    ]
    settings = {"options": options.model_dump(mode="json"), "table": describe_input(options.table)}
    return describe_software() | settings | {"models": described}


def write_group(
    out: Transaction,
    request: GroupRequest,
    options: GroupOptions,
    labels: Mapping[str, str],
    prefix: str = "",
    model_prefix: str = "",
    progress: Progress = no_progress,
) -> GroupSummary:
    """`prefix` starts the names of contrasts' files, and `model_prefix` those of all others."""
    progress("Reading maps", 0, 1)
    fit = fit_group_plan(request.plan)
    space, results = cast(Space, fit.space), {}
    notices = [*request.notices, *fit.notices]
    for name, hypothesis in request.hypotheses.items():
        contrast, label = fit.test(hypothesis, progress), labels[name]
        write_maps(out, space, _maps(fit, hypothesis, contrast, name, label, prefix))
        permutable = fit.permutable(hypothesis) if options.permutations else None
        inference = write_inference(
            out, contrast, name, label, prefix, options, permutable, progress
        )
        results[name] = GroupResult(
            label,
            contrast.expression,
            contrast.kind,
            len(hypothesis.subjects),
            *_peak(contrast, space, options.sided),
            inference,
        )
        notices += [*contrast.notices, *inference["notices"]]
    _write_model(out, fit, request.plan, model_prefix)
    return GroupSummary(
        model_prefix,
        fit.design.subjects,
        len(fit.effects),
        space.n_columns,
        space.noun,
        fit.unit,
        results,
        tuple(dict.fromkeys(notices)),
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
