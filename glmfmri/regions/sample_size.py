"""How many subjects a study needs, from an effect size or from a pilot's values in a region."""

import math
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.group.function import warn_of_choices
from glmfmri.group.options import GroupOptions
from glmfmri.group.places.step import PlacesPlan
from glmfmri.inference.power import PlannedTest, PowerOf, pilot_effect
from glmfmri.notices import Notice
from glmfmri.regions.step import STEP, combined

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 200
_SAME_DATA = Notice(
    "pilot_region",
    "The region must have been chosen without the pilot's data. One that was drawn round the "
    "pilot's own peak or cluster inflates the effect, and the study will be too small.",
    "warning",
)


@dataclass(frozen=True, eq=False, repr=False)
class SampleSize:
    """The subjects that a study needs. `int()` gives their number.

    >>> import glmfmri as gf
    >>> gf.sample_size(0.8, test="groups")
    <SampleSize: 52 subjects, 26 in each group, for 80% power at d = 0.80>
    """

    subjects: int
    """All of them, in both groups together if there are two."""
    per_group: int
    """Half of `subjects` for two groups, and otherwise all."""
    test: str
    """mean, groups or correlation."""
    power: float
    """The power that was asked for."""
    effect: float
    """Cohen's d, or for a correlation Pearson's r."""
    curve: pd.DataFrame
    """The `power` by the number of `subjects`; from a pilot, also `power_low` and `power_high`."""
    effect_interval: tuple[float, float] | None = None
    """From a pilot, the 95% interval of `effect`."""
    subjects_interval: tuple[float, float] | None = None
    """The subjects needed at the ends of that interval. It ends at infinity if that includes 0."""

    def plot(self) -> "Figure":
        """Draw the power against the number of subjects, with a band for a pilot's uncertainty."""
        return hooks.plot("plot_power", self)

    def __int__(self) -> int:
        return self.subjects

    def __repr__(self) -> str:
        text = f"{self.subjects:,} subjects"
        if self.test == "groups":
            text += f", {self.per_group:,} in each group,"
        symbol = "r" if self.test == "correlation" else "d"
        text += f" for {100 * self.power:g}% power at {symbol} = {self.effect:.2f}"
        if self.subjects_interval:
            text += "; the pilot allows {:,} to {:,}".format(*self.subjects_interval)
        return f"<SampleSize: {text}>"


def sample_size(
    effect: Any,
    table: Any = None,
    column: str | None = None,
    *,
    test: Literal["mean", "groups", "correlation"] | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    sided: Literal["two", "positive", "negative"] = "two",
) -> SampleSize:
    """How many subjects give a `test` this `power` at the level `alpha`, `sided` as it will be.

    `test` is mean (the default, also for a paired difference), groups for two equal groups, or
    correlation. `effect` is Cohen's d, or for a correlation Pearson's r. Or it is a pilot: the
    subjects' values in a region, a pair of such lists for groups or a correlation, or one region's
    and contrast's rows of `region_table`. With those rows, a `column` of the subjects' `table`
    gives the two groups, of which the second is compared with the first, or the covariate.

    The region must have been chosen without the pilot's data, and a warning says so.

    >>> import glmfmri as gf
    >>> int(gf.sample_size(0.5, power=0.8))
    34
    """
    if test not in (None, "mean", "groups", "correlation"):
        raise OptionError(f"There is no test {test!r}. Give mean, groups or correlation.")
    sided = GroupOptions(alpha=alpha, sided=sided).sided
    if not alpha < power < 1:
        raise OptionError(f"power = {power:g}: give a share between alpha and 1, such as 0.8.")
    if isinstance(effect, pd.DataFrame):
        effect, test = _of_region(effect, table, column, test)
    elif table is not None or column is not None:
        raise OptionError("table and column describe the subjects of a region_table. Give that.")
    test, ends = test or "mean", list[float]()
    if isinstance(effect, bool) or not isinstance(effect, Real):
        effect, *ends = map(float, pilot_effect(test, _samples(effect, test)))
        warn_of([_SAME_DATA])
    sign = {"two": np.sign(effect), "positive": 1, "negative": -1}[sided]
    planned = PowerOf(test, alpha, 2 if sided == "two" else 1)
    is_possible = 0 < sign * effect < (1 if test == "correlation" else math.inf)
    if not is_possible or (needed := planned.needs(sign * effect, power)) == math.inf:
        raise InputError(
            f"No number of subjects suits an effect of {effect:g} with sided = {sided!r}. Give one "
            "that is clearly not 0 and has the sign that is tested. An r lies between −1 and 1."
        )
    counts = range(planned.sizes.start, 2 * int(needed) + 1, planned.sizes.step)
    shown = np.union1d(counts[:: 1 + len(counts) // _POINTS], [int(needed)])
    curve = pd.DataFrame({"subjects": shown, "power": planned.at(sign * effect, shown)})
    of_pilot = []
    if ends:
        least, most = sorted(max(sign * end, 0) for end in ends)
        curve["power_low"], curve["power_high"] = planned.at(least, shown), planned.at(most, shown)
        of_pilot = [(ends[0], ends[1]), (planned.needs(most, power), planned.needs(least, power))]
    per_group = int(needed) // planned.sizes.step
    return SampleSize(int(needed), per_group, test, power, float(effect), curve, *of_pilot)


def _of_region(
    values: pd.DataFrame, table: Any, column: str | None, test: PlannedTest | None
) -> tuple[Any, PlannedTest]:
    """The pilot's values, joined to the `column` as a group model joins them, and their test."""
    if table is not None and column is None:
        raise OptionError("Name the table's column that has the two groups or the covariate.")
    formula = f"`{column}`" if column else "1"
    if column and test in ("groups", "correlation"):
        formula = f"{'factor' if test == 'groups' else 'slope'}({formula})"
    plan = STEP.with_models(PlacesPlan(combined(values), GroupOptions(formula=formula), table))
    fit = plan.models[0].fit
    if len(plan.models) > 1 or fit.effects.shape != (len(fit.design.subjects), 1):
        raise InputError(
            "A sample size is for one test, with one value for each subject. Choose the rows of "
            "one region, contrast and session, as in values[values['region'] == 'ffa']."
        )
    warn_of_choices(plan.models[0].notices)
    pilot = fit.effects[:, 0]
    if column is None:
        return pilot, test or "mean"
    (variable,) = fit.design.variables.values()
    if not variable.levels:
        return [pilot, variable.values], test or "correlation"
    groups = [pilot[variable.values == level] for level in range(len(variable.levels))]
    return groups[::-1], test or "groups"


def _samples(pilot: Any, test: PlannedTest) -> list[np.ndarray]:
    """The pilot as one or two arrays without NaN, each with enough values that differ."""
    with suppress(TypeError, ValueError, IndexError):  # what holds no numbers is refused below
        given: Any = [pilot] if test == "mean" else pilot
        if test == "correlation":
            given = pd.DataFrame(np.asarray(pilot, float)).dropna(axis=1).to_numpy()
        if [np.ndim(sample) for sample in given] == ([1] if test == "mean" else [1, 1]):
            samples = [np.asarray(sample, float) for sample in given]
            samples = [sample[np.isfinite(sample)] for sample in samples]
            if all(len(sample) >= 4 and np.ptp(sample) for sample in samples):
                return samples
    raise InputError(
        f"For test = {test!r}, give an effect size or subjects' values, at least 4 that differ. A "
        "mean needs one list, and test = 'groups' or 'correlation' two, the latter equally long."
    )
