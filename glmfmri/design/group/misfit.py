"""Refusals and warnings for group models that would not do what their formulas seem to say."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.design import GroupDesign
from glmfmri.design.group.formula import SUBJECT, Formula, RandomPart, written
from glmfmri.design.group.random import INTERCEPT
from glmfmri.design.group.variables import labels_of
from glmfmri.errors import DesignError, listing
from glmfmri.notices import Notice

_FAMILY = re.compile(r"(rel)?(fam|family|sibship|twinpair|pedigree|mother)(id|number)?|fid|twinid")
_FEWEST_FAMILIES = 3  # fewer values are answers, such as yes and no


def mixed_formula(design: GroupDesign) -> str:
    """The formula with a random intercept for subjects, and the slopes that the maps allow."""
    slopes, effects = [], 1
    for name, variable in design.variables.items():
        added = max(len(variable.levels) - 1, 1)
        if variable.within and (effects + added) * len(design.subjects) < len(design.subject):
            slopes.append((name,))
            effects += added
    return design.formula.plus(RandomPart(((), *slopes), (SUBJECT,), True).text)


def mixed_remedy(design: GroupDesign) -> str:
    """A sentence that offers the mixed model to subjects who lack maps, where there can be one."""
    if design.row_factor or not design.formula.terms:
        return ""
    return f"The mixed model {mixed_formula(design)!r} keeps every subject."


def check_random_terms(design: GroupDesign) -> None:
    """Raise for a mixed model that would take a subject's maps for independent.

    It also raises for a factor that is both fixed and random.
    """
    if design.row_factor:
        raise DesignError(
            "The rows of a first-level F contrast have correlated errors, which random terms do "
            "not describe. Give maps of t contrasts, or take the random terms out."
        )
    own = [term.columns for term in design.random if np.array_equal(term.levels, design.subject)]
    if len(design.subjects) < len(design.subject) and not (own and _has_mean(np.hstack(own))):
        remedy = design.formula.plus(f"(1 | {SUBJECT})") if own else mixed_formula(design)
        raise DesignError(
            f"Subjects have several maps, which {design.formula.text!r} would count as "
            f"independent. Give them a random {'intercept' if own else 'term'} too: {remedy!r}."
        )
    for term, name in product(design.random, design.variables):
        is_alike = np.array_equal(pd.factorize(design.variables[name].values)[0], term.levels)
        is_fixed = design.variables[name].levels and (name,) in design.formula.terms
        if is_fixed and is_alike and INTERCEPT in term.names:
            raise DesignError(
                f"The fixed effects of {name!r} leave nothing to the random intercepts of "
                f"{term.factor!r}, which has the same levels. Take one of the two out."
            )


def _has_mean(columns: np.ndarray) -> bool:
    """Whether `columns` (maps, q) can add up to a constant, as all the levels of a factor do."""
    scaled = columns / np.abs(columns).max(axis=0)
    return np.allclose(scaled @ np.linalg.pinv(scaled).sum(axis=1), 1)


def check_blocks(design: GroupDesign, blocks: str) -> None:
    """Raise if the subjects of each exchangeability block are alike in all that the model has."""
    if not any(_varies_in_blocks(design, name) for name in design.variables):
        raise DesignError(
            f"Under {design.formula.text!r} the subjects of each level of {blocks!r} are alike, "
            f"so blocks leave nothing to permute. {_instead_of_blocks(written(blocks))}"
        )


def check_contrast(
    design: GroupDesign, text: str, names: Sequence[str], both: np.ndarray, is_permuted: bool
) -> None:
    """Raise if summaries of subjects cannot test the contrast `text` as the model is written.

    It weights the means and slopes `names`, which comes to `both` (rows, between columns, within
    columns). Subjects are exchanged within blocks if it `is_permuted`, and else flipped in sign.
    """
    between = [variable.name for variable in design.named_in(names) if not variable.within]
    unadjusted = [name for name, variable in design.variables.items() if variable.loses_means]
    if between and unadjusted and np.abs(both[..., 0]).max() > 1e-9 * np.abs(both).max():
        raise DesignError(
            f"{listing(unadjusted)} changes within subjects, and without random terms {text!r} "
            f"would not be adjusted for it. Use the mixed model {mixed_formula(design)!r}, or give "
            "each subject one value."
        )
    if design.blocks is None or not between:
        return
    of_subject = [design.variables[name].values[design.first_map] for name in between]
    are_blocks = all(np.array_equal(pd.factorize(v)[0], design.blocks) for v in of_subject)
    varies = any(_varies_in_blocks(design, name) for name in between)
    if not varies and (is_permuted or not are_blocks):
        raise DesignError(
            f"What {text!r} tests is the same throughout each exchangeability block, so blocks "
            f"leave nothing to permute. {_instead_of_blocks('family')}"
        )


def _varies_in_blocks(design: GroupDesign, name: str) -> bool:
    assert design.blocks is not None
    variable = design.variables[name]
    return not variable.within and variable.differs_within(design.blocks[design.subject])


def _instead_of_blocks(column: str) -> str:
    return (
        "Leave blocks out. If a block's subjects are related, give the formula a term such as "
        f"(1 | {column}), and whole blocks are flipped together."
    )


def related_subjects(rows: pd.DataFrame, subjects: Sequence[str], formula: Formula) -> list[Notice]:
    """The warning that a column of `rows` puts subjects in families, and the formula ignores it.

    `subjects` has a label for each row.
    """
    modelled = {bare_header(name) for name in (*formula.columns, *formula.grouping)}
    columns = [name for name in cells.headers(rows) if _FAMILY.fullmatch(bare_header(name))]
    if modelled & set(map(bare_header, columns)):
        return []
    for name in columns:
        of_subject = dict(zip(subjects, labels_of(rows, name), strict=True))
        sizes = pd.Series([*filter(None, of_subject.values())]).value_counts()
        if len(sizes) >= _FEWEST_FAMILIES and (related := sizes[sizes > 1].sum()):
            is_repeated = len(of_subject) < len(rows) and SUBJECT not in formula.grouping
            terms = f"(1 | {written(name)})" + (f" + (1 | {SUBJECT})" if is_repeated else "")
            text = (
                f"{related} subjects share their {name!r} with another, but the model takes them "
                "for unrelated, which makes p too small. If they are relatives, use the formula "
                f"{formula.plus(terms)!r}."
            )
            return [Notice("related_subjects", text, "warning")]
    return []


def bare_header(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\s_.-]", "", name.casefold())
