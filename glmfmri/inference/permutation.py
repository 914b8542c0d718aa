"""Family-wise p-values from the largest statistic of each rearrangement of the data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import scipy

from glmfmri.errors import InputError
from glmfmri.glm.group.map_noise import learn_map_noise
from glmfmri.glm.group.misfit import Misfit
from glmfmri.glm.group.scores import UnitScores
from glmfmri.glm.group.unequal import UnequalNoise, learn_noise, learning_places
from glmfmri.glm.null_directions import NullDirections
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.partition import Partition, choose, split
from glmfmri.inference.rearranged import RearrangedMaps
from glmfmri.inference.rearrangements import BlockPermutations, Flips
from glmfmri.inference.rotated import RotatedResiduals
from glmfmri.inference.scan import TIE, MapScorer, NullScorer, NullSource
from glmfmri.inference.shares import share_reaching
from glmfmri.inference.unit_flips import FlippedScores
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas

_LEAST_FREEDOM = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Permutable:
    """A group contrast with all that is needed to test it again on rearranged data.

    `data` is (maps, columns) with NaN where missing, `design` (maps, p) and `weights` (q, p). The
    other arrays hold a label for each map.
    """

    data: np.ndarray
    design: np.ndarray
    weights: np.ndarray
    kind: Literal["t", "F"]
    equal_variances: bool = False
    """Whether all maps are as noisy as each other, so that they can be exchanged."""
    blocks: np.ndarray | None = None
    """Maps are permuted only within these."""
    subjects: np.ndarray | None = None
    """Maps of one subject are dependent, and are flipped together."""
    expression: str | None = None
    """The contrast as written, if it came from a group fit."""

    def __post_init__(self) -> None:
        data, design, weights = map(np.shape, (self.data, self.design, np.atleast_2d(self.weights)))
        labels = [self.blocks, self.subjects]
        if (
            len(data) != 2
            or design != (data[0], weights[1])
            or (self.kind == "t" and weights[0] != 1)
            or any(given is not None and len(given) != data[0] for given in labels)
        ):
            raise InputError(
                f"Data of shape {data}, a design of {design} and {self.kind} weights of {weights} "
                "do not fit together. Give one design row and one of each label for each map."
            )

    @cached_property
    def hypothesis(self) -> Partition:
        design, weights = np.asarray(self.design, float), np.atleast_2d(self.weights)
        return split(design, weights, self._subjects)

    def rearrangements(self, asked: int, seed: int = 0) -> Flips | BlockPermutations:
        blocks = np.zeros(len(self.data), int) if self.blocks is None else _codes(self.blocks)
        return choose(self.hypothesis, blocks, self._subjects, self.equal_variances, asked, seed)

    def noise(self, scheme: Flips | BlockPermutations) -> UnequalNoise | None:
        """What a group fit learns of these maps' noise, or None if the statistic is classical."""
        basis, data = self.hypothesis.basis, np.asarray(self.data)
        is_classical = self.equal_variances or self.is_repeated or not 1 < len(basis.T) < len(basis)
        if is_classical or not isinstance(scheme, Flips):
            return None
        values = data[None, :, learning_places(np.isfinite(data))]
        return learn_noise(values, basis, np.eye(basis.shape[1])[self.hypothesis.nuisance :])

    @property
    def is_repeated(self) -> bool:
        """Whether some subject has several maps."""
        return bool(self._subjects.max() + 1 < len(self.data))

    @property
    def _subjects(self) -> np.ndarray:
        return np.arange(len(self.data)) if self.subjects is None else _codes(self.subjects)

    def __repr__(self) -> str:
        return f"<Permutable {self.kind} test: {len(self.data)} maps of {len(self.data[0]):,}>"


def _codes(labels: np.ndarray) -> np.ndarray:
    """The labels' numbers from 0, in the order in which they first appear."""
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels])


AnyPermutable = Permutable | UnitScores | NullDirections
"""What `permutable` gives of a group's fit, of a mixed model's, and of a subject's."""


@dataclass(frozen=True, eq=False, repr=False)
class NullMaxima:
    """One family-wise test: the observed scores, and the largest of each rearrangement."""

    scores: np.ndarray
    """(columns,) observed evidence: z, the mass of the column's cluster, or TFCE."""
    null: np.ndarray
    """The largest score of each rearrangement, the observed one first."""
    parts: int = 1
    """The error rate is split evenly between this many families, which multiplies p."""

    @cached_property
    def p(self) -> np.ndarray:
        """The share of rearrangements whose largest score reaches the column's."""
        tie = TIE * (1 + np.abs(self.scores))
        share = share_reaching(self.scores, self.null, tie, has_true=True)
        return np.minimum(self.parts * share, 1)

    def critical(self, alpha: float) -> float:
        """The score that must be exceeded for p ≤ α. It is infinite if no score can be."""
        possible_p = self.parts * np.arange(1, len(self.null)) / len(self.null)
        allowed = np.count_nonzero(possible_p <= alpha)
        return float(np.sort(self.null)[-1 - allowed]) if allowed else np.inf


@dataclass(frozen=True, eq=False)
class PermutationResult:
    scheme: str
    """What was done: "sign flips", "permutations" or "rotations of the residuals"."""
    count: int
    """Rearrangements used, with the observed one."""
    exact: bool
    smallest_p: float
    stat: np.ndarray = field(repr=False)
    """(columns,) the unpermuted t or F, NaN where untested."""
    z: np.ndarray = field(repr=False)
    tests: dict[str, NullMaxima] = field(repr=False)
    """voxel, and where neighbours are known cluster and, if asked for, tfce."""
    notices: tuple[str, ...] = ()


def permutation_test(
    permutable: AnyPermutable,
    options: InferenceOptions,
    neighbours: Neighbours | None = None,
    tested: np.ndarray | None = None,
    progress: Progress = no_progress,
) -> PermutationResult:
    """Test the columns marked in `tested`, or all, as one family.

    Statistics become z before they are compared, since their degrees of freedom may differ.
    """
    source: NullSource
    with serial_blas():
        if isinstance(permutable, UnitScores) and permutable.misfits:
            permutable = _of_units(replace(permutable.misfits[0], scores=permutable))
        if isinstance(permutable, NullDirections):
            source = RotatedResiduals(permutable, options.seed, tested)
            name, count, exact = "rotations of the residuals", options.permutations + 1, False
            notices = permutable.notices
        elif isinstance(permutable, UnitScores):
            flips = Flips(options.permutations, options.seed, np.unique(permutable.units))
            source = FlippedScores(permutable, flips, tested)
            name, count, exact, notices = "sign flips", flips.count, flips.exact, ()
        else:
            scheme = permutable.rearrangements(options.permutations, options.seed)
            data, signed = np.asarray(permutable.data), permutable.kind == "t"
            noise = permutable.noise(scheme)
            source = RearrangedMaps(data, permutable.hypothesis, scheme, signed, tested, noise)
            name = "sign flips" if isinstance(scheme, Flips) else "permutations"
            count, exact, notices = scheme.count, scheme.exact, (*_of_blocks(permutable, scheme),)
        if np.isnan(source.z).all():
            raise InputError(
                "No voxel has a test to permute. Check that the maps overlap and differ, that "
                "there are more of them than the design has columns, and that no contrast rests "
                "on a single subject or family."
            )
        tests = _null_maxima(NullScorer(source, options, neighbours), count, progress)
    null = tests["voxel"].null
    # The best labelling may tie with others, as a two-sided test does with its mirror image.
    best = float(NullMaxima(null.max(keepdims=True), null).p[0]) if exact else 1 / count
    notices = (*_of_count(name, count, exact, best, options.level), *notices)
    return PermutationResult(name, count, exact, best, source.stat, source.z, tests, notices)


def _of_units(misfit: Misfit) -> Permutable:
    """The regressions of a mixed model that misfits, as one whose units' signs can be flipped."""
    bases, data = [regression.basis for regression in misfit.regressions], misfit.values()
    rows = [np.eye(1, len(basis.T)) for basis in bases]
    if len(bases) > 1:  # a unit then has several rows, for which flips learn no noise
        bases, data = map(list, zip(*map(_ready_to_pool, bases, rows, data), strict=True))
    design, weights = (scipy.linalg.block_diag(*parts) for parts in (bases, rows))
    units = np.concatenate([regression.units for regression in misfit.regressions])
    kind = misfit.scores.hypothesis.weights.kind
    return Permutable(np.vstack(data), design, weights, kind, subjects=units)


def _ready_to_pool(
    basis: np.ndarray, row: np.ndarray, data: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One regression's design and `data` (units, places), with a variance of 1 under the null.

    A small, noisy group carries most of a weighted estimate and loses much to its own mean, so
    flipped estimates would vary less than the observed one. Its residuals get that variance back.
    """
    design, (data,) = evenly_noisy(basis, row, data[None])
    both = split(design, row, np.arange(len(design))).basis
    nuisance, tested = both[:, :-1], both[:, -1:]
    data -= nuisance @ (nuisance.T @ np.nan_to_num(data))
    gain = np.sqrt((1 - tested**2) / np.maximum(1 - (both**2).sum(axis=1)[:, None], _LEAST_FREEDOM))
    data += (gain - 1) * (data - tested @ (tested.T @ np.nan_to_num(data)))
    data *= np.sqrt(len(data) / (np.nansum(data**2, axis=0) + 1e-300))
    return design, data.astype(np.float32)


def evenly_noisy(
    basis: np.ndarray, rows: np.ndarray, data: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The orthonormal `basis` (maps, rank) and `data` (measures, maps, places) over maps' noise.

    That is learnt without the tested `rows` (q, rank). Weights from the null model's residuals
    favour the observed signs over no others.
    """
    null_model = basis @ np.linalg.svd(rows)[2][len(rows) :].T
    values = np.hstack([*data[..., learning_places(np.isfinite(data[0]))]])
    deviations = np.sqrt(learn_map_noise(values, null_model).variances)[:, None]
    return basis / deviations, data / deviations


def _null_maxima(scan: NullScorer, count: int, progress: Progress) -> dict[str, NullMaxima]:
    by_batch = map_threads(scan.maxima, blocks(count, scan.batch_size), progress, "Permuting")
    tests = {}
    for name, scores in scan.scores(scan.source.z).items():
        null = np.concatenate([maxima[name] for maxima in by_batch]).astype(float)
        null[0] = np.nanmax(scores, initial=-np.inf)
        tests[name] = NullMaxima(scores, null)
    return tests


def as_one_family(results: Sequence[PermutationResult], parts: int = 1) -> list[PermutationResult]:
    """The same results, with each map's scores compared with the largest of any map.

    Maps with the same subjects, scheme and seed had the same rearrangements, so their dependence is
    allowed for. Any others count as independent. `parts` is that of `NullMaxima`.
    """
    largest = {name: nulls.max(axis=0) for name, nulls in _side_by_side(results).items()}
    joined = []
    for result in results:
        tests = {k: NullMaxima(test.scores, largest[k], parts) for k, test in result.tests.items()}
        joined.append(replace(result, tests=tests))
    return joined


def against_each(
    stat: np.ndarray, z: np.ndarray, scorer: MapScorer, results: Sequence[PermutationResult]
) -> PermutationResult:
    """Test a conjunction's map by the null distributions of its contrasts, and keep the largest p.

    Where one effect is absent, the conjunction is no higher than that contrast's own null map.
    """
    nulls, tests = _side_by_side(results), {}
    for name, scores in scorer.scores(z).items():
        # In the first contrast's order, so that a family still sees which rearrangement is which.
        ranks = np.argsort(np.argsort(nulls[name][0], kind="stable"))
        tests[name] = NullMaxima(scores, np.sort(nulls[name]).max(axis=0)[ranks])
    coarsest = max(results, key=lambda result: result.smallest_p)
    return replace(coarsest, stat=stat, z=z, tests=tests)


def _side_by_side(results: Sequence[PermutationResult]) -> dict[str, np.ndarray]:
    """Each test's null maxima, (results that have the test, the most rearrangements).

    A map that has few rearrangements in all gets a random one of them beside each of the others'.
    """
    count, nulls = max(len(result.tests["voxel"].null) for result in results), defaultdict(list)
    for result in results:
        for name, test in result.tests.items():
            numbers = np.arange(count)
            if len(test.null) < count:
                numbers[1:] = np.random.default_rng(0).integers(len(test.null), size=count - 1)
            nulls[name].append(test.null[numbers])
    return {name: np.array(rows) for name, rows in nulls.items()}


def _of_count(name: str, count: int, exact: bool, smallest_p: float, alpha: float) -> Iterator[str]:
    """Notices that all rearrangements were used, or that they are too few to reach `alpha`."""
    if exact:
        text = (
            f"There are only {count:,} {name}, so all were used. The smallest possible p is "
            f"{smallest_p:.3g}."
        )
        yield Notice("all_rearrangements", text)
    if smallest_p > alpha:
        remedy = "It takes more subjects." if exact else "Ask for more permutations."
        text = f"Nothing can reach p ≤ {alpha:g} when the smallest p is {smallest_p:.3g}. {remedy}"
        yield Notice("level_unreachable", text, "warning")


def _of_blocks(permutable: Permutable, scheme: Flips | BlockPermutations) -> Iterator[str]:
    """Notices that exchangeability blocks play no part, or that they assume equal variances."""
    if isinstance(scheme, Flips) and permutable.blocks is not None:
        text = (
            "This contrast is tested by flipping each subject's sign, which exchanges no subjects. "
            "The blocks play no part, and the subjects within a block count as independent."
        )
        yield Notice("blocks_unused", text)
    if isinstance(scheme, BlockPermutations) and not permutable.equal_variances:
        text = (
            "Permuting within blocks assumes that the subjects have equal variances. To allow for "
            "unequal ones, put the blocks' column in the formula too."
        )
        yield Notice("blocks_assume_equal_variances", text, "warning")
