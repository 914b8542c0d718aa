import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmfmri.errors import DesignError, InputError

HEADER = ["onset", "duration", "trial_type"]


def from_file(rows, columns=HEADER):
    table = pd.DataFrame(rows, columns=columns, index=range(2, len(rows) + 2))
    table.attrs["source"] = "run1.tsv"
    return table


def said(built):
    return " ".join(built.notices)


def test_an_ordinary_design_has_its_columns_in_order_and_no_notice(design, rng):
    built = design(confounds=pd.DataFrame({"x": rng.normal(size=100)}))
    assert list(built.frame) == ["a", "b", "x", "drift_1", "drift_2", "drift_3", "constant"]
    assert (built.task_columns, built.confound_columns) == (("a", "b"), ("x",))
    assert built.notices == built.absent == ()
    assert repr(built) == (
        "<Design: 100 volumes × 7 columns; 'a', 'b' with spm; 1 confound, 3 drift terms>"
    )


def test_regressors_are_sampled_at_the_frame_times(design):
    every_second = design(times=np.arange(200.0)).frame["a"]
    late = design(times=1 + 2.0 * np.arange(100))
    np.testing.assert_array_equal(late.frame["a"], every_second.iloc[1::2])
    assert late.frame_times[0] == 1


@given(st.floats(-9, 30), st.permutations(range(3)))
def test_shifting_onsets_is_shifting_the_frames_back_in_any_row_order(design, shift, order):
    rows = [(10, 2, "a"), (50, 2, "b"), (130, 2, "a")]
    shifted = design([rows[k] for k in order], onset_shift=shift)
    moved = design(rows, 2.0 * np.arange(100) - shift)
    np.testing.assert_allclose(shifted.frame, moved.frame, atol=1e-9)
    np.testing.assert_allclose(shifted.events["onset"], np.array([10, 50, 130]) + shift)


@pytest.mark.parametrize(
    "table",
    [
        {" Onset": ["10", " 50 ", "130"], "DURATION": ["2"] * 3, "Trial_Type": ["1", "2.0", 1.0]},
        {"onset": np.uint8([10, 50, 130]), "duration": 2, "trial_type": pd.Categorical([1, 2, 1])},
        {
            "onset": pd.to_timedelta([10, 50, 130, 5], unit="s"),
            "duration": pd.array([2, 2, 2, None], "Int64"),
            "trial_type": [1, 2, 1, None],
        },
    ],
)
def test_types_and_header_case_change_nothing(design, table):
    table = pd.DataFrame(table)
    before = table.copy()
    built = design(table)
    assert built.task_columns == ("1", "2")
    assert list(built.events) == HEADER
    np.testing.assert_array_equal(built.frame, design().frame)
    pd.testing.assert_frame_equal(table, before)


def test_mixing_impulses_and_boxcars_is_reported(design):
    built = design([(10, 0, "a"), (50, 0.1, "a"), (90, 0, "b")])
    assert "mixed with longer events in 'a'." in said(built)


def test_unlabelled_rows_are_left_out_and_counted(design):
    rows = [("10", "2", "a"), ("20", np.nan, np.nan), ("junk", "n/a", "n/a")]
    built = design(from_file(rows))
    assert built.notices == ("Left out 2 rows with no trial_type (lines 3, 4).",)
    np.testing.assert_array_equal(built.frame, design([(10, 2, "a")]).frame)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("20", "-4", "a"), "duration is -4"),
        (("20", "n/a", "a"), "the event has no duration"),
        (("20 s", "1", "a"), "'onset' is '20 s'"),
        (("20", "inf", "a"), "'duration' is 'inf'"),
    ],
)
def test_a_bad_modelled_row_is_named(design, row, message):
    with pytest.raises(InputError, match=f"run1.tsv, line 3: {message}"):
        design(from_file([("10", "2", "a"), row]))
    with pytest.raises(InputError, match=f"row 1: {message}"):
        design([("10", "2", "a"), row])


@pytest.mark.parametrize("onset", [500, 197.9, -40, -32])
def test_a_condition_that_no_volume_sees_is_absent(design, onset):
    built = design([(10, 2, "a"), (50, 2, "a"), (onset, 2, "late")])
    assert (built.task_columns, built.absent) == (("a",), ("late",))
    assert set(built.events["trial_type"]) == {"a"}
    assert "'late'" in said(built)


def test_events_outside_the_run_are_named(design):
    built = design(from_file([(-5, 2, "a"), (50, 2, "a"), (500, 2, "a")]))
    assert built.notices == (
        "Left out 1 event outside the run (0 to 198 s): 'a at 500 s' (line 4).",
    )
    assert built.frame["a"].iloc[0] > 0.3


def test_a_wholly_censored_condition_is_absent(design):
    assert design(censor=np.arange(25, 43)).absent == ("b",)


@pytest.mark.parametrize(
    ("onsets", "message"),
    [
        ([0, 60_000, 150_000], "fit if they were milliseconds"),
        ([1.7e9, 1.7e9 + 150], "from the first volume"),
        ([100, 300, 500], "Check the TR"),
    ],
)
def test_most_events_outside_is_an_error_with_the_likely_cause(design, onsets, message):
    with pytest.raises(DesignError, match=message):
        design([(onset, 1, "a") for onset in onsets])


def test_durations_in_milliseconds_are_refused(design):
    with pytest.raises(DesignError, match="milliseconds"):
        design([(10, 1, "a", 450), (50, 1, "a", 520)], duration_column="rt")


def test_onsets_that_look_like_volume_numbers_are_reported(design):
    assert "count volumes" in said(design([(onset, 6, "a") for onset in range(6, 96, 12)]))


def test_overlapping_responses_add_and_end(design):
    both = design([(4, 1.5, "a"), (4.5, 1.0, "a")]).frame["a"]
    apart = design([(4, 1.5, "a"), (4.5, 1.0, "b")]).frame
    np.testing.assert_allclose(both, apart["a"] + apart["b"], atol=1e-15)
    assert not both.loc[38:].any()


def test_duplicates_add_and_are_reported(design):
    built = design(from_file([(4, 1, "a"), (4, 1, "a")]))
    np.testing.assert_allclose(built.frame["a"], 2 * design([(4, 1, "a")]).frame["a"])
    assert "1 duplicate event" in said(built)
    assert "line 3" in said(built)


def test_conditions_that_may_be_mistakes_are_reported(design):
    assert "'go', 'go_rt' have the same timing" in said(design([(4, 1, "go"), (4, 1, "go_rt")]))
    assert "letter case" in said(design([(4, 1, "go"), (40, 1, "Go")]))
    assert "'go', 'go.' differ only" in said(design([(4, 1, "go"), (40, 1, "go.")]))
    assert design([(4, 1, "CS+"), (40, 1, "CS-")]).notices == ()


def test_composed_and_decomposed_accents_are_one_condition(design):
    assert design([(4, 1, "caf\u00e9"), (40, 1, "cafe\u0301")]).task_columns == ("café",)


def test_any_name_is_a_condition_and_nothing_collides(design, rng):
    names = ["go-left", "parametric gain", "1", "NA", "None", "constant", "drift_1", "x"]
    names += ["x_derivative", "x:rt", "[a]*", "größe"]
    rows = [(7 * k + 90 * n, 1, name, n) for k, name in enumerate(names) for n in (0, 1)]
    confounds = pd.DataFrame(rng.normal(size=(100, 2)), columns=["x", "constant"])
    built = design(rows, confounds=confounds, hrf="spm+derivative", modulators=["x:rt", "[a]*:rt"])
    assert built.frame.columns.is_unique
    assert set(built.terms) == {*names, "x:rt_", "[a]*:rt"}
    assert (built.frame[built.constant_column] == 1).all()
    assert "The confound 'x' is called 'x_'" in said(built)
    for name in names:
        alone = design([(onset, 1, "c") for onset, _, own, _ in rows if own == name])
        np.testing.assert_array_equal(built.frame[name], alone.frame["c"])


def test_an_absent_condition_keeps_its_name(design):
    built = design([(10, 2, "a"), (50, 2, "a"), (500, 2, "constant")])
    assert "constant" not in built.frame


def test_without_trial_type_there_is_one_condition_and_an_offer(design):
    table = pd.DataFrame(
        {"onset": [10, 50, 130], "duration": 2, "rt": [0.4, 0.5, 0.6], "Stim": ["a", "b", "a"]}
    )
    built = design(table)
    assert built.task_columns == ("event",)
    assert said(built).endswith("set condition_column to one of 'Stim'.")
    pd.testing.assert_frame_equal(design(table, condition_column="stim").frame, design().frame)


def test_durations_come_from_any_column_or_from_one_number(design):
    built = design([(10, "n/a", "a", 2), (50, 9, "b", 2), (130, 9, "a", 2)], duration_column="RT")
    pd.testing.assert_frame_equal(built.frame, design().frame)
    assert list(built.events["original_duration"]) == ["n/a", 9, 9]
    without = design().events.drop(columns="duration")
    pd.testing.assert_frame_equal(design(without, duration=2).frame, design().frame)
    with pytest.raises(InputError, match="no column 'duration'"):
        design(without)


def test_conditions_are_chosen_by_name_or_pattern_and_sorted_naturally(design):
    rows = [(10, 1, "level10"), (50, 1, "level2"), (90, "n/a", "press"), (130, 1, 3)]
    built = design(rows, conditions=["level*", 3.0, "pres"])
    assert (built.task_columns, built.absent) == (("3", "level2", "level10"), ("pres",))
    assert "baseline: 'press'" in said(built)
    with pytest.raises(DesignError, match="Did you mean 'press'"):
        design(rows, conditions="pres")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(columns=HEADER), "has no events"),
        (pd.DataFrame([(1, 1, "n/a")], columns=HEADER), "has no events"),
        (pd.DataFrame([(197.99, 1, "a")], columns=HEADER), "has no events"),
        (pd.DataFrame({"onsets": [1], "duration": [1]}), "Did you mean 'onsets'"),
        (pd.DataFrame([(1, 2, 1)], columns=["Onset", "ONSET", "duration"]), "2 columns that could"),
        ("events.tsv", "must be a DataFrame"),
    ],
)
def test_an_unusable_table_is_explained(design, table, message):
    with pytest.raises((DesignError, InputError), match=message):
        design(table)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (2.0, "one per volume"),
        ([0, np.nan, 4], "volume 1 is missing"),
        ([0, 2, 4, 0, 2, 4], "one design per run"),
        (2000.0 * np.arange(100), "TR and high_pass are in seconds"),
    ],
)
def test_bad_frame_times_are_explained(design, times, message):
    with pytest.raises(DesignError, match=message):
        design(times=times)
