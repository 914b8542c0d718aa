"""What is said and saved of a mixed model, beside its tests."""

from dataclasses import replace

import numpy as np

from glmfmri.design.group.design import GroupDesign
from glmfmri.glm import Contrast
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.glm.group.slopes import LackingSlope
from glmfmri.notices import Notice, as_notice
from glmfmri.parallel import Progress


def fit_variances(fit: GroupMaps, progress: Progress) -> list[Notice]:
    """Fit the variances, if the model has random terms, and give the warnings of that fit."""
    if not fit.design.random:
        return []
    fit.reml(progress)
    advice = (_advice(fit.design, lacking) for lacking in fit.lacking_slopes)
    notices = [Notice("random_slope_lacking", text, "warning") for text in advice]
    if failed := int(np.sum(~fit.converged)):
        text = (
            f"The mixed model did not converge in {failed:,} of {len(fit.converged):,} places, "
            "which are not tested. If those are many, use fewer random effects, or || for |."
        )
        notices.append(Notice("not_converged", text, "warning"))
    return notices


def allows_misfit(contrast: Contrast) -> bool:
    """Whether the p of a contrast, or of a conjunction's part, allows for a misfit."""
    notices = (notice for part in getattr(contrast, "parts", [contrast]) for notice in part.notices)
    return any(as_notice(notice).code == "misfit_allowance" for notice in notices)


def _advice(design: GroupDesign, lacking: LackingSlope) -> str:
    """Say what is `lacking`, and what to fit instead."""
    slope, factor, levels = lacking.slope, lacking.term.factor, lacking.term.levels
    formula, name = design.formula, ":".join(slope)
    part = next(part for part in formula.random if ":".join(part.factors) == factor)
    wider = replace(part, terms=(*part.terms, slope))
    text = (
        f"The effect of {name!r} clearly differs between the levels of {factor!r}. Without that "
        "random slope, its standard error is too small."
    )
    if not design.variables[slope[0]].differs_within(levels):
        wider = replace(part, terms=(slope, *part.terms[1:]), is_correlated=False)
        text = (
            f"A smaller level of {name!r} is clearly more variable, so the standard error of its "
            "mean is too small without a variance of its own."
        )
    elif not lacking.has_room:
        return (
            f"{text} The maps are too few for a slope of each level. Give a random slope to a "
            "column that has the levels as numbers, such as months, or leave out all random terms."
        )
    random = [wider if other is part else other for other in formula.random]
    return f"{text} Use {' + '.join([formula.fixed_text, *(other.text for other in random)])!r}."
