"""The methods paragraph of a group analysis: what all models share, and what maps add."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from glmfmri.glm.group.floor import FLOORED
from glmfmri.group.effects import Effect
from glmfmri.group.options import GroupOptions
from glmfmri.group.record import GroupRecord, named_tests
from glmfmri.notices import as_notice
from glmfmri.report.words import contrast_sentence, file_name, joined, paragraph, span
from glmfmri.thresholds.methods import threshold_methods

Sidecar = Mapping[str, Any]
Effects = Iterable[tuple[str, Effect | None]]

_METHODS = {
    "ols": "Subjects were a random effect, fitted by ordinary least squares.",
    "mixed": "Subjects were weighted by the inverse of their first-level variance plus a "
    "between-subject variance estimated by REML (mixed effects).",
    "reml": "Variances were estimated at each {place} by restricted maximum likelihood (REML), "
    "with one residual variance, and degrees of freedom by Satterthwaite's method. For p-values, "
    "Kenward and Roger's (1997) method at fixed variance ratios raised each estimate's variance, "
    "and capped the degrees of freedom beyond the 5% point. Subjects who lacked some observations "
    "were kept. Covariates were centred on the mean of the subjects' means in the fixed effects, "
    "and were not centred in the random ones.",
}
MISFIT_NOTE = (
    "In this test, the maps vary otherwise than the random terms say. Its p and any z allow for "
    "that, so they are weaker than t or F and the degrees of freedom alone would give."
)
"""What stands above the table of a test that has the allowance for a misfit."""
_WITHIN = {
    "multivariate": "by a multivariate F, which does not assume sphericity",
    "univariate": "by the univariate F, corrected for sphericity (Greenhouse and Geisser, 1959)",
}


def model_called(formula: str, method: str) -> str:
    """How a methods text names the model that has this `formula`."""
    if formula == "1":
        return "a one-sample model"
    return f"the linear {'mixed ' if method == 'reml' else ''}model “{formula}”"


def design_methods(
    options: GroupOptions, notices: Iterable[str], effects: Effects, of_trials: bool = False
) -> Iterator[str]:
    """Who was in the models of maps or of places, their factors, and their contrasts by name."""
    if options.subjects:
        who = "trials were those that" if of_trials else "subjects were those who"
        yield f"The {who} met the condition “{options.subjects}”."
    for notice in map(as_notice, notices):
        if notice.code in ("subjects_left_out", "missing_covariate"):
            models = joined(name.rpartition(": ")[2] for name in notice.scope)
            yield notice.text.replace("Left out", f"Left out of {models}", 1) if models else notice
        elif notice.code == "covariate_within_subjects":
            yield "Covariates that changed within subjects were centred and fitted in each."
        elif notice.code == "variance_floor":
            yield FLOORED.text
        elif notice.code == "not_converged":
            yield "Nothing was tested where the model did not converge."
    if options.within:
        factors = (f"{name} ({', '.join(levels)})" for name, levels in options.within.items())
        yield f"The within-subject factors were {joined(factors)}."
    if options.cells:
        yield f"The cells, in order, were {joined(options.cells, len(options.cells))}."
    if options.chance is not None:
        yield f"Chance ({options.chance:g}) was subtracted from every value."
    for name, effect in effects:
        yield contrast_sentence(name.rpartition(": ")[2], effect.definition) if effect else ""


def fit_methods(
    options: GroupOptions, method: str, learnt_noise: bool, place: str, misfits: Iterable[str]
) -> Iterator[str]:
    """How those models were fitted and permuted. `place` is a noun, such as "region".

    `misfits` name the tests of a mixed model that allowed for a misfit of its random terms.
    """
    yield _METHODS[method].format(place=place)
    if names := list(misfits):
        yield (
            f"For {joined(names, len(names))}, a sample of places showed that the maps varied "
            "more, or more unequally, than the model allowed. For a slope of sites or items, p was "
            "no smaller than with that slope. Otherwise p, and any sign flips, drew on a "
            "regression of subjects' or families' contributions that allowed for unequal variances."
        )
    if options.columns and method != "reml":
        yield "Any covariates were centred on their means, at which the other terms were tested."
    if learnt_noise:
        yield (
            "Subjects were not assumed to be equally noisy. Each subject's relative variance was "
            f"estimated from the residuals of all tested {place}s. Standard errors and degrees of "
            f"freedom then combined the pooled variance with each {place}'s HC2 sandwich estimate, "
            "by empirical Bayes."
        )
    yield (
        f"Each {place} was tested on the subjects with data there, if they were at least "
        f"{options.min_coverage:.0%} of each group compared."
    )
    if not options.permutations:
        return
    if method == "reml":
        yield (
            "Permutation tests flipped the signs of the largest independent units' contributions "
            "to the estimate, such as those of whole families, with the variances held at the null "
            "model's."
        )
    else:
        yield "Permutation tests were those of the general linear model (Winkler et al., 2014)."
    if learnt_noise:
        yield (
            "Permutations flipped the signs of the null model's residuals (the Freedman-Lane "
            "procedure), which allows for unequal noise and is approximate."
        )
    if method == "mixed":
        yield "Permutations used the unweighted least-squares statistic."
    if options.blocks:
        yield f"Subjects were never exchanged between levels of {options.blocks}."


def group_methods(record: GroupRecord, sidecars: Sequence[Sidecar]) -> str:
    """The paragraph on maps. `sidecars` are those of the contrasts and conjunctions."""
    tests = [sidecar for sidecar in sidecars if "ConjunctionOf" not in sidecar]
    results = [item for model in record.models for item in model.contrasts.items()]
    options, method = record.options, tests[0]["Method"]
    designs = dict.fromkeys(model_called(test["Formula"], method) for test in tests)
    subjects = span(len(model.subjects) for model in record.models)
    sizes = _by_phrase((result.subjects, name) for name, result in results)
    dofs = _by_phrase((_degrees_of_freedom(test), test["Contrast"]) for test in tests)
    inferences = (result.inference for _, result in results)
    misfits = (t.title.partition(": ")[2] for t in named_tests(record) if t.result.allows_misfit)
    learnt_noise = any(test.get("LearntNoise") for test in tests)
    sentences = [
        f"The maps of {subjects} subjects were analysed in {joined(designs)}.",
        *_group_sizes(record),
        *design_methods(options, record.notices, ((k, result.effect) for k, result in results)),
        *fit_methods(options, method, learnt_noise, "location", misfits),
        *_tests_of_maps(record, tests),
        f"The number of subjects in each test was {'; '.join(sizes)}.",
        f"Degrees of freedom {'; they '.join(dofs)}.",
        threshold_methods(inferences, options, record.models[0].mask),
    ]
    return paragraph(dict.fromkeys(sentences))


def _by_phrase(pairs: Iterable[tuple[object, str]]) -> list[str]:
    """Each phrase once, with the names of the tests that it holds for, as in "12 for a and b"."""
    by_phrase: dict[object, dict[str, None]] = defaultdict(dict)
    for phrase, name in pairs:
        by_phrase[phrase][name] = None
    return [f"{phrase} for {joined(names, len(names))}" for phrase, names in by_phrase.items()]


def _degrees_of_freedom(test: Sidecar) -> str:
    """A sidecar names a map in place of a number where they vary from place to place."""
    dof, numerator = test["DegreesOfFreedom"], test.get("NumeratorDegreesOfFreedom")
    if isinstance(dof, str):
        return "varied by location"
    return f"were {f'{numerator} and ' if numerator else ''}{round(dof, 1):g}"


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


def _tests_of_maps(record: GroupRecord, tests: Sequence[Sidecar]) -> Iterator[str]:
    """What only the records of maps tell of their tests."""
    if record.table and (columns := joined(record.options.columns)):
        yield f"The values of {columns} were from {file_name(record.table)}."
    if any(test.get("RowFactor") for test in tests):
        yield "The rows of first-level F contrasts were the levels of the factor “row”."
    if any(test.get("AveragedOver") for test in tests):
        yield (
            "Factors between subjects that a contrast did not name were averaged in the sample's "
            "proportions."
        )
    if any(model.maps > len(model.subjects) and not model.components for model in record.models):
        yield "Subjects had several maps, so each contrast was first estimated within subjects."
    if grouped := dict.fromkeys(name for test in tests for name in test["VariancesBy"] or ()):
        yield f"Variances were allowed to differ by {joined(grouped)}."
    for kind, words in _WITHIN.items():
        if names := {t["Contrast"]: None for t in tests if t.get("WithinSubjectTest") == kind}:
            yield f"Differences within subjects were tested jointly for {joined(names)}, {words}."
    if record.options.permutations and any(test.get("WithinSubjectTest") for test in tests):
        yield "Permutations of joint differences used the univariate F, and flipped whole subjects."
