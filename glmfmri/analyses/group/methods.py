"""The methods paragraph of a group analysis."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from glmfmri.analyses.group.record import GroupRecord
from glmfmri.analyses.threshold.methods import threshold_methods
from glmfmri.report.words import joined, paragraph, span

_GROUP = {
    "ols": "Subjects were a random effect, fitted by ordinary least squares.",
    "mixed": "Subjects were weighted by the inverse of their first-level variance plus a "
    "between-subject variance estimated by REML (mixed effects).",
}


def group_methods(record: GroupRecord, tests: Sequence[Mapping[str, Any]]) -> str:
    """`tests` are the contrasts' sidecars."""
    inferences = (each.inference for model in record.models for each in model.contrasts.values())
    return paragraph([*_model(record, tests), threshold_methods(inferences)])


def _model(record: GroupRecord, tests: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    options, formula = record.options, record.options.formula.strip()
    design = "a one-sample model" if formula == "1" else f"the linear model “{formula}”"
    yield (
        f"The maps of {span(len(model.subjects) for model in record.models)} subjects were "
        f"analysed with glmfmri {record.version}, in {design}."
    )
    if options.chance is not None:
        yield f"Chance ({options.chance:g}) was subtracted from every map."
    if any(model.maps > len(model.subjects) for model in record.models):
        yield "Subjects had several maps, so each contrast was first estimated within subjects."
    for kind in (kinds := dict.fromkeys(test["Method"] for test in tests)):
        names = dict.fromkeys(test["Contrast"] for test in tests if test["Method"] == kind)
        yield _GROUP[kind] if len(kinds) == 1 else f"For {joined(names)}, s{_GROUP[kind][1:]}"
    if grouped := dict.fromkeys(name for test in tests for name in test["VariancesBy"] or ()):
        yield f"Variances were allowed to differ by {joined(grouped)}."
    yield (
        "Each location was tested on the subjects with data there, if they were at least "
        f"{options.min_coverage:.0%} of each group compared."
    )
    if options.permutations and "mixed" in kinds:
        yield "Permutation tests used the unweighted least-squares statistic."
    if options.permutations and options.blocks:
        yield f"Subjects were permuted only within levels of {options.blocks}."
