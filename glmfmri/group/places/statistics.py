"""Group tests at named places: effects with intervals, standardised effects and corrected p."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmfmri.errors import listing
from glmfmri.glm.group.fit import GroupContrast
from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.glm.group.scores import UnitScores
from glmfmri.group.fit import GroupFit
from glmfmri.group.mixed import allows_misfit, fit_variances
from glmfmri.group.options import GroupOptions
from glmfmri.group.places.model import PlaceModel, notices_of
from glmfmri.group.places.wording import place_names
from glmfmri.inference.cutoffs import benjamini_hochberg, holm, p_of
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import (
    Permutable,
    PermutationResult,
    as_one_family,
)
from glmfmri.inference.sizes import asked_permutations, asked_test
from glmfmri.notices import Notice, as_notice
from glmfmri.parallel import Progress, no_progress

CONFIDENCE = 0.95
_Test = tuple[pd.DataFrame, PermutationResult | None]
TEST_COLUMNS = (
    *("subjects", "effect", "standard_error", "ci_low", "ci_high", "cohens_d", "partial_r"),
    *("t", "F", "numerator_dof", "dof", "p", "p_fwe", "p_fdr"),
)

_LEAST_SCORE = 1e-3  # a constant below this may be no more than the rounding of chance


class Tested(NamedTuple):
    tests: pd.DataFrame
    """A row for each model, test and place, with the `TEST_COLUMNS` after those that name them."""
    notices: tuple[str, ...]


def fit_models(models: Sequence[PlaceModel], options: GroupOptions, progress: Progress) -> Tested:
    """Every test of every model, corrected over its places, or with `across_contrasts` over all."""
    if not models:
        return Tested(pd.DataFrame(columns=["contrast", "test", "region", *TEST_COLUMNS]), ())
    tests, notices = list[_Test](), notices_of(models)
    total = sum(len(model.hypotheses) for model in models)
    for model in models:
        fit = model.fit
        notices += fit_variances(fit, progress)
        for name, hypothesis in model.hypotheses.items():
            progress("Testing", len(tests), total)
            contrast, permutation = fit.test(hypothesis), None
            tested = np.isfinite(contrast.stat)
            # Untested places are named below.
            notices += [one for one in contrast.notices if as_notice(one).code != "untested_voxels"]
            if options.permutations:
                permutation = permuted(fit.permutable(hypothesis), options, tested)
            if permutation:
                notices += permutation.notices
                tested = np.isfinite(permutation.z)
            about = {**model.about, "test": name}
            rows = model.places.assign(**about, **_columns(fit, hypothesis, contrast, options))
            rows = rows[list(dict.fromkeys([*about, *rows]))]
            tests.append((rows.assign(**_of_mixed_model(fit, contrast)), permutation))
            if (lacking := ~tested & fit.converged).any():
                untested = listing(place_names(rows[lacking]))
                text = f"Too few subjects have differing values to test {untested}."
                notices.append(Notice("untested_regions", text))
    families = [tests] if options.across_contrasts else [[test] for test in tests]
    table = pd.concat(map(_corrected, families), ignore_index=True)
    return Tested(table, tuple(dict.fromkeys(notices)))


def permuted(
    permutable: Permutable | UnitScores,
    options: GroupOptions,
    tested: np.ndarray,
    progress: Progress = no_progress,
) -> PermutationResult | None:
    """Permute the places marked in `tested` as one family, unless there are none.

    A rank correlation of a few conditions, or an accuracy of 1, can be the same in every subject.
    Its mean then has no t, but sign flips still test it.
    """
    # The design of a mean alone is one constant column.
    if isinstance(permutable, Permutable) and not np.ptp(permutable.design).round(9):
        frame = pd.DataFrame(permutable.data)
        is_score = (frame.count() > 1) & (frame.mean().abs() > _LEAST_SCORE)
        tested = tested | is_score.to_numpy()
    if not tested.any():
        return None
    asked = options.model_dump(include={"permutations", "sided", "seed", "beyond", "within_size"})
    of_places = InferenceOptions().model_copy(update=asked)
    return asked_permutations(permutable, of_places, None, tested, progress)


def _columns(
    fit: GroupFit, hypothesis: Hypothesis, contrast: GroupContrast, options: GroupOptions
) -> dict[str, Any]:
    """An F test has no effect, and so no interval. t and p are those of any size that is tested."""
    stat, z = asked_test(contrast, options)
    columns = dict.fromkeys(TEST_COLUMNS[: TEST_COLUMNS.index("p")], np.full(len(z), np.nan))
    columns |= {"subjects": contrast.coverage, contrast.kind: stat, "dof": contrast.dof}
    epsilon = 1 if contrast.epsilon is None else contrast.epsilon
    columns["numerator_dof"] = np.multiply(contrast.numerator_dof, epsilon)
    if contrast.kind == "t":
        effect, error = contrast.effect, np.sqrt(contrast.variance)
        reach = error * special.stdtrit(contrast.dof, (1 + CONFIDENCE) / 2)
        if contrast.allowance is not None:  # whose degrees of freedom matter only beyond 95%
            reach *= np.sqrt(contrast.allowance[0])
        columns |= {"effect": effect, "standard_error": error}
        columns |= {"ci_low": effect - reach, "ci_high": effect + reach}
        if not fit.design.random:  # with several variances, no one of them is the standard
            name, sizes = _standardised(fit, hypothesis)
            columns[name] = np.sign(effect) * sizes
    of_size = {"hypothesis": options.size_words} if options.size else {}
    return {**columns, **of_size, "p": p_of(z, options.sided_of(contrast.kind))}


def _of_mixed_model(fit: GroupFit, contrast: GroupContrast) -> dict[str, Any]:
    """A mixed model's further columns: two flags, and variances such as var(intercept | family)."""
    named = {f"{'cov' if ', ' in name else 'var'}({name})": v for name, v in fit.components.items()}
    flags = {"converged": fit.converged, "allows_misfit": allows_misfit(contrast)}
    return flags | named if named else {}


def _standardised(fit: GroupFit, hypothesis: Hypothesis) -> tuple[str, np.ndarray]:
    """The column and the size (places,) of Cohen's d, or for a slope between subjects partial r.

    d = |bᵀβ| / σ, where β and σ come from least squares on the subjects' own contrast values, and
    b is the contrast between subjects with its largest weight 1. r² = t² / (t² + dof).
    """
    design, weights = fit.design, hypothesis.weights
    both = np.tensordot(weights.matrix[0], [design.weights(name) for name in weights.columns], 1)
    between = both[:, np.abs(both).max(axis=0).argmax()] / np.abs(both).max()
    is_slope = any(not (v.levels or v.within) for v in design.named_in(weights.columns))
    summaries, sizes = hypothesis.summarise(fit.effects)[0], np.full(fit.effects.shape[1], np.nan)
    patterns, of_region = np.unique(np.isfinite(summaries), axis=1, return_inverse=True)
    for number, present in enumerate(patterns.T):
        matrix, regions = design.between[hypothesis.subjects][present], of_region.ravel() == number
        if present.any() and (dof := len(matrix) - np.linalg.matrix_rank(matrix)) > 0:
            values, inverse = summaries[present][:, regions], np.linalg.pinv(matrix)
            spread = np.sqrt(np.square(values - matrix @ inverse @ values).sum(axis=0) / dof)
            size = np.abs(between @ inverse @ values) / np.where(spread > 0, spread, np.nan)
            t = size / np.linalg.norm(between @ inverse)
            sizes[regions] = t / np.sqrt(t**2 + dof) if is_slope else size
    return "partial_r" if is_slope else "cohens_d", sizes


def _corrected(family: Sequence[_Test]) -> pd.DataFrame:
    """Family-wise p is by the maximum statistic if there are permutations, and else by Holm."""
    table = pd.concat([rows for rows, _ in family], ignore_index=True)
    p = table["p"].to_numpy()
    familywise = holm(p)
    if results := [permutation for _, permutation in family if permutation]:
        joined = iter(as_one_family(results))
        parts = [next(joined).tests["voxel"].p if done else rows["p"] for rows, done in family]
        familywise = np.concatenate(parts)
    return table.assign(p_fwe=familywise, p_fdr=benjamini_hochberg(p))
