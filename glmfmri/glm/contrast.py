"""The result of a test, at any level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from glmfmri import display, hooks
from glmfmri.errors import NotEstimableError, OptionError, suggestion
from glmfmri.glm.distributions import f_to_p_and_z, t_to_p_and_z, with_allowance
from glmfmri.public.arguments import checked
from glmfmri.saving import Folder, Origin, save_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from glmfmri.glm.response import SubjectResponse


class ImageSpace(Protocol):
    """Whatever turns one value per column into an image."""

    def to_image(self, values: np.ndarray, intent: Any = None, parameters: Any = ()) -> Any: ...


@dataclass(frozen=True)
class RidgeContrast:
    """The posterior of a contrast under the ridge prior. It is an estimate and not a test."""

    effect: np.ndarray
    variance: np.ndarray
    probability: np.ndarray
    """P(effect > 0)."""


@dataclass(frozen=True, repr=False, eq=False)
class Contrast:
    """A t or F test. Each array has a value per column of the space, NaN where untested.

    For an F test, `effect` and `variance` have a row for each row of the contrast.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(columns=50, artefacts=False)
    >>> contrast = gf.fit_glm(gf.Run(run.data, run.events, tr=run.tr)).contrast("face - house")
    >>> contrast.kind, contrast.z.shape
    ('t', (50,))
    """

    expression: str
    """What was tested, as in "face - house"."""
    kind: Literal["t", "F"]
    """"t" for one weighted sum of estimates, and "F" for several that are tested together."""
    effect: np.ndarray
    """The weighted sum of the estimates, in `unit`."""
    variance: np.ndarray
    """The variance of `effect`, which is its standard error squared."""
    stat: np.ndarray
    """The t or F statistic."""
    dof: np.ndarray
    """The degrees of freedom of t, or of F's denominator."""
    space: ImageSpace
    """Where the columns lie. It turns arrays into images."""
    unit: str
    """The unit of `effect`; by default, percent of the voxel's mean."""
    numerator_dof: int = 1
    """The number of independent rows of an F test, and 1 for a t test."""
    runs: tuple[int, ...] = ()
    """Indices of the runs that were used."""
    notices: tuple[str, ...] = ()
    """What was decided or left out for this contrast."""
    ridge: RidgeContrast | None = None
    """The contrast of the ridge estimates, if the fit had a `ridge` penalty."""
    estimable: bool = True
    """False if only ridge can estimate the contrast; the other arrays are then all NaN."""
    epsilon: np.ndarray | None = None
    """Greenhouse and Geisser's ε, if F has that correction. The numerator then has ε times
    `numerator_dof` degrees of freedom; `dof` is corrected already."""
    allowance: np.ndarray | None = field(default=None, kw_only=True)
    """(2, columns): what p and z allow for the error of a mixed model's variances, or of those of
    scores. The first row multiplies `variance`. The second is the most degrees of freedom that a p
    below 5% has."""
    learnt_noise: bool = field(default=False, kw_only=True)
    """Whether a group's standard errors draw on what all tested voxels show of its noise."""
    is_one_sided: bool = field(default=False, kw_only=True)
    """Whether only an effect above 0 can be real, as for a group's mean accuracy less chance.
    `threshold` then looks for no other by default."""
    imbalances: Mapping[str, Sequence[float]] = field(default_factory=dict, kw_only=True)
    """How else the conditions differ, such as in response time: a size and its standard error."""
    response: "SubjectResponse | None" = field(default=None, kw_only=True)
    """The subject's curve, if the fit was to learn one."""
    smooth: float | None = field(default=None, kw_only=True)
    """The width in mm by which its fit smoothed the runs: 0 if it did not, and None if unknown."""

    @cached_property
    def _p_and_z(self) -> tuple[np.ndarray, np.ndarray]:
        stat, dof = self.stat, self.dof
        if self.allowance is not None:
            f = stat**2 if self.kind == "t" else stat
            f, dof = with_allowance(f, self.numerator_dof, dof, self.allowance)
            stat = np.copysign(np.sqrt(f), stat) if self.kind == "t" else f
        if self.kind == "t":
            return t_to_p_and_z(stat, dof)
        share = 1 if self.epsilon is None else self.epsilon
        return f_to_p_and_z(stat, self.numerator_dof * share, dof)

    @property
    def p(self) -> np.ndarray:
        """Upper-tail probability: one-sided for t."""
        return self._p_and_z[0]

    @property
    def z(self) -> np.ndarray:
        """The normal deviate with the same p."""
        return self._p_and_z[1]

    @cached_property
    def common_dof(self) -> float | None:
        """The degrees of freedom, if they are the same in every tested voxel."""
        dof = self.dof[np.isfinite(self.dof)]
        return float(np.round(dof[0], 9)) if len(dof) and np.ptp(dof) < 1e-9 * dof[0] else None

    def maps(self) -> dict[str, np.ndarray]:
        """Every array that `image` can give, by name."""
        maps = {}
        if self.estimable:
            maps = {"effect": self.effect, "variance": self.variance, self.kind: self.stat}
            maps |= {"z": self.z, "p": self.p, "dof": self.dof}
        if self.allowance is not None:
            maps["allowance"] = self.allowance
        if self.ridge is not None:
            maps |= {f"ridge_{name}": values for name, values in vars(self.ridge).items()}
        return maps

    @checked
    def image(self, name: str = "z") -> Any:
        """A float32 nibabel image, NaN outside the mask and where untested.

        `name` is effect, variance, t or F (or stat), z, p, dof, allowance if there is one, or
        after a ridge fit ridge_effect, ridge_variance or ridge_probability.
        """
        name, maps = self.kind if name == "stat" else name, self.maps()
        if name not in maps and not self.estimable:
            raise NotEstimableError(
                f"Only ridge can estimate {self.expression!r}. {suggestion(name, maps)}"
            )
        if name not in maps:
            raise OptionError(f"This contrast has no {name!r} map. {suggestion(name, maps)}")
        image = self.space.to_image(maps[name], *self._intent(name))
        image.extra["SmoothingMm"] = self.smooth  # so that `region_table` can warn of it
        return image

    def save(self, folder: Folder, *, report: bool = True) -> Path:
        """Write the maps, with the default threshold and a `report`, and return the `folder`.

        For another threshold, save the result of `threshold`. An earlier contrast in the folder is
        set aside, for `glmfmri restore`; a fit's `save` writes several together.
        """
        return save_result(self, folder, report, Origin("threshold", None))

    def _intent(self, name: str) -> tuple[str | None, tuple[float, ...]]:
        """The NIfTI intent, from which viewers work out p. It can hold only one dof."""
        if name == "t" and self.common_dof is not None:
            return "t test", (self.common_dof,)
        if name == "F" and self.common_dof is not None:
            return "f test", (self.numerator_dof, self.common_dof)
        return {"z": "z score", "p": "p value", "effect": "estimate"}.get(name), ()

    @property
    def peak(self) -> int | None:
        """The column with the highest z, or None if nothing was tested."""
        return int(np.nanargmax(self.z)) if np.isfinite(self.stat).any() else None

    def strongest(self, sided: str = "two") -> int | None:
        """The column whose z is most extreme on that side: two, positive or negative."""
        if self.peak is None or self.kind == "F" or sided == "positive":
            return self.peak
        return int(np.nanargmax(-self.z if sided == "negative" else np.abs(self.z)))

    @checked
    def plot(self, **options: Any) -> "Figure":
        """Draw the unthresholded map. The options are those of `glmfmri.report.plot_map`."""
        return hooks.plot("plot_map", self, **options)

    def _repr_html_(self) -> str:
        summary = [f"{self.expression}: {self._outcome}.", f"Effects are in {self.unit}."]
        return display.summary_html(f"{self.kind} contrast, not thresholded", summary, self.notices)

    def __repr__(self) -> str:
        return f"<Contrast {self.expression!r} ({self.kind}): {self._outcome}>"

    @property
    def _outcome(self) -> str:
        """How many columns were tested, their median degrees of freedom, and the range of z."""
        if self.peak is None:
            return "nothing tested" if self.estimable else "ridge estimates only"
        return (
            f"{np.isfinite(self.stat).sum():,} tested, {np.nanmedian(self.dof):.0f} dof, "
            f"z from {np.nanmin(self.z):.2f} to {self.z[self.peak]:.2f}"
        )
