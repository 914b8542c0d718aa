"""The methods paragraph of a decoding."""

from collections.abc import Iterator

from glmfmri.analyses.decoding.record import DecodingRecord, Scores
from glmfmri.report.words import count, joined, paragraph

_DECODERS = {
    "logistic": "L2-penalised logistic regression",
    "softmax": "L2-penalised softmax regression",
    "l1": "L1-penalised logistic or softmax regression",
    "ridge": "a ridge classifier",
    "regression": "ridge regression",
}


def decoding_methods(record: DecodingRecord, scores: Scores) -> str:
    return paragraph([*_validation(record, scores), _penalty(record), *_tests(scores)])


def _validation(record: DecodingRecord, scores: Scores) -> Iterator[str]:
    options = record.options
    target = f"{scores.target} ({joined(scores.classes, 20)})" if scores.classes else scores.target
    is_by_run = all(fold["fold"].startswith("run ") for fold in scores.folds)
    scheme = f"leave-one-{options.groups}-out " if is_by_run else ""
    yield (
        f"With glmfmri {record.version}, {target} was predicted from {scores.patterns:,} patterns "
        f"of {scores.voxels:,} features by {_DECODERS[scores.model]}, in {scheme}cross-validation "
        f"({count(len(scores.folds), 'fold')})."
    )
    if options.train:
        yield f"Training used only patterns with {options.train}."
    if options.test:
        yield f"Testing used only patterns with {options.test}."
    if scores.centred:
        yield "Patterns were centred within runs."
    yield "Features were standardised on each training fold."
    if options.select:
        yield f"The best {options.select} were selected by their F statistic in each training fold."


def _penalty(record: DecodingRecord) -> str:
    if record.options.alpha:
        return f"The penalty was fixed at {record.options.alpha:g}."
    if record.default_penalty is None:
        return (
            "The penalty was chosen by nested cross-validation wherever a fold had enough training "
            "runs, and was otherwise a default."
        )
    if record.default_penalty:
        return "In folds with too few runs for nested cross-validation, a default penalty was used."
    return "The penalty was chosen by nested cross-validation."


def _tests(scores: Scores) -> Iterator[str]:
    if scores.p is not None:
        yield (
            f"The p-value is from {scores.permutations:,} permutations of the labels within runs, "
            "each repeating the whole validation."
        )
    if spheres := scores.searchlight:
        yield (
            f"A searchlight used {_DECODERS[spheres.model]} in spheres of radius "
            f"{spheres.radius_mm:g} mm."
        )
        if spheres.peak_p is not None:
            yield "Its p-values were corrected by the maximum over spheres in each permutation."
