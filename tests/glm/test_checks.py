"""The timing and design checks, against planted errors and direct formulas."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import chi2
from statsmodels.stats.outliers_influence import variance_inflation_factor

import glmfmri as gf
from glmfmri.datasets import simulate_run, simulate_study
from glmfmri.design.strategies import MOTION
from glmfmri.glm.checks.design import check_contrasts
from glmfmri.glm.checks.scan import sample_columns, scan_run, take_sample
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.fit import read_contrast
from glmfmri.glm.run_fit import FactoredDesign

SMALL = {"columns": 200, "artefacts": False, "delay_sd": 0, "effect": 2}
TIMES = 2.0 * np.arange(150)


def as_run(run, error=0.0, tr=2.0):
    return gf.Run(run.data, run.events.assign(onset=run.events["onset"] + error), tr=tr)


def warnings_of(checks):
    return [found for found in checks.findings if found.level == "warning"]


def finding(checks, name):
    return next(found for found in checks.findings if found.check == name)


def blocks(on, off, names=("a",), end=300):
    onsets = np.arange(off, end - 5, on + off, dtype=float)
    labels = np.resize(names, len(onsets))
    return pd.DataFrame({"onset": onsets, "duration": on, "trial_type": labels})


def judged(designs, spec):
    runs = [FactoredDesign.of(design) for design in designs]
    return check_contrasts(runs, {"c": read_contrast(spec, designs)})


@pytest.mark.parametrize(("error", "word"), [(4, "earlier"), (-4, "later"), (-9, "later")])
def test_an_offset_is_reported_with_its_sign_and_nothing_is_shifted(error, word):
    run = as_run(simulate_run(**SMALL), error)
    with pytest.warns(gf.GlmfmriWarning, match=f"s {word} than the onsets predict"):
        fit = gf.fit_glm(run)
    assert fit.checks.timing.best_shift == pytest.approx(-error, abs=0.5)
    pd.testing.assert_frame_equal(fit.designs[0].frame, gf.design_matrix(run.events, TIMES).frame)


def test_the_suggested_shift_counts_the_one_already_made():
    fit = gf.fit_glm(as_run(simulate_run(**SMALL), 8), onset_shift=-3, noise="ols")
    suggested = float(fit.checks.warnings[0].rpartition(" to ")[2].rstrip("."))
    assert suggested == pytest.approx(-8, abs=0.5)


@pytest.mark.parametrize("delay", [-1.5, 0, 1.5])
@pytest.mark.parametrize(
    "events", [None, blocks(10, 10, ("face", "house")), blocks(6, 6, ["face"])]
)
def test_correct_timing_raises_no_warning(delay, events):
    run = simulate_run(**SMALL, events=events, delay=delay)
    with warnings.catch_warnings(action="error"):
        fit = gf.fit_glm(as_run(run), noise="ols")
    assert finding(fit.checks, "timing").level == "ok"


@pytest.mark.parametrize(("error", "level"), [(0, "ok"), (5, "warning")])
def test_a_time_course_of_blocks_is_timed_by_the_blocks_own_length(error, level):
    run = as_run(simulate_run(**SMALL, events=blocks(8, 16, ("face", "house"))), error)
    fit = gf.fit_glm(run, hrf="fir", duration=0, noise="ols")
    assert finding(fit.checks, "timing").level == level
    assert fit.checks.timing.best_shift == pytest.approx(-error, abs=0.5)


def test_noise_is_not_judged_and_its_curve_does_not_favour_zero():
    curves = []
    for seed in range(12):
        run = simulate_run(**SMALL | {"effect": 0}, design="event", seed=seed)
        checks = gf.fit_glm(as_run(run), noise="ols").checks
        assert finding(checks, "timing").level == "skipped" and not checks.warnings
        curves.append(checks.timing.r_squared)
    mean = np.mean(curves, axis=0)
    assert mean[12] < 1.15 * mean.mean()


@pytest.mark.parametrize(("volumes", "conditions", "confounds"), [(70, 3, 0), (60, 6, 24)])
def test_short_runs_of_noise_score_as_chi_squared(rng, volumes, conditions, confounds):
    events = blocks(8, 8, list("abcdef"[:conditions]), end=2 * volumes)
    scans = []
    for _ in range(4):
        motion = rng.standard_normal((volumes, confounds)).cumsum(axis=0) if confounds else None
        design = gf.design_matrix(events, TIMES[:volumes], motion)
        noise = lfilter([1], [1, -0.4], rng.standard_normal((volumes, 1000)), axis=0)
        scans.append(scan_run(FactoredDesign.of(design), noise))
    evidence = sum(scan.shifted.evidence for scan in scans)
    assert evidence.mean() == pytest.approx(4 * conditions, rel=0.06)
    assert (evidence > chi2.isf(0.01, 4 * conditions)).mean() < 0.015
    assert [found.level for found in check_timing(scans).findings] == ["skipped"]


def test_a_single_bad_run_is_named():
    runs = list(simulate_study(**SMALL).runs(1))
    checks = gf.fit_glm([as_run(runs[0]), as_run(runs[1], 6), as_run(runs[2])], noise="ols").checks
    (found,) = warnings_of(checks)
    assert found.runs == (2,) and found.message.startswith("Run 2: ")
    assert found.numbers["best_shift"] == pytest.approx(-6, abs=0.5)


def test_a_periodic_design_says_that_its_shift_is_ambiguous():
    run = simulate_run(**SMALL, events=blocks(10, 10, ["face"]))
    assert "fits nearly as well" in gf.fit_glm(as_run(run, 4), noise="ols").checks.warnings[0]


@pytest.mark.parametrize("tr", [1.8, 2.1, 3.0])
def test_a_wrong_tr_is_named(tr):
    (found,) = warnings_of(gf.fit_glm(as_run(simulate_run(**SMALL), tr=tr), noise="ols").checks)
    assert (found.check, found.numbers["best_tr"]) == ("tr", 2)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_timing_ignores_units_censored_volumes_and_untested_voxels(scale):
    run = simulate_run(**SMALL)
    data = run.data * scale
    data[[7, 80]], data[:, 0], data[5, 1], data[6, 2] = np.nan, 0, np.nan, np.inf
    given = gf.Run(data, as_run(run, 5).events, tr=2, censor=[7, 80])
    assert gf.fit_glm(given, hrf="fir(20, 4)").checks.timing.best_shift == pytest.approx(
        -5, abs=0.5
    )


@given(st.integers(1, 500_000), st.integers(1024, 16384))
def test_sampled_columns_are_distinct_and_reach_both_ends(count, size):
    columns = sample_columns(count, size)
    assert (np.diff(columns) > 0).all() and (columns[0], columns[-1]) == (0, count - 1)


def test_only_a_fine_grid_has_neighbours_summed():
    values = np.arange(200_000, dtype=np.float32)[None]
    assert take_sample(values, 300, is_grid=True)[0, :2].tolist() == [0 + 1 + 2 + 3, 4 + 5 + 6 + 7]
    assert take_sample(values, 300, is_grid=False)[0, :2].tolist() == [0, 1]


@given(st.integers(0, 1000))
def test_efficiency_and_inflation_match_direct_formulas(seed):
    rng = np.random.default_rng(seed)
    events = pd.DataFrame({"onset": rng.uniform(0, 280, 40), "duration": 2.0})
    events["trial_type"] = ["a", "b"] * 20
    design = gf.design_matrix(events, TIMES, rng.standard_normal((150, 3)), high_pass=0)
    x, c = design.frame.to_numpy(), np.array([1, -1, 0, 0, 0, 0])
    efficiency = 1 / (c @ np.linalg.inv(x.T @ x) @ c)
    assert judged([design], "a - b")[0].numbers["efficiency"] == pytest.approx(efficiency)
    assert judged([design] * 2, "a - b")[0].numbers["efficiency"] == pytest.approx(2 * efficiency)
    inflation = judged([design], "a")[0].numbers["variance_inflation"]
    assert inflation == pytest.approx(variance_inflation_factor(x, 0))


def test_twin_conditions_are_inflated_singly_but_not_together(rng):
    first = blocks(2, 14)
    events = pd.concat([first, first.assign(onset=first["onset"] + 0.3, trial_type="b")])
    fit = gf.fit_glm(gf.Run(100 + rng.standard_normal((150, 5)), events, tr=2), noise="ols")
    with pytest.warns(gf.GlmfmriWarning, match="is inflated"):
        fit.contrast("a - b")
    assert not fit.check("a + b").warnings and not fit.check("a; b").warnings


def test_slow_blocks_lose_their_power_to_the_high_pass():
    design = gf.design_matrix(blocks(75, 75), TIMES)
    x, slow = design.frame["a"].to_numpy(), design.frame.to_numpy()[:, 1:]
    left = x - slow @ np.linalg.lstsq(slow, x)[0]
    found = judged([design], "a")[1]
    assert found.level == "warning"
    assert found.numbers["lost"] == pytest.approx(1 - left.var() / x.var())
    assert judged([gf.design_matrix(blocks(75, 75), TIMES, high_pass=400)], "a")[1].level == "ok"


def test_motion_is_flagged_when_it_follows_the_task_and_seldom_by_chance(rng):
    events, data = blocks(20, 20), 100 + rng.standard_normal((150, 3))

    def level(motion, **options):
        run = gf.Run(data, events, pd.DataFrame(motion, columns=MOTION).assign(csf=data[:, 0]), 2)
        return finding(gf.fit_glm(run, noise="ols", **options).checks, "motion").level

    walks = lfilter([0.02], [1, -0.98], rng.standard_normal((30, 150, 6)), axis=1)
    assert sum(level(walk) == "warning" for walk in walks) <= 1
    walks[0, :, 3] += 0.3 * gf.design_matrix(events, TIMES).frame["a"].to_numpy()
    assert level(walks[0]) == level(walks[0], confound_columns="csf") == "warning"


def test_too_few_degrees_of_freedom(rng):
    data, confounds = 100 + rng.standard_normal((40, 3)), rng.standard_normal((40, 24))
    checks = gf.fit_glm(gf.Run(data, blocks(10, 10, end=80), confounds, 2), noise="ols").checks
    (found,) = warnings_of(checks)
    assert found.numbers == {"dof": 40 - 24 - 3}
    assert finding(checks, "timing").level == "skipped" and checks.timing is None


def test_a_contrast_that_rests_on_one_event_is_flagged():
    events = blocks(2, 10)
    events.loc[5, "trial_type"] = "rare"

    def flagged(spec, events=events, runs=1, **options):
        found = judged([gf.design_matrix(events, TIMES, **options)] * runs, spec)
        return [each.numbers["conditions"] for each in found if each.check == "events"]

    assert flagged("rare") == flagged("a - rare") == flagged("a; rare") == [["rare"]]
    assert flagged("basis(rare)", hrf="fir(20, 4)") == [["rare"]]
    assert not flagged("a") and not flagged("a - rare", runs=2)
    assert not flagged("t*", blocks(2, 10, [f"t{k}" for k in range(24)]))
    events.loc[15, "trial_type"] = "rare"  # at 190 s
    assert not flagged("rare") and flagged("rare", censor=range(94, 104)) == [["rare"]]


def test_a_heavily_censored_run_is_named(rng):
    data = 100 + rng.standard_normal((2, 150, 3))
    runs = [
        gf.Run(values, blocks(10, 10), tr=2, censor=range(40, 40 + lost))
        for values, lost in zip(data, (15, 54), strict=True)
    ]
    (found,) = warnings_of(gf.fit_glm(runs, noise="ols").checks)
    assert (found.check, found.runs) == ("censoring", (2,))
    assert found.message.startswith("Run 2: 36% of the volumes")


def test_published_designs_pass(real_data):
    """The oddball study is left out: its targets and button presses are nearly the same events."""
    paths = sorted((real_data / "events").rglob("*_events.tsv"))
    paths = [path for path in paths if "rest" not in path.name and "oddball" not in path.name]
    assert len(paths) > 40
    for path in paths:
        end = pd.read_csv(path, sep="\t")["onset"].max() + 30
        design = gf.design_matrix(path, np.arange(0, end, 2.0))
        for term in design.terms:
            warned = [found.check for found in judged([design], {term: 1}) if found.level != "ok"]
            is_single = (design.events["trial_type"] == term).sum() == 1
            assert warned == (["events"] if is_single else []), (path, term)


def test_haxby_is_early_and_pyhrf_on_time(real_data):
    folders = sorted((real_data / "haxby/openfmri/sub001/BOLD").iterdir())[:4]
    runs = [gf.Run(run / "bold_1slice.nii.gz", run / "bold_events.tsv") for run in folders]
    (found,) = warnings_of(gf.fit_glm(runs, noise="ols").checks)
    assert -7.5 <= found.numbers["best_shift"] <= -5
    bold = real_data / "pyhrf-localizer/real_data_vol_4_regions_BOLD.nii.gz"
    checks = gf.fit_glm(gf.Run(bold, bold.with_name("paradigm_loc.csv"), tr=2.4)).checks
    assert not checks.warnings and abs(checks.timing.best_shift) < 1
