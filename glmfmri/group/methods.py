"""The methods paragraph of a group analysis."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from glmfmri.group.record import GroupRecord
from glmfmri.notices import as_notice
from glmfmri.report.words import contrast_sentence, file_name, joined, paragraph, span
from glmfmri.thresholds.methods import threshold_methods

Sidecar = Mapping[str, Any]

_GROUP = {
    "ols": "Subjects were a random effect, fitted by ordinary least squares.",
    "mixed": "Subjects were weighted by the inverse of their first-level variance plus a "
    "between-subject variance estimated by REML (mixed effects).",
    "reml": "Variances were estimated at each location by restricted maximum likelihood (REML), "
    "with one residual variance, and degrees of freedom by Satterthwaite's method. For p-values, "
    "Kenward and Roger's (1997) method at fixed variance ratios raised each estimate's variance, "
    "and capped the degrees of freedom beyond the 5% point. Subjects who "
    "lacked some observations were kept. Covariates were centred on the mean of the subjects' "
    "means in the fixed effects, and were not centred in the random ones.",
}
MIXED_MODEL = _GROUP["reml"]
UNIT_FLIPS = (
    "Permutation tests flipped the signs of the largest independent units' contributions to the "
    "estimate, such as those of whole families, with the variances held at the null model's."
)

_WITHIN = {
    "multivariate": "by a multivariate F, which does not assume sphericity",
    "univariate": "by the univariate F, corrected for sphericity (Greenhouse and Geisser, 1959)",
}
LEARNT_NOISE = (
    "Subjects were not assumed to be equally noisy. Each map's relative variance was "
    "estimated from the residuals of all tested locations. Standard errors and degrees of "
    "freedom then combined the pooled variance with each location's HC2 sandwich estimate, "
    "by empirical Bayes."
)
CENTRED = "Any covariates were centred on their means, at which the other terms were tested."
WITHIN_COVARIATES = "Covariates that changed within subjects were centred and fitted in each."
_WHO_IS_MISSING = ("subjects_left_out", "missing_covariate")


def group_methods(record: GroupRecord, sidecars: Sequence[Sidecar]) -> str:
    """`sidecars` are those of the contrasts and conjunctions."""
    tests = [sidecar for sidecar in sidecars if "ConjunctionOf" not in sidecar]
    inferences = (test.inference for model in record.models for test in model.contrasts.values())
    sentences = [*_model(record, tests), *_tests(record, tests)]
    return paragraph(
        [*sentences, threshold_methods(inferences, record.options, record.models[0].mask)]
    )


def _tests(record: GroupRecord, tests: Sequence[Sidecar]) -> Iterator[str]:
    """The number of subjects in each test, and the kind of each F test within subjects."""
    by_size: dict[int, dict[str, None]] = {}
    for model in record.models:
        for name, test in model.contrasts.items():
            by_size.setdefault(test.subjects, {})[name] = None
    counts = (f"{size} for {joined(names, len(names))}" for size, names in by_size.items())
    yield f"The number of subjects in each test was {'; '.join(counts)}."
    for notice in map(as_notice, record.notices):
        if notice.code in _WHO_IS_MISSING:
            models = joined(name.rpartition(": ")[2] for name in notice.scope)
            yield notice.text.replace("Left out", f"Left out of {models}", 1) if models else notice
    for name, test in (item for model in record.models for item in model.contrasts.items()):
        if test.effect:
            yield contrast_sentence(name.rpartition(": ")[2], test.effect.definition)
    yield from _degrees_of_freedom(tests)
    for kind, words in _WITHIN.items():
        if names := {t["Contrast"]: None for t in tests if t.get("WithinSubjectTest") == kind}:
            yield f"Differences within subjects were tested jointly for {joined(names)}, {words}."
    if record.options.permutations and any(test.get("WithinSubjectTest") for test in tests):
        yield "Permutations of joint differences used the univariate F, and flipped whole subjects."


def _degrees_of_freedom(tests: Sequence[Sidecar]) -> Iterator[str]:
    """A sidecar names a map in place of a number where they vary from place to place."""
    by_dof: dict[str, dict[str, None]] = {}
    for test in tests:
        dof, words = test["DegreesOfFreedom"], "varied by location"
        if not isinstance(dof, str):
            numerator = test.get("NumeratorDegreesOfFreedom")
            words = f"were {f'{numerator} and ' if numerator else ''}{round(dof, 1):g}"
        by_dof.setdefault(words, {})[test["Contrast"]] = None
    parts = (f"{words} for {joined(names, len(names))}" for words, names in by_dof.items())
    yield f"Degrees of freedom {'; they '.join(parts)}."


def _group_sizes(record: GroupRecord) -> Iterator[str]:
    """Models are named only if their groups differ."""
    models: dict[str, list[str]] = {}
    for model, factors in record.group_sizes.items():
        for factor, sizes in factors.items():
            of_levels = joined((f"{level} (n = {n})" for level, n in sizes.items()), len(sizes))
            models.setdefault(f"The levels of {factor} were {of_levels}", []).append(model)
    for sentence, names in models.items():
        is_shared = len(names) == len(record.group_sizes)
        yield f"{sentence}." if is_shared else f"{sentence} in {joined(names, len(names))}."


def model_called(formula: str, is_mixed: bool) -> str:
    """How a methods text names the model that has this `formula`."""
    if formula == "1":
        return "a one-sample model"
    return f"the linear {'mixed ' if is_mixed else ''}model “{formula}”"


def _model(record: GroupRecord, tests: Sequence[Sidecar]) -> Iterator[str]:
    options = record.options
    formulas = dict.fromkeys(test["Formula"] for test in tests)
    is_mixed = any(model.components for model in record.models)
    designs = (model_called(formula, is_mixed) for formula in formulas)
    yield (
        f"The maps of {span(len(model.subjects) for model in record.models)} subjects were "
        f"analysed in {joined(designs)}."
    )
    yield from _group_sizes(record)
    if options.columns and not is_mixed:
        yield CENTRED
    if record.table and (columns := joined(options.columns)):
        yield f"The values of {columns} were from {file_name(record.table)}."
    if options.cells:
        yield f"The cells, in order, were {joined(options.cells, len(options.cells))}."
    if options.subjects:
        yield f"The subjects were those who met the condition “{options.subjects}”."
    if options.within:
        factors = (f"{name} ({', '.join(levels)})" for name, levels in options.within.items())
        yield f"The within-subject factors were {joined(factors)}."
    if any(as_notice(text).code == "covariate_within_subjects" for text in record.notices):
        yield WITHIN_COVARIATES
    if any(test.get("RowFactor") for test in tests):
        yield "The rows of first-level F contrasts were the levels of the factor “row”."
    if any(test.get("AveragedOver") for test in tests):
        yield (
            "Factors between subjects that a contrast did not name were averaged in the sample's "
            "proportions."
        )
    if options.chance is not None:
        yield f"Chance ({options.chance:g}) was subtracted from every map."
    if not is_mixed and any(model.maps > len(model.subjects) for model in record.models):
        yield "Subjects had several maps, so each contrast was first estimated within subjects."
    for kind in (kinds := dict.fromkeys(test["Method"] for test in tests)):
        names = dict.fromkeys(test["Contrast"] for test in tests if test["Method"] == kind)
        yield _GROUP[kind] if len(kinds) == 1 else f"For {joined(names)}, s{_GROUP[kind][1:]}"
    if grouped := dict.fromkeys(name for test in tests for name in test["VariancesBy"] or ()):
        yield f"Variances were allowed to differ by {joined(grouped)}."
    if any(test.get("LearntNoise") for test in tests):
        yield LEARNT_NOISE
    yield (
        "Each location was tested on the subjects with data there, if they were at least "
        f"{options.min_coverage:.0%} of each group compared."
    )
    if any(as_notice(text).code == "not_converged" for text in record.notices):
        yield "Locations where the model did not converge were not tested."
    if options.permutations and is_mixed:
        yield UNIT_FLIPS
    elif options.permutations:
        yield "Permutation tests were those of the general linear model (Winkler et al., 2014)."
    if options.permutations and any(test.get("LearntNoise") for test in tests):
        yield (
            "Permutations flipped the signs of the null model's residuals (the Freedman-Lane "
            "procedure), which allows for unequal noise and is approximate."
        )
    if options.permutations and "mixed" in kinds:
        yield "Permutations used the unweighted least-squares statistic."
    if options.permutations and options.blocks:
        yield f"Subjects were never exchanged between levels of {options.blocks}."
