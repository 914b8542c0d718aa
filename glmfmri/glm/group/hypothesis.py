"""A group contrast, reduced to one summary of each subject and a model of those summaries."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from glmfmri.design.group.design import GroupDesign
from glmfmri.design.group.misfit import check_contrast, mixed_remedy
from glmfmri.errors import ContrastError, DesignError, NotEstimableError, counted, listing
from glmfmri.glm.expressions import Weights
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE, RANK_TOLERANCE, Factorisation, factorise
from glmfmri.models.linalg import truncated_svd
from glmfmri.notices import Notice

WithinTest = Literal["auto", "multivariate", "univariate"]

SMALLEST_OTHER_GROUP = 5
_ENOUGH_TO_SHARE = 8  # in a smaller study, even an evenly spread covariate leans on its ends


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """It is made from the design alone, so a contrast can fail before any map is read."""

    weights: Weights
    subjects: np.ndarray
    """Indices of the subjects who take part in the test."""
    basis: np.ndarray
    """(subjects, rank), orthonormal: the between-subject design. A mixed model has all its fixed
    effects here, with a row for each map."""
    rows: np.ndarray
    """(q, rank), orthonormal: what is tested of each measure."""
    as_written: np.ndarray
    """(written rows, q · measures): the user's rows in terms of those tests."""
    compared: np.ndarray
    """(names, subjects): who stands behind each mean or slope that the contrast names."""
    summaries: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """For each of them, indices of maps and the weights (measures, maps) that summarise those.
    A mixed model has none, and leaves the fields below at their defaults too."""
    learns_noise: bool = False
    """Whether subjects may differ in their noise. A lone mean holds its level either way."""
    groups: np.ndarray = field(default_factory=lambda: np.zeros(1, int))
    """For each subject, the number of the group whose τ² it shares under mixed effects."""
    grouped_by: tuple[str, ...] = ()
    bystanders: np.ndarray | bool = False
    """(subjects,): who adds nothing to the estimate, and is there only for a pooled variance."""
    is_univariate: bool = False
    """Whether several measures are tested by the univariate F, with Greenhouse-Geisser."""
    notices: tuple[Notice, ...] = ()

    @property
    def measures(self) -> int:
        """Above 1 only in an F test of several differences within subjects."""
        return len(self.summaries[0][1]) if self.summaries else 1

    @property
    def within_test(self) -> WithinTest | None:
        """The test of several differences within subjects, if it has several."""
        if self.measures == 1:
            return None
        return "univariate" if self.is_univariate else "multivariate"

    def summarise(self, maps: np.ndarray, power: int = 1) -> np.ndarray:
        """(maps, voxels) as (measures, subjects, voxels). Variances take `power` 2."""
        summarised = np.empty((self.measures, len(self.summaries), maps.shape[1]))
        for subject, (indices, weights) in enumerate(self.summaries):
            if len(indices) == 1:  # several times faster than a matrix product of one term
                np.multiply(weights**power, maps[indices[0]], out=summarised[:, subject])
            else:
                np.matmul(weights**power, maps[indices], out=summarised[:, subject])
        return summarised


def make_hypothesis(
    weights: Weights, design: GroupDesign, equal_variances: bool, within_test: WithinTest = "auto"
) -> Hypothesis:
    """Reduce a contrast to summaries of subjects, and check that the design can test it."""
    if design.random:
        return _of_mixed_model(weights, design)
    both = np.tensordot(weights.matrix, [design.weights(name) for name in weights.columns], 1)
    between, within = _separate(both, weights)
    check_contrast(design, weights.text, weights.columns, both, is_permuted=equal_variances)
    within = _orthonormal_in_cells(within, design)
    subjects, summaries = _summaries(within, design)
    notices = _lacking(subjects, weights, design)
    compared = _members(weights, design)[:, subjects]
    factors = _factorise(design.between[subjects])
    _require_estimable(between, factors, weights, design)
    bystanders = _bystanders(between, factors, compared)
    if bystanders.any() and not equal_variances:
        used = np.flatnonzero(~bystanders)
        subjects, summaries = subjects[used], tuple(summaries[index] for index in used)
        compared, bystanders = compared[:, used], bystanders[used]
        factors = _factorise(design.between[subjects])
    elif bystanders.any():
        text = (
            f"The effect of {weights.text!r} rests on {np.sum(~bystanders)} subjects. With equal "
            f"variances, the other {bystanders.sum()} help to estimate its variance."
        )
        notices.append(Notice("variance_from_others", text))
    is_univariate = _is_univariate(weights, design, factors, len(within), within_test, notices)
    tested = between @ factors.to_betas
    rows = np.linalg.qr(tested.T)[0].T
    rows *= np.sign(rows[0] @ tested[0])
    notices += _carried(weights, (rows @ factors.basis.T) ** 2, subjects, design)
    as_written = (rows @ factors.to_betas.T @ both @ np.linalg.pinv(within)).reshape(len(both), -1)
    test = Hypothesis(
        weights,
        subjects,
        factors.basis,
        rows,
        as_written,
        compared,
        summaries,
        learns_noise=not equal_variances and factors.rank > 1,
        groups=np.zeros(len(subjects), int),
        bystanders=bystanders,
        is_univariate=is_univariate,
        notices=tuple(notices),
    )
    return test if equal_variances else _with_variance_groups(test, design)


def _of_mixed_model(weights: Weights, design: GroupDesign) -> Hypothesis:
    """With random terms no subject is summarised, and the basis has a row for each map."""
    written = weights.matrix @ [design.fixed_weights(name) for name in weights.columns]
    _require_effect(np.linalg.norm(written, axis=1), weights)
    factors, subjects = fixed_factors(design), np.arange(len(design.subjects))
    _require_estimable(written, factors, weights, design)
    if factors.dof < 2:
        raise DesignError(
            f"{len(design.fixed)} maps are too few for the {factors.rank} fixed effects and the "
            f"variances of {design.formula.text!r}. Use fewer columns."
        )
    tested = written @ factors.to_betas
    rows = _row_space(tested / np.linalg.norm(tested, axis=1, keepdims=True))
    rows *= np.sign(rows[0] @ tested[0]) or 1
    compared = _members(weights, design)
    return Hypothesis(weights, subjects, factors.basis, rows, tested @ rows.T, compared)


def fixed_factors(design: GroupDesign) -> Factorisation:
    """A mixed model's fixed effects, in the one basis that its fit and its tests share."""
    return _factorise(design.fixed)


def _require_effect(sizes: np.ndarray, weights: Weights) -> None:
    if (sizes <= 1e-12 * np.abs(weights.matrix).max(axis=1)).any():
        raise ContrastError(f"The terms of the contrast {weights.text!r} cancel each other out.")


def _require_estimable(
    rows: np.ndarray, factors: Factorisation, weights: Weights, design: GroupDesign
) -> None:
    if not factors.estimable(rows):
        raise NotEstimableError(
            f"The contrast {weights.text!r} cannot be estimated under {design.formula.text!r}: "
            "some combination of levels has no subjects, or one column repeats what others say. "
            "Take such a column or interaction out of the formula."
        )


def _carried(
    weights: Weights, squares: np.ndarray, subjects: np.ndarray, design: GroupDesign
) -> list[Notice]:
    """Warn if one subject outweighs all others, given their squared weights (q, subjects)."""
    shares = squares.sum(axis=0)
    if shares.max() <= 0.5 + 1e-9 or len(subjects) < _ENOUGH_TO_SHARE:
        return []
    text = (
        f"{weights.text!r} rests on {design.subjects[subjects[shares.argmax()]]}, who has "
        f"{shares.max():.0%} of the weight in its estimate. Check that subject's values in the "
        "table, and whether the result holds without them, or with a covariate's ranks."
    )
    return [Notice("one_subject_carries", text, "warning")]


def _bystanders(between: np.ndarray, factors: Factorisation, compared: np.ndarray) -> np.ndarray:
    """Marks the subjects of groups that the contrast does not name, if none moves its estimate."""
    influence = np.abs(between @ factors.to_betas @ factors.basis.T).max(axis=0)
    unnamed = ~compared.any(axis=0)
    return unnamed & (influence[unnamed] < 1e-9 * influence.max()).all()


def _is_univariate(
    weights: Weights,
    design: GroupDesign,
    factors: Factorisation,
    measures: int,
    asked: WithinTest,
    notices: list[Notice],
) -> bool:
    """Choose the test of several differences within subjects. Too few subjects are an error."""
    subjects = len(factors.basis)
    needed = factors.rank + (measures if asked == "multivariate" else 1)
    if subjects < needed:
        remedy = "Use fewer columns, and none that only names the subjects."
        if factors.dof > 0:
            remedy = "Set within_test to 'univariate', which needs fewer."
        raise DesignError(
            f"{counted(subjects, 'subject')} {'is' if subjects == 1 else 'are'} too few to test "
            f"{weights.text!r} under {design.formula.text!r}, which needs {needed}. {remedy} "
            f"{' '.join(notices)}".strip()
        )
    # With barely more subjects than the many bins of a time course, it has next to no power.
    enough = factors.rank + (measures if design.row_factor is None else 2 * measures)
    if asked == "auto" and measures > 1 and subjects < enough:
        text = (
            f"A multivariate test of {weights.text!r} would need {enough} subjects, so it is the "
            "univariate F with the Greenhouse-Geisser correction."
        )
        notices.append(Notice("univariate_f", text))
        return True
    return asked == "univariate" and measures > 1


def _orthonormal_in_cells(within: np.ndarray, design: GroupDesign) -> np.ndarray:
    """The same hypothesis in rows that weight the cells orthonormally, as an ANOVA's F needs."""
    if len(within) == 1:
        return within
    on_cells = within @ np.linalg.pinv(np.unique(design.within, axis=0), rtol=RANK_TOLERANCE)
    directions, sizes, _ = np.linalg.svd(on_cells, full_matrices=False)
    if len(sizes) < len(within) or sizes[-1] < RANK_TOLERANCE * sizes[0]:
        return within  # some cell has no maps, which `_lacking` reports
    return directions.T @ within / sizes[:, None]


def _row_space(matrix: np.ndarray) -> np.ndarray:
    return truncated_svd(matrix, 1e-10).vt


def _separate(both: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Rows (n, between columns, within columns) as a product of rows on each side."""
    sizes = np.linalg.norm(both, axis=(1, 2))
    _require_effect(sizes, weights)
    unit = both / sizes[:, None, None]
    between = _row_space(unit.mT.reshape(-1, unit.shape[1]))
    within = _row_space(unit.reshape(-1, unit.shape[2]))
    if len(between) * len(within) != len(_row_space(unit.reshape(len(unit), -1))):
        raise ContrastError(
            f"The contrast {weights.text!r} asks different things of the repeated maps of "
            "different subjects. Write one comparison within subjects, for one group or between "
            "groups, as in (patient:post - patient:pre) - (control:post - control:pre)."
        )
    if len(within) == 1:
        # A summary is then a map, or a mean or difference of maps, with the contrast's sign.
        within = unit[0, np.linalg.norm(unit[0], axis=1).argmax()][None]
        within = within / np.abs(within).max()
        between = between * np.sign(between[0] @ unit[0] @ within[0] or 1)
    return between, within


def _factorise(matrix: np.ndarray) -> Factorisation:
    return factorise(matrix, np.ones(len(matrix), bool), np.arange(matrix.shape[1]) > 0, 0)


def _summaries(
    within: np.ndarray, design: GroupDesign
) -> tuple[np.ndarray, tuple[tuple[np.ndarray, np.ndarray], ...]]:
    """The least-squares estimate of the rows `within` in each subject who has one."""
    scale = np.abs(design.within).max(axis=0)
    scale[scale == 0] = 1
    wanted, by_subject = within / scale, {}
    for subject in range(len(design.subjects)):
        maps = np.flatnonzero(design.subject == subject)
        matrix = design.within[maps] / scale
        weights = wanted @ np.linalg.pinv(matrix, rtol=RANK_TOLERANCE)
        if np.abs(weights @ matrix - wanted).max() < ESTIMABLE_TOLERANCE * np.abs(wanted).max():
            needed = np.abs(weights).max(axis=0) > 1e-9 * np.abs(weights).max()
            by_subject[subject] = maps[needed], weights[:, needed]
    return np.array(list(by_subject), int), tuple(by_subject.values())


def _lacking(subjects: np.ndarray, weights: Weights, design: GroupDesign) -> list[Notice]:
    """A notice of the subjects that a contrast cannot use. It raises if fewer than two remain."""
    lacking = np.delete(np.array(design.subjects, dtype=object), subjects)
    if len(subjects) < 2:
        varying = [name for name, variable in design.variables.items() if variable.within]
        raise NotEstimableError(
            f"{listing(varying)} differs between the maps of some subjects, so the contrast "
            f"{weights.text!r} is estimated within each, and fewer than two have the maps for "
            "that. Give every subject a map at each level, and a single value of whatever "
            f"describes the subject, such as age or group. {mixed_remedy(design)}".strip()
        )
    notice = (
        f"{weights.text!r} uses {len(subjects)} of {len(design.subjects)} subjects: "
        f"{listing(lacking, 30)} lack a map that it needs. {mixed_remedy(design)}"
    ).strip()
    return [Notice("subjects_lack_maps", notice)] if len(lacking) else []


def _members(weights: Weights, design: GroupDesign) -> np.ndarray:
    """(names, subjects): who has the levels of each mean or slope that the contrast names."""
    members = np.ones((len(weights.columns), len(design.subjects)), bool)
    for row, name in zip(members, weights.columns, strict=True):
        for column, level in design.names[name].items():
            if level is not None and not design.variables[column].within:
                row &= design.variables[column].values[design.first_map] == level
    return members


def _with_variance_groups(test: Hypothesis, design: GroupDesign) -> Hypothesis:
    """Give the test its groups of subjects who share a τ².

    They cross the factors that the contrast names, and then others while the groups stay large.
    """
    weights, subjects, notices = test.weights, test.subjects, [*test.notices]
    named = {variable.name for variable in design.named_in(weights.columns)}
    freedom, groups, used = 1 - (test.basis**2).sum(axis=1), test.groups, []
    for variable in sorted(design.variables.values(), key=lambda v: v.name not in named):
        codes = pd.factorize(variable.values[design.first_map[subjects]])[0]
        if not variable.makes_groups or codes.max() == 0:
            continue
        crossed = pd.factorize(groups * len(subjects) + codes)[0]
        is_large = variable.name in named or np.bincount(crossed).min() >= SMALLEST_OTHER_GROUP
        if is_large and np.bincount(crossed, freedom).min() > 0.5:
            groups = crossed
            used.append(variable.name)
        elif variable.name in named:
            text = (
                f"A level of {variable.name!r} has too few subjects for a variance of its own, so "
                f"{weights.text!r} assumes that its levels have equal variances."
            )
            notices.append(Notice("variances_pooled", text, "warning"))
    return replace(test, groups=groups, grouped_by=tuple(used), notices=tuple(notices))
