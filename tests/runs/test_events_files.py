"""Events as people really keep them give the planted effect, or an error with a working remedy."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import glmfmri as gf
from glmfmri.errors import DesignError, InputError, OptionError
from glmfmri.io.formats import DesignMatrix, SpmEvents

TIMES = 2.0 * np.arange(150)


def codes(result):
    return {getattr(notice, "code", "") for notice in result.notices}


def test_an_event_with_no_onset_is_left_out_and_counted(blocks):
    events = blocks.reindex(range(19)).fillna({"trial_type": "left"})
    design = gf.design_matrix(events, TIMES)
    assert design.frame.equals(gf.design_matrix(blocks, TIMES).frame)
    assert "Left out 1 event with no onset (row 18)." in design.notices
    with pytest.raises(DesignError, match="no event with an onset"):
        gf.design_matrix(blocks.assign(onset=np.nan), TIMES)


def test_missing_duration_supplies_only_the_durations_that_are_missing(blocks):
    events = blocks.assign(duration=[np.nan] + [3] * 17)
    with pytest.raises(InputError, match=r"row 0.*missing_duration"):
        gf.design_matrix(events, TIMES)
    design = gf.design_matrix(events, TIMES, missing_duration=1)
    assert design.events["duration"].tolist() == [1] + [3] * 17


@pytest.mark.parametrize(
    ("column", "values"),
    [("sub", [11, 12]), ("participant_id", ["sub-11", "sub-12"]), ("Run Number", ["01", "02"])],
)
def test_a_table_of_several_runs_is_refused_with_a_query_that_works(
    scan, blocks, fit_command, column, values
):
    other = blocks.assign(onset=blocks["onset"] + 5)
    both = pd.concat([blocks.assign(**{column: values[0]}), other.assign(**{column: values[1]})])
    both.to_csv("events.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match=f"column '{column}'") as caught:
        gf.fit_glm(gf.Run(scan(), "events.tsv"))
    query = re.search(r'to "(.*)", where', str(caught.value))[1]
    effect, _ = fit_command(scan(), "--events", "events.tsv", "--select-events", query)
    assert effect == pytest.approx(2, abs=0.05)
    trials = gf.fit_trials(gf.Run(scan(), "events.tsv"), select_events=query).table
    assert trials["onset"].tolist() == sorted(blocks["onset"])
    assert len(gf.design_matrix(both, TIMES, ignore_columns=column).events) == 36
    with pytest.raises(OptionError, match="no file name with"):
        gf.design_matrix(both, TIMES, select_events=query)


@pytest.mark.parametrize(
    ("onsets", "durations", "cause"),
    [
        ([10, 16, 22, 28, 80, 86, 92, 98], 24, "block's duration"),
        ([10, 16, 80, 86], 12, "block's duration"),
        ([10, 60, 110, 160], [30, 80, 130, 180], "end times"),
        ([10, 60, 110], [11, 61.5, 110.5], "end times"),
    ],
)
def test_events_that_pile_up_need_vouching_for(onsets, durations, cause):
    events = pd.DataFrame({"onset": onsets, "duration": durations, "trial_type": "a"})
    with pytest.raises(DesignError, match=f"overlap.*{cause}.*allow_overlap"):
        gf.design_matrix(events, TIMES)
    assert gf.design_matrix(events, TIMES, allow_overlap=True).frame["a"].max() > 1.2


def test_rapid_designs_duplicates_and_nested_conditions_are_no_pile(rng, blocks):
    rapid = pd.DataFrame({"onset": rng.uniform(1.5, 4, 90).cumsum(), "duration": 3})
    assert len(gf.design_matrix(rapid, TIMES).events) == 90
    assert "duplicate_events" in codes(gf.design_matrix(pd.concat([blocks] * 3), TIMES))
    state = pd.DataFrame({"onset": [0, 150], "duration": 100, "trial_type": "state"})
    assert "state" in gf.design_matrix(pd.concat([blocks, state]), TIMES).terms


def test_a_scan_that_stopped_early_is_fitted_if_another_run_shows_that(scan, blocks):
    whole, short = gf.Run(scan(), blocks), gf.Run(scan("run-2.nii", 55), blocks)
    fit = gf.fit_glm([short, whole], noise="ols")
    assert fit.contrast("left").effect.mean() == pytest.approx(2, abs=0.05)
    assert len(fit.runs[0].design.events) == 7
    assert "stopped_early" in codes(fit)
    for runs in (short, [gf.Run(short.bold, blocks, tr=0.7), whole]):
        with pytest.raises(DesignError, match="stopped early, set stopped_early"):
            gf.fit_glm(runs)
    alone = gf.fit_glm(short, noise="ols", stopped_early=True)
    assert alone.contrast("left").effect.mean() == pytest.approx(2, abs=0.1)
    with pytest.raises(DesignError, match="milliseconds"):
        gf.design_matrix(blocks.assign(onset=1000 * blocks["onset"]), TIMES, stopped_early=True)


def test_only_the_columns_in_use_are_checked(tmp_path):
    path = tmp_path / "events.tsv"
    path.write_text(
        "onset\tduration\ttrial_type\trt\trt\tword\n"
        '10\t2\tgo\t1\t2\t"Well\n50\t1,250\tgo\t3\t4\tthen\n90\t2\tgo\tx\t6\tsaid"\n'
    )
    assert gf.design_matrix(path, TIMES, duration=2).events["onset"].tolist() == [10, 50, 90]
    for options, message in [
        ({}, "line 3.*'1,250'.*decimals or thousands"),
        ({"duration": 2, "modulators": "rt"}, "more than one column is named 'rt'"),
        ({"duration": 2, "condition_column": "word"}, "line 2: a quotation mark"),
    ]:
        with pytest.raises(InputError, match=message):
            gf.design_matrix(path, TIMES, **options)


def test_afnis_stimulus_matrix_is_cut_into_runs_and_gets_drift_terms(tmp_path, rng):
    values, path = rng.normal(size=(120, 2)), tmp_path / "X.stim.xmat.1D"
    header = {"ni_dimen": 120, "ColumnLabels": "a#0 ; b#0", "ColumnGroups": "1,2", "RowTR": 2}
    header |= {"GoodList": "0..69,71..119", "NRowFull": 120, "RunStart": "0,60"}
    np.savetxt(path, values, header="\n".join(f' {k} = "{v}"' for k, v in header.items()))
    design = gf.design_matrix(DesignMatrix(path, run=2), TIMES[:60])
    np.testing.assert_allclose(design.frame[["a", "b"]][design.kept], np.delete(values[60:], 10, 0))
    assert design.drift_columns == ("drift_1",)


def test_a_concatenated_spm_model_keeps_each_constant_and_filter(tmp_path, rng):
    task, cosines = rng.normal(size=(100, 1)), rng.normal(size=(2, 50, 2))
    matrix = np.hstack([task, np.kron(np.eye(2), np.ones((50, 1)))])
    filters = np.array([(np.arange(50) + 1 + 50 * k, cosines[k]) for k in (0, 1)], "O,O")
    filters.dtype.names = "row", "X0"
    names = np.array(["Sn(1) go*bf(1)", "Sn(1) constant", "Sn(2) constant"], object)
    model = {
        "xY": {"RT": 2.0},
        "xBF": {"name": "hrf"},
        "Sess": {"row": np.arange(1, 101), "col": 1},
    }
    model["xX"] = {"X": matrix, "name": names, "iB": [2, 3], "K": filters}
    savemat(path := tmp_path / "SPM.mat", {"SPM": model})

    frame = gf.design_matrix(DesignMatrix(path), TIMES[:100]).frame.to_numpy()
    expected = np.hstack([matrix, np.vstack([cosines[0], 0 * cosines[0]])])
    expected = np.hstack([expected, np.vstack([0 * cosines[1], cosines[1]])])
    assert frame.shape == expected.shape
    projections = [columns @ np.linalg.pinv(columns) for columns in (frame, expected)]
    np.testing.assert_allclose(*projections, atol=1e-12)
    second = gf.design_matrix(DesignMatrix(path, run=2), TIMES[:50]).frame
    np.testing.assert_allclose(second, np.hstack([task[50:], cosines[1], np.ones((50, 1))]))
    with pytest.raises(InputError, match="joins 2 scans"):
        gf.design_matrix(SpmEvents(path), TIMES[:100])
