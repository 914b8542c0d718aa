"""Intraclass correlations, against analyses of variance."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import GlmfmriError

# The worked example of Shrout and Fleiss (1979): six targets and four judges.
RATINGS = np.array([9, 2, 5, 8, 6, 1, 3, 2, 8, 4, 6, 8, 7, 1, 2, 6, 10, 5, 6, 9, 6, 2, 4, 7.0])
TABLE = pd.DataFrame({"participant_id": np.repeat([*"abcdef"], 4), "session": [1, 2, 3, 4] * 6})


def by_least_squares(values, subject, session, kind):
    """The variances from the quadratic forms of explicit projections, and their expectations."""
    present = np.isfinite(values)
    values = values[present]
    who, when = (pd.get_dummies(np.asarray(k)[present]).to_numpy(float) for k in (subject, session))
    both, of_who, of_when = (x @ np.linalg.pinv(x) for x in (np.hstack([who, when]), who, when))
    error = values @ (values - both @ values) / (len(values) - both.trace())
    subjects, sessions = (
        (values @ form @ values - error * form.trace()) / (x.T @ form @ x).trace()
        for form, x in ((both - of_when, who), (both - of_who, when))
    )
    return subjects / (subjects + error + (kind == "agreement") * sessions)


def test_complete_data_give_the_anova_formulas():
    grid = RATINGS.reshape(6, 4)
    rows, columns = 4 * grid.mean(axis=1).var(ddof=1), 6 * grid.mean(axis=0).var(ddof=1)
    error = (24 * grid.var() - 5 * rows - 3 * columns) / 15
    f = rows / error * np.array([1, 1 / stats.f.isf(0.025, 5, 15), stats.f.isf(0.025, 15, 5)])
    result = gf.reliability(RATINGS[:, None], TABLE)
    np.testing.assert_allclose(
        np.hstack([result.icc, result.ci_low, result.ci_high]), (f - 1) / (f + 3)
    )
    result = gf.reliability(RATINGS[:, None], TABLE, kind="agreement")
    assert result.icc == pytest.approx(
        (rows - error) / (rows + 3 * error + (columns - error) / 1.5)
    )
    assert np.hstack([result.ci_low, result.ci_high]) == pytest.approx([0.019, 0.761], abs=5e-4)


@pytest.mark.parametrize("kind", ["consistency", "agreement"])
def test_drop_outs_and_missing_voxels(kind):
    rng = np.random.default_rng(0)
    maps = (RATINGS[:, None] + rng.normal(size=(24, 12))).astype(np.float32).astype(float)
    maps[rng.random(maps.shape) < 0.15] = np.nan
    maps[3::4, 0], maps[8:, 1], maps[:, 2] = np.nan, np.nan, 1.1
    maps, table = maps[:-3], TABLE[:-3]
    icc = gf.reliability(maps, table, kind=kind).icc
    expected = [by_least_squares(maps[:, k], *table.T.values, kind) for k in (0, *range(3, 12))]
    np.testing.assert_allclose(icc, [expected[0], np.nan, np.nan, *expected[1:]])


def test_files_regions_and_the_command_agree(tmp_path):
    effects, paths = np.random.default_rng(0).normal(RATINGS, 1, (3, 3, 3, 24)), []
    for k, (who, run) in enumerate(TABLE.to_numpy()):
        paths.append(str(tmp_path / f"sub-{who}_run-{run}_con.nii"))
        nib.save(nib.Nifti1Image(effects[..., k], np.eye(4)), paths[-1])
    whole = gf.reliability(paths, across="run")
    assert main(["reliability", *paths, "--across", "run", "-o", str(tmp_path / "maps")]) == 0
    np.testing.assert_allclose(gf.load(tmp_path / "maps").ci_low, whole.ci_low, rtol=1e-5)
    assert "McGraw, K." in next((tmp_path / "maps").glob("*.html")).read_text(encoding="utf-8")

    flags = ["--across", "run", "--sphere", "all=1,1,1,9", "--no-report", "-o", str(tmp_path / "r")]
    assert main(["reliability", *paths, *flags]) == 0
    expected = by_least_squares(effects.mean(axis=(0, 1, 2)), *TABLE.T.values, "consistency")
    values = gf.region_table(paths, {"all": [1, 1, 1, 9]})
    for result in (gf.load(tmp_path / "r"), gf.reliability(values, across="run")):
        assert result.icc == pytest.approx([expected], rel=1e-4)
        assert result.regions[["region", "subjects"]].values.tolist() == [["all", 6]]


def test_zeros_and_the_choice_of_subjects():
    maps = np.random.default_rng(0).normal(RATINGS, 1, (60, 24)).T
    maps[:4, 0] = 0
    assert gf.reliability(maps, TABLE).subjects[0] == 5
    assert gf.reliability(maps, TABLE, zeros="data").subjects[0] == 6
    assert gf.reliability(maps, TABLE, subjects="participant_id != 'f'").subjects[1] == 5


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (TABLE.assign(session=[1, 1, 2, 2] * 6), "two maps of the session 1"),
        (TABLE.assign(participant_id=range(24)), "needs 3 subjects"),
        (TABLE.drop(columns="session"), "session"),
    ],
)
def test_maps_that_are_no_repeats_are_refused(table, words):
    with pytest.raises(GlmfmriError, match=words):
        gf.reliability(RATINGS[:, None], table)


@pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")
@pytest.mark.parametrize("kind", ["consistency", "agreement"])
def test_few_returning_subjects_leave_a_correlation_within_its_interval(kind):
    table = pd.DataFrame({"participant_id": np.r_[1:31, 1:5], "session": [1] * 30 + [2] * 4})
    maps = np.random.default_rng(0).normal(size=(34, 500))
    result = gf.reliability(maps, table, kind=kind)
    assert (np.diff([[-1] * 500, result.ci_low, result.icc, result.ci_high], axis=0) >= 0).all()
    assert result.ci_high.max() <= 1 and np.mean(result.ci_low > 0) < 0.05
    with pytest.raises(GlmfmriError, match="same labels"):
        gf.reliability(maps, table.assign(session=range(34)))
