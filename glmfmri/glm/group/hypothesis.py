"""A group contrast, reduced to one summary of each subject and a model of those summaries."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmfmri.design.cells import counted
from glmfmri.design.group.design import MEAN, GroupDesign
from glmfmri.errors import ContrastError, DesignError, NotEstimableError, listing
from glmfmri.glm.expressions import ContrastSpec, Weights, parse_contrast
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE, RANK_TOLERANCE, Factorisation, factorise
from glmfmri.models.linalg import truncated_svd

SMALLEST_OTHER_GROUP = 5


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """It is made from the design alone, so a contrast can fail before any map is read."""

    weights: Weights
    subjects: np.ndarray
    """Indices of the subjects whose maps can estimate it."""
    summaries: tuple[tuple[np.ndarray, np.ndarray], ...]
    """For each of them, indices of maps and the weights (measures, maps) that summarise those."""
    basis: np.ndarray
    """(subjects, rank), orthonormal: the between-subject design."""
    rows: np.ndarray
    """(q, rank), orthonormal: what is tested of each measure."""
    as_written: np.ndarray
    """(written rows, q · measures): the user's rows in terms of those tests."""
    groups: np.ndarray
    """For each subject, the number of its variance group."""
    grouped_by: tuple[str, ...]
    compared: np.ndarray
    """(names, subjects): who stands behind each mean or slope that the contrast names."""
    notices: tuple[str, ...]

    @property
    def measures(self) -> int:
        """Above 1 only in an F test of several differences within subjects."""
        return len(self.summaries[0][1])

    def summarise(self, maps: np.ndarray, power: int = 1) -> np.ndarray:
        """(maps, voxels) as (measures, subjects, voxels). Variances take `power` 2."""
        found = np.empty((self.measures, len(self.summaries), maps.shape[1]))
        for own, (indices, weights) in zip(found.swapaxes(0, 1), self.summaries, strict=True):
            if len(indices) == 1:  # several times faster than a matrix product of one term
                np.multiply(weights**power, maps[indices[0]], out=own)
            else:
                np.matmul(weights**power, maps[indices], out=own)
        return found


def read_group_contrast(spec: ContrastSpec, design: GroupDesign) -> Weights:
    """Parse a contrast of the design's names. A factor or interaction alone is its F test."""
    term = spec.strip().strip("`\"'") if isinstance(spec, str) else ""
    if term in design.terms and term not in design.names:
        return replace(parse_contrast(design.terms[term], list(design.names), {}), text=term)
    return parse_contrast(spec, list(design.names), {}, conditions=())


def default_contrasts(design: GroupDesign) -> dict[str, Weights]:
    """The mean and each term of the formula: by t where that is possible, else by F."""
    found = {MEAN: read_group_contrast(MEAN, design)}
    for term in design.formula.terms:
        name, rows = " by ".join(term), design.terms[":".join(term)]
        if len(rows) > 1:
            found[name] = read_group_contrast(":".join(term), design)
            continue
        weights = read_group_contrast(rows[0], design)
        if len(term) == 1 and len(levels := design.variables[name].levels) == 2:
            name = f"{levels[1]} - {levels[0]}" if weights.text.count('"') == 0 else name
        found[name if name not in found else f"{term[0]} effect"] = weights
    return found


def make_hypothesis(weights: Weights, design: GroupDesign, equal_variances: bool) -> Hypothesis:
    both = np.tensordot(weights.matrix, [design.weights(name) for name in weights.columns], 1)
    between, within = _separate(both, weights)
    subjects, summaries = _summaries(within, design)
    notices = _lacking(subjects, weights, design)
    factors = _factorise(design.between[subjects])
    if not factors.estimable(between):
        raise NotEstimableError(
            f"The contrast {weights.text!r} cannot be estimated under {design.formula.text!r}: "
            "some combination of levels has no subjects, or one column repeats what others say. "
            "Take such a column or interaction out of the formula."
        )
    if factors.dof < len(within):
        raise DesignError(
            f"{counted(len(subjects), 'subject')} are too few to test {weights.text!r} under "
            f"{design.formula.text!r}, which needs {factors.rank + len(within)}. Use fewer "
            f"columns, and none that only names the subjects. {' '.join(notices)}".strip()
        )
    tested = between @ factors.to_betas
    rows = np.linalg.qr(tested.T)[0].T
    rows *= np.sign(rows[0] @ tested[0])
    as_written = rows @ factors.to_betas.T @ both @ within.T / np.sum(within**2, axis=1)
    groups, grouped_by, of_groups = (
        (np.zeros(len(subjects), int), (), [])
        if equal_variances
        else _variance_groups(weights, design, subjects, factors.basis)
    )
    compared = np.array([_members(name, design)[subjects] for name in weights.columns])
    return Hypothesis(
        weights,
        subjects,
        summaries,
        factors.basis,
        rows,
        as_written.reshape(len(both), -1),
        groups,
        grouped_by,
        compared,
        (*notices, *of_groups),
    )


def _row_space(matrix: np.ndarray) -> np.ndarray:
    return truncated_svd(matrix, 1e-10).vt


def _separate(both: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Rows (n, between columns, within columns) as a product of rows on each side."""
    sizes = np.linalg.norm(both, axis=(1, 2))
    if (sizes <= 1e-12 * np.abs(weights.matrix).max(axis=1)).any():
        raise ContrastError(f"The terms of the contrast {weights.text!r} cancel each other out.")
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
    wanted, found = within / scale, {}
    for subject in range(len(design.subjects)):
        maps = np.flatnonzero(design.subject == subject)
        own = design.within[maps] / scale
        weights = wanted @ np.linalg.pinv(own, rtol=RANK_TOLERANCE)
        if np.abs(weights @ own - wanted).max() < ESTIMABLE_TOLERANCE * np.abs(wanted).max():
            needed = np.abs(weights).max(axis=0) > 1e-9 * np.abs(weights).max()
            found[subject] = maps[needed], weights[:, needed]
    return np.array(list(found), int), tuple(found.values())


def _lacking(subjects: np.ndarray, weights: Weights, design: GroupDesign) -> list[str]:
    lacking = np.delete(np.array(design.subjects, dtype=object), subjects)
    if len(subjects) < 2:
        varying = [name for name, variable in design.variables.items() if variable.within]
        raise NotEstimableError(
            f"{listing(varying)} differs between the maps of some subjects, so the contrast "
            f"{weights.text!r} is estimated within each, and fewer than two have the maps for "
            "that. Give every subject a map at each level, and a single value of whatever "
            "describes the subject, such as age or group."
        )
    notice = (
        f"{weights.text!r} uses {len(subjects)} of {len(design.subjects)} subjects: "
        f"{listing(lacking, 30)} lack a map that it needs."
    )
    return [notice] if len(lacking) else []


def _members(name: str, design: GroupDesign) -> np.ndarray:
    members = np.ones(len(design.subjects), bool)
    for column, level in design.names[name].items():
        if level is not None and not design.variables[column].within:
            members &= design.variables[column].values[design.first_map] == level
    return members


def _variance_groups(
    weights: Weights, design: GroupDesign, subjects: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Cross the factors that the contrast names, then others while the groups stay large.

    A covariate with two values is a factor in all but name.
    """
    named = {column for name in weights.columns for column in design.names[name]}
    freedom = 1 - (basis**2).sum(axis=1)
    groups, used, notices = np.zeros(len(subjects), int), [], []
    for variable in sorted(design.variables.values(), key=lambda v: v.name not in named):
        codes = pd.factorize(variable.values[design.first_map[subjects]])[0]
        if variable.within or not (variable.levels or codes.max() == 1):
            continue
        crossed = pd.factorize(groups * len(subjects) + codes)[0]
        is_large = variable.name in named or np.bincount(crossed).min() >= SMALLEST_OTHER_GROUP
        if is_large and np.bincount(crossed, freedom).min() > 0.5:
            groups = crossed
            used.append(variable.name)
        elif variable.name in named:
            notices.append(
                f"A level of {variable.name!r} has too few subjects for a variance of its own, so "
                f"{weights.text!r} assumes that its levels have equal variances."
            )
    return groups, tuple(used), notices
