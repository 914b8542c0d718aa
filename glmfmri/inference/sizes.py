"""Tests that an effect lies beyond a size δ, or within ±δ.

Both are made of the ordinary tests against the two edges, +δ and −δ. The edge that is nearer to a
column's estimate decides its test, so columns may lie at different edges.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from glmfmri.glm import Contrast
from glmfmri.glm.group.scores import UnitScores
from glmfmri.glm.null_directions import NullDirections
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.inference.permutation import (
    AnyPermutable,
    NullMaxima,
    PermutationResult,
    as_one_family,
    permutation_test,
)
from glmfmri.parallel import Progress, no_progress


def asked_test(contrast: Contrast, options: ThresholdOptions) -> tuple[np.ndarray, np.ndarray]:
    """The statistic and z, (columns,), of the test that `options` ask for.

    With a size, t is measured from the nearer edge. Under `within` it is (δ − |effect|) / SE, whose
    p is the larger of Schuirmann's two one-sided tests. Under a two-sided `beyond`, p is the chance
    of so large an estimate of either sign, P(T > (|effect| − δ) / SE) + P(T > (|effect| + δ) / SE),
    as in McCarthy and Smyth (2009). z then has that two-sided p, and the sign of the effect.
    """
    if options.size is None:
        return contrast.stat, contrast.z
    side = _side_of(contrast.effect, options)
    near = _from_edge(contrast, side * options.size)
    if options.within_size:
        return -side * near.stat, -side * near.z
    if options.sided != "two":
        return near.stat, near.z
    far = _from_edge(contrast, -side * options.size)
    tails = special.log_ndtr(-side * np.array([near.z, far.z]))
    with np.errstate(invalid="ignore"):  # untested columns are NaN
        return near.stat, -side * special.ndtri_exp(np.logaddexp(*tails) - np.log(2))


def asked_permutations(
    permutable: AnyPermutable,
    options: InferenceOptions,
    neighbours: Neighbours | None,
    tested: np.ndarray,
    progress: Progress = no_progress,
) -> PermutationResult:
    """`permutation_test`, of the hypothesis that `options` ask for.

    With a size, the data are moved to each edge in turn and given the same rearrangements. A score
    is compared with the largest at either edge. That is no less than the largest of the columns
    that truly lie on an edge, so the level holds whichever edge each is on.
    """
    if options.size is None:
        return permutation_test(permutable, options, neighbours, tested, progress)
    is_within = bool(options.within_size)
    sides = {"positive": [1], "negative": [-1], "two": [1, -1]}[options.sided_of_edges]
    results = []
    for side in sides:
        one_sided = {
            "sided": "positive" if (side > 0) != is_within else "negative",
            "cluster_threshold": options.cluster_threshold / len(sides),
        }
        moved = _moved(permutable, side * options.size)
        of_edge, around = options.model_copy(update=one_sided), None if is_within else neighbours
        results.append(permutation_test(moved, of_edge, around, tested, progress))
    if len(results) == 1:
        return results[0]
    upper, lower = as_one_family(results)
    is_upper = upper.z + lower.z >= 0
    tests = {
        name: NullMaxima(np.where(is_upper, test.scores, lower.tests[name].scores), test.null)
        for name, test in upper.tests.items()
    }
    sign = np.where(is_upper, 1, -1)
    stat, z = np.where(is_upper, (upper.stat, upper.z), (lower.stat, lower.z))
    if is_within:
        return replace(upper, stat=-sign * stat, z=-sign * z, tests=tests)
    # An estimate between the edges is no evidence for either sign.
    return replace(upper, stat=stat, z=sign * np.maximum(sign * z, 0), tests=tests)


def _side_of(effect: np.ndarray, options: ThresholdOptions) -> np.ndarray | int:
    """1 where the upper edge decides the test, and −1 where the lower one does."""
    if options.sided_of_edges == "two":
        return np.where(effect < 0, -1, 1)
    return 1 if options.sided == "positive" else -1


def _from_edge(contrast: Contrast, edge: np.ndarray | float) -> Contrast:
    """The contrast, with the t and z of its distance from `edge` in place of those from 0."""
    return replace(contrast, stat=(contrast.effect - edge) / np.sqrt(contrast.variance))


def _moved(permutable: AnyPermutable, edge: float) -> AnyPermutable:
    """The permutable of the same data with an effect that is less by `edge`."""
    if isinstance(permutable, NullDirections):  # residuals do not depend on the effect
        return replace(permutable, contrast=_from_edge(permutable.contrast, edge))
    if isinstance(permutable, UnitScores):
        return replace(permutable, edge=edge)
    unit_effect = permutable.design @ np.linalg.pinv(np.atleast_2d(permutable.weights))
    return replace(permutable, data=permutable.data - edge * unit_effect)
