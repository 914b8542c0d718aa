"""Mixed models against lmerTest's stored answers, closed forms and dense algebra."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glmfmri.design.group.design import build_group_design
from glmfmri.design.group.formula import parse_formula
from glmfmri.glm.group.fit import GroupMaps

STORED = Path(__file__).parent / "lmertest"
TABLE = pd.read_csv(STORED / "table.tsv", sep="\t", na_values="n/a")
ANSWERS = pd.read_csv(STORED / "answers.tsv", sep="\t")
OUTCOMES = TABLE.filter(regex=r"^y\d").to_numpy()
FIXED = "group * months + age + score + "


def fit_of(formula, values=OUTCOMES, table=TABLE):
    design = build_group_design(table, list(table["participant_id"]), parse_formula(formula))
    return GroupMaps(design, values, None, None, "")


@pytest.mark.parametrize("terms", ANSWERS["terms"].unique())
def test_estimates_errors_and_degrees_of_freedom_are_lmertests(terms):
    fit, answers = fit_of(FIXED + terms), ANSWERS[ANSWERS["terms"] == terms]
    assert answers["singular"].any() and not answers["singular"].all()
    for test, expected in answers.groupby("test"):
        contrast = fit.contrast(test)
        effect, variance = np.atleast_2d(contrast.effect)[0], np.atleast_2d(contrast.variance)[0]
        f = contrast.stat**2 if contrast.kind == "t" else contrast.stat
        np.testing.assert_allclose((effect - expected["effect"]) / expected["se"], 0, atol=1e-4)
        np.testing.assert_allclose(np.sqrt(variance), expected["se"], rtol=1e-4)
        np.testing.assert_allclose(f, expected["F"], rtol=2e-4, atol=1e-4)
        np.testing.assert_allclose(contrast.dof, expected["dof"], rtol=1e-3)
    variances = np.array([text.split() for text in answers["variances"].dropna()], float)
    ours = np.sort(np.column_stack([*fit.components.values()]))
    np.testing.assert_allclose(ours, variances, rtol=1e-3, atol=1e-4)
