"""The effect that a group contrast tests: in words, and as the subjects' values that show it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from glmfmri.design.group.design import MEAN, GroupDesign
from glmfmri.design.group.variables import Variable
from glmfmri.glm.expressions import Weights
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.group.options import GroupOptions
from glmfmri.report.words import defined, joined
from glmfmri.results.provenance import Record


class Effect(Record):
    """What one contrast of a group model tests, and how its figure is laid out."""

    words: str
    """Such as "the slope on age" or "the interaction of face and load"."""
    expression: str = MEAN
    across: str = ""
    """The variable along its figure. A test of the mean has none."""
    is_slope: bool = False
    """Whether that variable is a covariate, and not a factor."""
    adjusted_for: tuple[str, ...] = ()
    """The model's other variables."""

    @property
    def definition(self) -> str:
        """What a methods text says that the contrast was. The mean needs no definition."""
        if self.expression == MEAN:
            return ""
        return self.expression if " " in self.expression else self.words

    @property
    def per(self) -> str:
        """Words to follow the unit of the values, where the effect is a slope."""
        return f", per unit of {self.across}" if self.is_slope else ""

    def of(
        self, measure: str, expression: str | None, options: GroupOptions | None
    ) -> tuple[str, str]:
        """The test in words, and the expression whose sign it has.

        `measure` names the subjects' values, and `expression` is their first-level contrast.
        """
        who = f", where {options.subjects}" if options and options.subjects else ""
        values = defined(measure, expression)
        if self.expression == MEAN:
            mean = f"the mean of {values}" if values else "the mean"
            return self.words.replace("the mean", mean) + who, expression or measure or "the mean"
        words = f"{self.words} in {values}" if values else self.words
        return words + who, self.definition


def describe_effect(design: GroupDesign, weights: Weights) -> Effect:
    named = _named(design, weights)
    names, text = [variable.name for variable in named], weights.text
    rows = design.terms.get(":".join(names), [])
    is_term = text in design.terms or weights.named_rows == rows
    words = text
    if text == MEAN:
        within = [name for name, variable in design.variables.items() if variable.within]
        words = f"the mean over {joined(within)}" if within else "the mean"
    elif is_term and len(names) > 1:
        words = f"the interaction of {joined(names)}"
    elif is_term and not named[0].levels:
        words = f"the slope on {names[0]}"
    elif is_term and weights.kind == "F":
        words = f"the main effect of {names[0]}"
    return Effect(
        words=words,
        expression=text,
        across=names[-1] if names else "",
        is_slope=bool(named) and not named[-1].levels,
        adjusted_for=tuple(name for name in design.variables if name not in names),
    )


def _named(design: GroupDesign, weights: Weights) -> list[Variable]:
    """The variables that a contrast names. The last best suits a figure's x axis."""
    # The columns of a ready-made matrix belong to no term, so nothing says how to draw them.
    named = design.named_in(weights.columns) if design.formula.terms else []
    return sorted(named, key=lambda v: (not v.levels, v.within, len(v.levels)))


def effect_values(fit: GroupMaps, weights: Weights, places: Mapping[str, int]) -> pd.DataFrame:
    """The values behind a contrast at some `places`, which are columns of the fit by their names.

    There is a row for each place, subject, `x` and `series`, or none for a test of the mean. The
    model's `fitted` value is X₀β, where X₀ is the design X with every variable that the contrast
    does not name at its average. The `effect` is y − (X − X₀)β, which takes those variables out.
    β is that of a mixed model's fixed effects, or else of least squares.
    """
    design = fit.design
    if not (named := _named(design, weights)) or not places:
        return pd.DataFrame()
    *others, across = named
    whole, averaged = design.with_average({variable.name for variable in named})
    rows = pd.DataFrame({"participant_id": design.labels})
    rows["x"] = across.as_given if across.levels else across.values + (across.centre or 0)
    rows["series"] = [", ".join(labels) for labels in zip(*map(_series, others), strict=True)] or ""
    tables = []
    for name, column in places.items():
        values = fit.effects[:, column].astype(float)
        known = np.isfinite(values)
        if design.random:
            betas = fit.coefficients[:, column]
        else:
            betas = np.linalg.lstsq(whole[known], values[known], rcond=1e-10)[0]
        adjusted, fitted = values - (whole - averaged) @ betas, averaged @ betas
        table = rows.assign(region=name, effect=adjusted, fitted=fitted)
        tables.append(table.iloc[np.argsort(across.values, kind="stable")].dropna())
    by_point = pd.concat(tables).groupby(["region", *rows], sort=False, as_index=False)
    return by_point.mean()


def _series(variable: Variable) -> np.ndarray:
    """Each map's level, or for a covariate its side of the median."""
    if variable.levels:
        return variable.as_given
    is_high = variable.values > np.median(variable.values)
    return np.where(is_high, f"higher {variable.name}", f"lower {variable.name}")
