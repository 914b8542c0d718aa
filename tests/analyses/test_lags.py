"""Patterns at lags from the onsets, and their decoding and distances."""

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.errors import GlmfmriError

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")

LAGS = range(0, 12, 2)
HALVES = np.repeat([1, 2], 12)
QUICK = {"model": "ridge", "alpha": 10}


def planted(seed):
    """In the first 12 voxels, one code at lags 2 and 8, and another at lag 4."""
    rng, runs = np.random.default_rng(seed), []
    codes = rng.normal(size=(2, 24)) * (HALVES == 1)
    for _ in range(3):
        kinds = rng.permutation(np.resize(range(4), 16))
        onsets = 4 + 14 * np.arange(16)
        data = rng.normal(100, 1, (120, 24))
        for lag, code in {2: codes[0], 4: codes[1], 8: codes[0]}.items():
            data[(onsets + lag) // 2] += np.outer(kinds % 2 - 0.5, 1.5 * code)
        events = pd.DataFrame({"onset": onsets, "duration": 1, "trial_type": kinds, "lag": 7})
        runs.append(gf.Run(data, events.assign(side=np.where(kinds % 2, "l", "r")), tr=2))
    return gf.fit_trials(runs, lags=LAGS, noise="ols")


@pytest.fixture(scope="module")
def subjects():
    return [planted(seed) for seed in range(6)]


def test_a_pattern_is_the_cleaned_series_between_its_kept_volumes():
    rng = np.random.default_rng(0)
    data, motion = rng.normal(100, 1, (60, 5)), pd.DataFrame({"x": rng.normal(size=60)})
    events = pd.DataFrame({"onset": [3.3, 19, 50.5, 80, 112], "duration": 1, "trial_type": "a"})
    run = gf.Run(data, events, motion, tr=2, censor=[10, 40, 41, 42])
    options = {"lags": [-2, 1, 9], "confound_columns": "x", "drift": "none", "scale": "none"}
    patterns = gf.fit_trials(run, **options)
    kept = np.setdiff1d(range(60), run.censor)
    design = np.column_stack([motion, np.ones(60)])[kept]
    cleaned = data[kept] - design @ np.linalg.lstsq(design, data[kept])[0]
    at, usable = patterns.table.eval("onset + lag"), patterns.table["usable"]
    assert at[~usable].tolist() == [81, 121] and np.isnan(patterns.data[~usable]).all()
    expected = np.transpose([np.interp(at, 2 * kept, series) for series in cleaned.T])
    np.testing.assert_allclose(patterns.data[usable], expected[usable], atol=1e-4)
    means = patterns.data.reshape(5, 3, -1)[:3].mean(axis=0)  # the trials that have every lag
    np.testing.assert_allclose(gf.fit_trials(run, per="run", **options).data, means, atol=1e-4)
    for wrong, message in [
        ({"lags": [0, 2000]}, "lags 2000 s lie outside the runs"),
        ({"lags": [0], "hrf": "spm"}, "Leave out hrf"),
        ({"lags": [0], "method": "lss"}, "method would have no effect"),
    ]:
        with pytest.raises(GlmfmriError, match=message):
            gf.fit_trials(run, **options | wrong)


def test_codes_are_found_at_their_lags_and_generalise_only_where_they_are_the_same(
    subjects, tmp_path
):
    patterns = subjects[0]
    result = gf.decode(patterns, "side", regions=HALVES, permutations=99, **QUICK)
    passing = result.by_lag.query("p_fwe <= 0.05").groupby("region")["lag"].agg(list)
    assert passing.to_dict() == {"whole mask": [2, 4, 8], "1": [2, 4, 8]}
    matrix = result.across_lags
    assert min(matrix.loc[2, 8], matrix.loc[8, 2]) > 0.8 and matrix.loc[2, 6] < 0.7
    np.testing.assert_allclose(np.diag(matrix), result.by_lag["balanced_accuracy"][:6])
    two = patterns[patterns.table["lag"].isin([4, 8])]
    apart = two.table.drop(columns="onset")
    direct = gf.decode(two.data, "side", table=apart, train="lag=4", test="lag=8", **QUICK)
    assert matrix.loc[4, 8] == pytest.approx(direct.balanced_accuracy) != matrix.loc[8, 4]
    folder = patterns.save(tmp_path / "lags", report=False)
    saved = gf.decode(folder, "side", **QUICK).save(tmp_path / "decoded", report=False)
    np.testing.assert_allclose(gf.load(saved).across_lags, matrix)
    with pytest.raises(GlmfmriError, match="some lags of a trial and not others"):
        gf.decode(patterns, "side", train="lag=4")


def test_an_events_column_called_lag_is_not_taken_for_lags(subjects):
    assert set(subjects[0].table["original_lag"]) == {7}
    one = subjects[0][subjects[0].table["lag"] == 4]
    table = one.table.assign(lag=np.arange(len(one)) % 3)
    assert gf.decode(one, "side", table=table, **QUICK).by_lag is None


def test_a_model_of_trials_has_one_row_for_each_trial_and_not_for_each_lag(subjects):
    values = gf.region_table({"01": subjects[0]}, HALVES).query("region == region.iloc[0]")
    means = subjects[0].data[:, :12].reshape(48, -1).mean(axis=1)
    np.testing.assert_allclose(values["effect"], means, atol=1e-5)


def test_a_group_is_tested_at_each_region_and_lag(subjects):
    decoded = gf.decode_group([gf.decode(p, "side", regions=HALVES, **QUICK) for p in subjects])
    curves = decoded.tests.query("contrast == 'accuracy by lag'")
    found = curves.query("p_fwe <= 0.05 and region != 'whole mask'")
    assert len(curves) == 18 and found[["region", "lag"]].values.tolist() == [
        ["1", lag] for lag in (2, 4, 8)
    ]
    assert (decoded.tests["contrast"] == "accuracy across lags").sum() == 36
    results = [gf.rsa(p, {"side": "side", "n": "trial_type"}, regions=HALVES) for p in subjects]
    alone = gf.rsa(subjects[0][subjects[0].table["lag"] == 4], regions=HALVES)
    at_lag = results[0].by_lag.query("lag == 4")
    np.testing.assert_allclose(at_lag["distance"], alone.regions["distance"], rtol=1e-4)
    tests = gf.rsa_group(results).tests.query("model == 'distance by lag'")
    assert tests.query("p_fwe <= 0.05")[["region", "lag"]].values.tolist() == [
        ["1", lag] for lag in (2, 4, 8)
    ]
    np.testing.assert_allclose(tests["mean"], tests["effect"])
