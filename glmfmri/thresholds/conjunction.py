"""Where several effects are all present: the minimum statistic against the conjunction null."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from scipy import special

from glmfmri.errors import InputError, NotEstimableError, warn_of
from glmfmri.glm import Contrast
from glmfmri.io.images import ImageLike
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.thresholds.inputs import StatisticOptions, StatMap, ZMap, as_contrast


@dataclass(frozen=True, repr=False, eq=False)
class Conjunction(Contrast):
    """In each column, the weakest of several contrasts."""

    parts: tuple[Contrast, ...] = ()


def conjunction(
    contrasts: Iterable[Contrast | ImageLike],
    *,
    statistic: Literal["z", "t", "F"] | None = None,
    dof: float | Sequence[float] = (),
) -> Contrast:
    """Test whether every one of several effects is present, as Nichols et al. (2005) do.

    Each voxel takes the values of its weakest contrast, so its p is the largest of theirs and holds
    even if all but one of the effects are real. The contrasts need not be independent.

    t contrasts must agree in sign: the result is their minimum where all are positive, their
    maximum where all are negative, and 0 elsewhere. If any is an F test, so is the result, and
    signs play no part. A voxel is tested only where all of the contrasts are.

    `statistic` and `dof` describe other programs' images, as in `threshold`.

    `contrasts` are two or more contrasts or z images on one grid.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(3, 1, (2, 12, 100))
    >>> first, second = (gf.fit_group(sample).contrast("mean") for sample in maps)
    >>> np.allclose(gf.conjunction([first, second]).z, np.minimum(first.z, second.z))
    True
    """
    is_list = isinstance(contrasts, Iterable) and not isinstance(contrasts, str)
    stated = StatisticOptions(statistic=statistic, dof=cast(Any, dof))
    parts = tuple(as_contrast(part, stated) for part in (contrasts if is_list else ()))
    if len(parts) < 2:
        raise InputError("A conjunction needs a list of at least two contrasts.")
    result = weakest_of(parts)
    warn_of(result.notices)
    return result


def weakest_of(parts: tuple[Contrast, ...]) -> Contrast:
    """The conjunction of the `parts`. Its notices are kept on it, and are not raised."""
    for part in parts:
        if not part.estimable:
            raise NotEstimableError(
                f"Only ridge can estimate {part.expression!r}, so it has no test. Leave it out."
            )
    space = _shared_space(parts)
    kept = [space.mask[cast(Space, part.space).mask] for part in parts]

    def gather(name: str) -> list[np.ndarray]:
        return [getattr(part, name)[..., one] for part, one in zip(parts, kept, strict=True)]

    is_signed = all(part.kind == "t" for part in parts)
    z = np.array(gather("z"))
    if not is_signed:
        is_t = [part.kind == "t" for part in parts]
        z[is_t] = -special.ndtri_exp(special.log_ndtr(-np.abs(z[is_t])) + np.log(2))
    weakest, agree = weakest_rows(z, is_signed)

    def of_weakest(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        return np.asarray(values)[weakest, np.arange(len(weakest))]

    expression = " & ".join(f"({part.expression})" for part in parts)
    unit = " or ".join(dict.fromkeys(part.unit for part in parts))
    fields: dict[str, Any] = {"space": space, "unit": unit}
    if len({part.kind for part in parts}) > 1:
        text = f"{expression!r} includes an F test, so its t contrasts count with either sign."
        fields["notices"] = (Notice("conjunction_unsigned", text),)
    fields["runs"] = tuple(sorted({run for part in parts for run in part.runs}))
    fields["is_one_sided"] = all(part.is_one_sided for part in parts)
    kind: Any = "t" if is_signed else "F"
    dof, least_z = of_weakest(gather("dof")), np.where(agree, of_weakest(z), 0)
    if any(isinstance(part, StatMap) for part in parts):
        unknown = np.full(len(dof), np.nan)
        return ZMap(expression, kind, unknown, unknown, least_z, dof, **fields)
    if is_signed:
        effect, stat = (np.where(agree, of_weakest(gather(name)), 0) for name in ("effect", "stat"))
        variance = of_weakest(gather("variance"))
        for row, (part, one) in enumerate(zip(parts, kept, strict=True)):
            if part.allowance is not None:  # a factor of 1 and the same dof change nothing
                allowance = fields.setdefault("allowance", np.array([np.ones(len(dof)), dof]))
                np.copyto(allowance, part.allowance[:, one], where=weakest == row)
    else:
        fields["numerator_dof"] = rows = max(part.numerator_dof for part in parts)
        effect, variance = (np.vstack(gather(name)) for name in ("effect", "variance"))
        # The F with these degrees of freedom that has the weakest contrast's p.
        p = np.clip(special.ndtr(-least_z), 1e-300, 1 - 1e-16)
        # Older versions of scipy's `fdtri` round a tiny p to 0, and this inverse does not.
        unexplained = np.maximum(special.betaincinv(dof / 2, rows / 2, p), 1e-300)
        stat = dof / rows * (1 - unexplained) / unexplained
    return Conjunction(expression, kind, effect, variance, stat, dof, **fields, parts=parts)


def weakest_rows(z: np.ndarray, is_signed: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each column of `z` (contrasts, columns), its weakest row, and whether the signs agree."""
    weakest = np.argmin(np.abs(z) if is_signed else z, axis=0)  # which is a NaN if there is one
    agree = (z > 0).all(axis=0) | (z < 0).all(axis=0) | np.isnan(z).any(axis=0) | (not is_signed)
    return weakest, agree


def _shared_space(parts: Sequence[Contrast]) -> Space:
    """The places that all the contrasts have. They must lie on one grid or surface."""
    first, *others = spaces = [cast(Space, part.space) for part in parts]
    for part, space in zip(parts[1:], others, strict=True):
        if first.layout is None or space.layout is None:
            is_same = first.layout is space.layout and first.mask.shape == space.mask.shape
        else:
            is_same = first.layout.matches(space.layout)
        if not is_same:
            raise InputError(
                f"{parts[0].expression!r} and {part.expression!r} are not on one grid or surface. "
                "Take a conjunction of contrasts that are, such as those of one fit."
            )
    mask = np.all([space.mask for space in spaces], axis=0)
    if not mask.any():
        raise InputError("The contrasts' masks do not overlap. Fit them in one mask.")
    return first if np.array_equal(mask, first.mask) else Space(mask, first.layout)
