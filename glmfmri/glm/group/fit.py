"""Subjects' maps under a group design, and the contrasts that they give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from glmfmri.design.group.design import GroupDesign
from glmfmri.errors import ContrastError, listing, warn_of
from glmfmri.glm.contrast import Contrast, ImageSpace
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.glm.group.contrasts import read_group_contrast
from glmfmri.glm.group.floor import FEWEST_PLACES, FLOORED, at_floor, variance_floor
from glmfmri.glm.group.hypothesis import Hypothesis, WithinTest, fixed_factors, make_hypothesis
from glmfmri.glm.group.misfit import Misfit, find_misfit, with_wider_model
from glmfmri.glm.group.mixed import weighted_test
from glmfmri.glm.group.ordinary import ordinary_test
from glmfmri.glm.group.reml import RemlFit, fit_reml
from glmfmri.glm.group.scores import UnitScores
from glmfmri.glm.group.slopes import LackingSlope, find_lacking_slopes
from glmfmri.glm.group.solver import Coverage, Tested, in_blocks
from glmfmri.glm.group.unequal import UnequalNoise, WeightedDesign, learn_noise, learning_places
from glmfmri.glm.group.units import (
    FEWEST_UNITS,
    apart_from_shared_effects,
    independent_units,
    ties_subjects,
)
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, map_threads, no_progress, serial_blas

_VALUES_PER_BLOCK, _FEW_DOF = 1 << 17, 3


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupContrast(Contrast):
    """A `Contrast` of a group model, which also knows how many subjects each voxel has.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(size=(8, 3))
    >>> maps[0, 2] = np.nan
    >>> gf.fit_group(maps).contrast("mean").coverage.tolist()
    [8, 8, 7]
    """

    coverage: np.ndarray
    """How many subjects have data for it in each voxel."""
    between_variance: np.ndarray | None = None
    """Under mixed effects, τ² (variance groups, voxels) of the summaries of subjects."""
    retest: Callable[[np.ndarray], "GroupContrast"] | None = None
    """If its noise was learnt, the same test of only the voxels that a boolean array marks."""


@dataclass(frozen=True, repr=False, eq=False)
class GroupMaps:
    """Subjects' maps with the group's `design`, ready for any contrast.

    `effects` and, for mixed effects, `variances` are (maps, voxels) in `unit`, with NaN where a
    value is missing. The voxels are the columns of `space`. `equal_variances`, `min_coverage` and
    `within_test` are the options of `GroupModel`, and `notices` say what was decided or left out.
    For maps that `are_scores`, as of accuracy, p by least squares has a floor on the variance.
    """

    design: GroupDesign
    effects: np.ndarray
    variances: np.ndarray | None
    space: ImageSpace
    unit: str
    equal_variances: bool = False
    min_coverage: float = 0.5
    within_test: WithinTest = "auto"
    notices: tuple[str, ...] = ()
    are_scores: bool = False

    def __repr__(self) -> str:
        names = [self.design.spell(cell) for cell in self.design.names.values() if len(cell) < 2]
        return f"<Group fit of {self._outline}; {listing(dict.fromkeys(names), 8)}>"

    @property
    def _outline(self) -> str:
        method = {"ols": "OLS", "mixed": "mixed effects", "reml": "REML"}[self.method]
        return (
            f"{self.design.formula.text!r} by {method}: {len(self.design.subjects)} subjects, "
            f"{len(self.effects)} maps, {self.effects.shape[1]:,} voxels"
        )

    @property
    def method(self) -> str:
        """How it is fitted: "ols", "mixed" for mixed effects, or "reml" for random terms."""
        if self.design.random:
            return "reml"
        return "ols" if self.variances is None else "mixed"

    @cached_property
    def coverage(self) -> np.ndarray:
        """How many subjects have data in each voxel: in all their maps, or in a mixed model any."""
        return self._with_data.sum(axis=0)

    @property
    def components(self) -> dict[str, np.ndarray]:
        """A mixed model's variances and covariances in each voxel, NaN where there is no fit.

        The names are like "intercept | family", "months | participant_id", for a covariance
        "intercept, months | participant_id", and "residual". Without random terms there are none.
        """
        return self.reml().components if self.design.random else {}

    @property
    def converged(self) -> np.ndarray:
        """False in the voxels where a mixed model has data and no fit. Those are not tested."""
        return ~self.reml().failed if self.design.random else np.ones(self.effects.shape[1], bool)

    @property
    def coefficients(self) -> np.ndarray:
        """A mixed model's β (columns of `design.fixed`, voxels), NaN where there is no fit.

        The columns repeat each other, so only fitted values such as `design.fixed @ β` are unique.
        """
        return fixed_factors(self.design).to_betas @ self.reml().coordinates.T

    def reml(self, progress: Progress = no_progress) -> RemlFit:
        """The mixed model's variances, which are fitted at the first call and serve every test."""
        if "_reml" not in vars(self):
            basis = fixed_factors(self.design).basis
            vars(self)["_reml"] = fit_reml(self.design.random, basis, self.effects, progress)
        return vars(self)["_reml"]

    @cached_property
    def lacking_slopes(self) -> list[LackingSlope]:
        """The random slopes that the maps clearly have, and that a mixed model lacks."""
        return find_lacking_slopes(self.design, self.reml()) if self.design.random else []

    @cached_property
    def _wider(self) -> RemlFit | None:
        """The fit with the lacking slopes, if one is shared too widely for a check of subjects."""
        added = [lacking.term for lacking in self.lacking_slopes]
        if not any(ties_subjects(self.design.subject, term.levels) for term in added):
            return None
        return fit_reml([*self.design.random, *added], self.reml().structure.basis, self.effects)

    @property
    def _with_data(self) -> np.ndarray:
        """(subjects, voxels): who counts in `coverage`."""
        join = np.any if self.design.random else np.all
        of_subjects = (self.design.subject == k for k in range(len(self.design.subjects)))
        return np.array([join(np.isfinite(self.effects[maps]), axis=0) for maps in of_subjects])

    def contrast(self, spec: ContrastSpec = "mean") -> GroupContrast:
        """Test "mean", "age", "patient - control", a dict of weights, or a list of those (F).

        The name of a factor or interaction, such as "group" or "group:session", is its F test.
        """
        contrast = self.test(self.hypothesis(spec))
        warn_of(contrast.notices)
        return contrast

    def hypothesis(self, spec: ContrastSpec) -> Hypothesis:
        """Read a contrast against the design, without testing it."""
        weights = read_group_contrast(spec, self.design)
        return make_hypothesis(weights, self.design, self.equal_variances, self.within_test)

    def test(self, hypothesis: Hypothesis, progress: Progress = no_progress) -> GroupContrast:
        """`contrast` for a contrast that is already read. Its notices are not raised."""
        check_method(hypothesis, mixed=self.variances is not None)
        weights, written, voxels = hypothesis.weights, hypothesis.as_written, self.effects.shape[1]
        effect, variance = np.full((2, len(weights.matrix), voxels), np.nan)
        f, dof, epsilon = np.full((3, voxels), np.nan)
        allowance = np.full((2, voxels), np.nan)
        between = np.full((hypothesis.groups.max() + 1, voxels), np.nan)
        present = self._present(hypothesis)
        covered = self.covered(hypothesis, present)
        learns_noise = hypothesis.learns_noise and self.variances is None
        noise = self._noise(hypothesis, present) if learns_noise else None
        misfits, wider, rows = list[Misfit](), None, hypothesis.rows

        def work(columns: np.ndarray, floor: np.ndarray | None = None) -> None:
            if self.design.random:
                outcome = self.reml().test(columns, rows, written)
                for_weights = np.asarray(outcome.allowance)[0]
                for misfit in misfits:
                    outcome = misfit.widened(outcome, columns, for_weights)
                if wider:
                    outcome = with_wider_model(outcome, wider.test(columns, rows, written))
            elif floor is None:
                outcome = self._test_summaries(hypothesis, columns, noise)
            else:
                outcome = self._test_summaries(hypothesis, columns, None, assumed=1)
                outcome = at_floor(outcome, written, floor[columns])
            effect[:, columns] = written @ outcome.effect.T
            variance[:, columns] = np.einsum("vna,na->nv", written @ outcome.covariance, written)
            f[columns], dof[columns], epsilon[columns] = outcome.f, outcome.dof, outcome.epsilon
            allowance[:, columns], between[:, columns] = outcome.allowance, outcome.between

        if self.design.random:
            fit, wider = self.reml(progress), self._wider
            covered &= ~fit.failed
            misfits += self.unit_scores(hypothesis, fewest=1).misfits
            structure = misfits[-1].scores.structures[0] if misfits else fit.structure
            parts = structure.blocks(self.effects, covered & np.isfinite((wider or fit).residual))
        else:
            subjects, rank = hypothesis.basis.shape
            size = max(_VALUES_PER_BLOCK // max(subjects * written.shape[1], rank**2), 64)
            parts = in_blocks(covered, present, size)  # each of which fits a cache
        map_threads(work, parts, progress, "Fitting the group")
        varies, has_floor = np.isfinite(f), False
        if self.are_scores and self.method == "ols" and varies.any():
            floor = variance_floor(variance.mean(axis=0), present.sum(axis=0))
            # Only signal lifts a score above 0. Padding lies at 0, or below it by chance's level.
            constant = covered & ~varies & (self.effects > 0).any(axis=0)
            map_threads(partial(work, floor=floor), in_blocks(constant, present, size))
            if has_floor := bool(np.isfinite(f).sum() >= FEWEST_PLACES):
                allowance = np.array([np.maximum(floor / variance.mean(axis=0), 1), dof])
        if hypothesis.is_univariate and self.within_test == "auto" and np.isfinite(f).any():
            # Where the noisiest measure is quiet by chance, F and its estimated ε grow together.
            usual = np.minimum(epsilon, np.nanmedian(epsilon))
            dof, epsilon = np.maximum(dof * usual / epsilon, np.minimum(dof, 1)), usual
        weak = [] if noise is None else _weak(weights.text, dof[np.isfinite(dof)])
        is_lone_mean = weights.kind == "t" and not self.design.variables
        if weights.kind == "t":
            effect, variance = effect[0], variance[0]
        return GroupContrast(
            weights.text,
            weights.kind,
            effect,
            variance,
            effect / np.sqrt(variance) if weights.kind == "t" else f,
            dof,
            self.space,
            self.unit,
            written.shape[1],
            notices=(
                *hypothesis.notices,
                *_untested(weights.text, np.isnan(f[covered]).sum()),
                *weak,
                *([_misfit_notice(weights.text)] if misfits or wider else []),
                *([FLOORED] if has_floor or np.isfinite(f[~varies]).any() else []),
            ),
            epsilon=epsilon if hypothesis.is_univariate else None,
            allowance=allowance if self.design.random or has_floor else None,
            coverage=present.sum(axis=0),
            between_variance=None if self.variances is None else between,
            learnt_noise=noise is not None,
            is_one_sided=self.are_scores and is_lone_mean and bool(weights.matrix.sum() > 0),
            retest=None if noise is None else partial(self._test_inside, hypothesis),
        )

    def unit_scores(self, hypothesis: Hypothesis, fewest: int = FEWEST_UNITS) -> UnitScores:
        """A mixed model's contrast as a sum over independent units, with any misfits of those.

        The misfits are sought once, for both the test and its permutations.
        """
        covered = self.covered(hypothesis, self._with_data)
        units = independent_units(self.design, fewest)
        scores = UnitScores(self.reml(), hypothesis, units, covered)
        found = vars(self).setdefault("_misfits", {})
        if (key := (hypothesis.rows.tobytes(), covered.tobytes())) not in found:
            of_subjects = find_misfit(self._apart(scores)) if self._apart else None
            found[key] = [*filter(None, [find_misfit(scores, of_subjects), of_subjects])]
        return replace(scores, misfits=found[key])

    @cached_property
    def _apart(self) -> Callable[[UnitScores], UnitScores] | None:
        return apart_from_shared_effects(self.reml(), self.design.subject)

    def _test_inside(self, hypothesis: Hypothesis, inside: np.ndarray) -> GroupContrast:
        return replace(self, effects=np.where(inside, self.effects, np.nan)).test(hypothesis)

    def _present(self, hypothesis: Hypothesis) -> np.ndarray:
        """(subjects, voxels): who has every map that the summary needs."""
        if self.design.random:
            return self._with_data
        needed = (maps for maps, _ in hypothesis.summaries)
        return np.array([np.isfinite(self.effects[maps]).all(axis=0) for maps in needed])

    def covered(self, hypothesis: Hypothesis, present: np.ndarray) -> np.ndarray:
        """The voxels where enough of each group compared is `present` (subjects, voxels)."""
        covered = np.ones(present.shape[1], bool)
        for members in np.unique(hypothesis.compared, axis=0):
            covered &= present[members].sum(axis=0) >= self.min_coverage * members.sum() - 1e-9
        return covered & present.any(axis=0)

    def _noise(self, hypothesis: Hypothesis, present: np.ndarray) -> UnequalNoise:
        """What the voxels teach about the subjects' noise."""
        with serial_blas():
            values = hypothesis.summarise(self.effects.take(learning_places(present), axis=1))
            return learn_noise(values, hypothesis.basis, hypothesis.rows)

    def _test_summaries(
        self, test: Hypothesis, columns: np.ndarray, noise: UnequalNoise | None, assumed: float = 0
    ) -> Tested:
        """Test the summaries in some voxels. `assumed` is that of `WeightedDesign`."""
        summaries = test.summarise(self.effects.take(columns, axis=1)).transpose(2, 0, 1)
        present = np.isfinite(summaries).all(axis=1)
        layout = Coverage(test.basis, present[:1] if present.all() else present)
        values = np.where(present[:, None], summaries, 0)
        if self.variances is not None:
            within = np.where(present, test.summarise(self.variances[:, columns], 2)[0].T, 1)
            single = np.ascontiguousarray(values[:, 0])
            return weighted_test(single, within, layout, test.rows, test.groups)
        classical = WeightedDesign(layout, test.rows, np.ones(len(test.subjects)), assumed)
        design = classical if noise is None else noise.design(present)
        return ordinary_test(values, design, noise, test.is_univariate)


def check_method(hypothesis: Hypothesis, mixed: bool) -> None:
    if mixed and hypothesis.measures > 1:
        raise ContrastError(
            f"{hypothesis.weights.text!r} tests several differences within subjects at once, which "
            "mixed effects cannot do without their covariances. Use the method 'ols', or test the "
            "differences one at a time."
        )


def _weak(text: str, dof: np.ndarray) -> list[Notice]:
    if not len(dof) or np.median(dof) >= _FEW_DOF:
        return []
    message = (
        f"{text!r} rests on subjects whose noise the residuals hardly show, so it has about "
        f"{np.median(dof):.0f} degrees of freedom and little power. equal_variances has more, and "
        "is valid if those subjects are no noisier than the others."
    )
    return [Notice("few_degrees_of_freedom", message, "warning")]


def _misfit_notice(text: str) -> Notice:
    message = (
        "The maps vary otherwise than the random terms say, as when some subjects are noisier or "
        f"a random slope is lacking. The p and z of {text!r} allow for that, so they are weaker "
        "than t and its degrees of freedom alone would give."
    )
    return Notice("misfit_allowance", message)


def _untested(text: str, count: int) -> list[Notice]:
    message = (
        f"{text!r} is not tested in {count:,} voxels where the subjects with data are too few for "
        "the model, or do not vary."
    )
    return [Notice("untested_voxels", message)] if count else []
