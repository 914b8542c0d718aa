import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_allclose

import glmfmri as gf
from glmfmri.design import DesignOptions
from glmfmri.design.stats_model.instructions import Instruction, ModelHrf
from glmfmri.design.stats_model.queries import query_variables
from glmfmri.design.stats_model.run import RunVariables
from glmfmri.design.stats_model.transformations import apply_instruction
from glmfmri.design.stats_model.variables import design_columns

TIMES = 0.9 + 2.0 * np.arange(60)


def table(is_events=True):
    columns = {"a": ["1", "-3", nan, "5"], "b": ["0", "2", "4", nan], "kind": [*"xyx", nan]}
    found = pd.DataFrame(columns, dtype=object)
    found.attrs["is_events"] = is_events
    return found


def transform(table, steps, notices):
    for one in steps:
        table, _ = apply_instruction(table, one, notices)
    return table


def step(name, inputs, **arguments):
    return Instruction.model_validate({"Name": name, "Input": inputs, **arguments})


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "expected"),
    [
        ("Demean", "a", {}, [0, -4, nan, 4]),
        ("Scale", "a", {}, [0, -1, nan, 1]),
        ("Scale", "a", {"Demean": False, "ReplaceNa": "after"}, [0.25, -0.75, 0, 1.25]),
        ("Scale", "a", {"Rescale": False, "ReplaceNa": "before"}, [0.25, -3.75, -0.75, 4.25]),
        ("Threshold", "a", {"Threshold": 1}, [1, 0, nan, 5]),
        ("Threshold", "b", {"Binarize": True}, [1, 1, 1, nan]),
        ("Threshold", "a", {"Threshold": 1, "Above": False}, [1, -3, nan, 0]),
        ("Threshold", "a", {"Threshold": 2, "Signed": False, "Binarize": True}, [0, 1, nan, 1]),
        ("Product", ["a", "b"], {}, [0, -6, nan, nan]),
        ("Sum", ["a", "b"], {"Weights": [1, -1]}, [1, -5, -4, 5]),
        ("AND", ["a", "b"], {}, [0, 1, nan, nan]),
        ("And", ["kind==x", "b > 1"], {}, [0, 0, 1, nan]),
        ("Or", ["kind.y", "b"], {}, [0, 1, 1, nan]),
        ("Not", "b", {}, [1, 0, 0, nan]),
        ("Copy", "a", {}, [1, -3, nan, 5]),
        ("Rename", "a", {}, [1, -3, nan, 5]),
        ("Replace", "kind", {"Replace": {"x": 1, "y": -1}}, [1, -1, 1, nan]),
        ("Replace", "a", {"Replace": {"1.0": 5, "5": 1, "n/a": 0}}, [5, -3, 0, 1]),
        ("Filter", "b", {"Query": "kind == 'x'", "By": "kind"}, [0, nan, 4, nan]),
        ("DropNA", "a", {}, [1, -3, nan, 5]),
        ("Lag", "a", {}, [1, 1, nan, -3]),
        ("Lag", "a", {"Shift": -1, "Mode": "constant", "Constant": 7}, [-3, 5, nan, 7]),
        ("Lag", "a", {"Difference": True}, [0, -4, nan, 8]),
        ("Lag", "b", {"Shift": 0.5, "Order": 1}, [0, 1, 3, nan]),
        ("Lag", "b", {"Groupby": "kind"}, [0, 2, 0, nan]),
        ("Demean", "b", {"Groupby": ["kind"]}, [-2, 0, 2, nan]),
        ("Orthogonalize", "a", {"Other": "b"}, [1, 3, nan, 5]),
        ("Orthogonalize", "b", {"Other": "kind.*"}, [-2, 0, 2, nan]),
    ],
)
def test_each_transformation_against_hand_computed_values(name, inputs, arguments, expected):
    found = transform(table(), [step(name, inputs, Output="new", **arguments)], [])
    assert_allclose(found["new"].astype(float), expected)
    assert list(found) == [*(["a"] * (name != "Rename")), "b", "kind", "new"]


def test_a_missing_value_of_a_subject_is_never_summed_as_zero():
    found = transform(table(is_events=False), [step("Sum", ["a", "b"], Output="new")], [])
    assert_allclose(found["new"], [1, -1, nan, nan])


def test_factor_replaces_a_variable_by_indicators():
    found = transform(table(), [step("Factor", "kind")], [])
    assert list(found) == ["a", "b", "kind.x", "kind.y"]
    assert_allclose(found["kind.x"], [1, 0, 1, nan])
    dropped = step("Factor", "kind", Constraint="drop_one", RefLevel="x", Sep="_")
    assert list(transform(table(), [dropped], [])) == ["a", "b", "kind_y"]


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=9), st.integers(-3, 3))
def test_queries_agree_with_pandas(values, limit):
    frame = pd.DataFrame({"a": values, "b c": values[::-1]})
    text = f"(a > {limit} & `b c` != 0) | ~(a in [1, -2]) and a <= `b c`"
    assert_allclose(query_variables(frame, text), frame.eval(text, engine="python"))


@pytest.mark.parametrize("text", ["len(a) > 1", "a ** 9 > 2", "a = 1", "(" * 400, "a.b() == 1"])
def test_a_query_is_never_run(text):
    with pytest.raises(gf.GlmfmriError, match="Cannot read the query"):
        query_variables(table(), text)


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("0 + C(kind)", ["C(kind)[T.x]", "C(kind)[T.y]"]),
        ("kind * a", ["intercept", "kind[T.y]", "a", "kind[T.y]:a"]),
        ("kind + kind:a - 1", ["kind[T.x]", "kind[T.y]", "kind[T.x]:a", "kind[T.y]:a"]),
    ],
)
def test_formulas_use_treatment_coding_and_centre_nothing(formula, columns):
    found = design_columns(table(), [], formula)
    assert list(found) == columns
    assert_allclose(found[columns[-1]][:2], [0, -3 if columns[-1].endswith("a") else 1])


@pytest.fixture
def events():
    kinds, gain = ["go", "stop"] * 3, [1.0, 4.0, 2.0, 9.0, 6.0, 3.0]
    onsets = 5.3 + 17 * np.arange(6)
    return pd.DataFrame({"onset": onsets, "duration": 3.0, "trial_type": kinds, "gain": gain})


def design(events, steps, names, formula=None):
    confounds = pd.DataFrame({"trans_x": np.sin(TIMES), "csf": np.cos(TIMES)})
    variables = RunVariables(events, confounds, TIMES, None, DesignOptions())
    for each in steps:
        variables.apply(each)
    return variables.design(names, formula, ())


def test_convolved_variables_equal_the_usual_design(events):
    steps = [
        step("Filter", "gain", Query="trial_type == 'go'"),
        step("Demean", "gain"),
        step("Factor", "trial_type"),
        step("Convolve", ["trial_type.*", "gain"], Derivative=True),
    ]
    ours = design(events, steps, ["trial_type.*", "gain*", "trans_[xyz]", "motion_outlier*"])
    usual = gf.design_matrix(events, TIMES, hrf="spm+derivative", modulators="go:gain").frame
    assert_allclose(ours.frame["trial_type.stop_derivative"], usual["stop_derivative"], atol=1e-12)
    assert_allclose(ours.frame["gain"], usual["go:gain"], atol=1e-12)
    assert ours.confound_columns == ("trans_x",)


def test_a_variable_that_is_not_convolved_is_a_boxcar_with_a_notice(events):
    found = design(events, [], ["trial_type.go"])
    assert_allclose(found.frame["trial_type.go"].iloc[1:5], [0, 0.3, 1, 0.2])
    assert any("no haemodynamic delay" in notice for notice in found.notices)


def test_levels_and_derivatives_can_be_named_without_harm_to_the_others(events):
    steps = [step("Copy", "trial_type.go", Output="go"), step("Convolve", "trial_type.*")]
    assert design(events, steps, ["trial_type.*"]).task_columns[1] == "trial_type.stop"
    steps = [step("Factor", "trial_type"), step("Convolve", "trial_type.go", Derivative=True)]
    found = design(events, steps, ["trial_type.go", "trial_type.go_derivative"])
    assert found.frame["trial_type.go_derivative"].any() and not found.notices


def test_fir_delays_count_volumes(events):
    steps = [step("Convolve", "trial_type.go", Model="fir", FirDelays=[0, 2], Output="go")]
    frame = design(events.assign(duration=0), steps, ["go"]).frame
    assert [frame[f"go_delay_{k}"].to_numpy().argmax() for k in (0, 2)] == [3, 5]


def test_a_formula_multiplies_sampled_columns(events):
    found = design(events, [step("Convolve", "gain")], ["gain", "csf"], "0 + gain * csf")
    assert found.task_columns == ("gain", "gain:csf")
    assert_allclose(found.frame["gain:csf"], found.frame["gain"] * np.cos(TIMES))


def test_a_lacking_level_is_absent_but_a_lacking_column_is_an_error(events):
    names = ["trial_type.go", "trial_type.error"]
    assert design(events, [step("Convolve", names)], names).absent == ("trial_type.error",)
    with pytest.raises(gf.GlmfmriError, match="Did you mean 'gain'"):
        design(events, [], ["gian"])
    with pytest.raises(gf.GlmfmriError, match="same way"):
        design(events, [], ["trial_type.Go"])
    with pytest.raises(gf.GlmfmriError, match="a value for each volume"):
        design(events, [step("Product", ["gain", "csf"], Output="both")], ["both"])


def convolved(events, **options):
    return gf.design_matrix(events, TIMES, **options).frame


def test_x_decides_on_derivatives_but_the_nodes_hrf_applies_to_x(events):
    steps = [step("Convolve", "gain", Derivative=True, Dispersion=True)]
    found = design(events, steps, ["gain"])
    assert found.task_columns == ("gain",)
    assert [notice.code for notice in found.notices] == ["curves_left_out"]
    assert design(events, steps, ["gain", "gain_dispersion"]).terms == {
        "gain": ("gain", "gain_dispersion")
    }
    hrf = ModelHrf.model_validate(
        {"Name": "Convolve", "Input": "gain", "Model": "afni + derivative"}
    )
    expected = convolved(
        events.assign(trial_type="gain"), hrf="afni-gam+derivative", amplitude_column="gain"
    )
    assert_allclose(design(events, [hrf], ["gain"]).frame, expected)


@pytest.mark.parametrize("names", [["go_0", "go_2"], ["go_[02]"], ["go_?"]])
def test_fir_columns_answer_to_the_names_of_pybids(events, names):
    steps = [step("Convolve", "trial_type.go", Model="fir", FirDelays=[0, 1, 2], Output="go")]
    whole = design(events, steps, ["go"]).frame
    found = design(events, [*steps, step("Delete", "go_1")], names)
    assert found.terms == {"go": ("go_0", "go_2")}
    assert_allclose(found.frame["go_2"], whole["go_delay_2"])


def test_split_makes_a_modulator_for_each_level(events):
    steps = [
        step("Split", "gain", By="trial_type"),
        step("Demean", "gain.*", OutputSuffix="_c", Groupby="run"),
        step("Convolve", "gain.trial_type[*]_c"),
    ]
    found = design(events, steps, ["*_c"])
    assert found.task_columns == ("gain.trial_type[go]_c", "gain.trial_type[stop]_c")
    assert_allclose(
        found.frame.iloc[:, :2], convolved(events, modulators="gain")[["go:gain", "stop:gain"]]
    )
    names = ["gain.trial_type[go]", "gain.trial_type[error]"]
    assert design(events, [steps[0], step("Convolve", names)], names).absent == (names[1],)
    of_subjects = transform(table(is_events=False), [step("Split", "b", By="kind")], [])
    assert_allclose(of_subjects["b.kind[x]"], [0, 0, 4, nan])


@pytest.mark.parametrize("factors", [[], [step("Factor", "trial_type")]])
def test_assign_gives_a_variable_times_of_its_own(events, factors):
    events = events.assign(press=events["onset"] + [1, 2, nan, 1, 2, 1]).iloc[::-1]
    steps = [
        step("Assign", "press", Target="trial_type.go", TargetAttr="onset", Output="pressed"),
        step("Assign", "gain", Target="trial_type", TargetAttr="duration"),
        *factors,
        step("Convolve", ["trial_type.*", "pressed"]),
    ]
    found = design(events, steps, ["trial_type.*", "pressed"])
    assert_allclose(
        found.frame["trial_type.stop"], convolved(events, duration_column="gain")["stop"]
    )
    assert_allclose(found.frame["pressed"], convolved(events.assign(onset=events["press"]))["go"])
    assert "Left out 1 event with no onset (row 2)." in found.notices
    with pytest.raises(gf.GlmfmriError, match="Put Assign after Sum"):
        design(events, [steps[0], step("Sum", ["pressed", "gain"], Output="both")], ["both"])


def test_assign_pairs_variables_of_different_rows_in_order(events):
    steps = [
        step("Filter", "gain", Query="trial_type == 'go'", Output="cue"),
        step("Filter", "gain", Query="trial_type == 'stop'"),
        step("Assign", "gain", Target="cue", InputAttr="amplitude"),
        step("Convolve", "cue"),
    ]
    expected = convolved(
        events.assign(gain=events["gain"].shift(-1).fillna(0)), amplitude_column="gain"
    )
    assert_allclose(design(events, steps, ["cue"]).frame["cue"], expected["go"])


def test_dense_variables_mix_with_confounds_and_can_still_be_convolved(events):
    dense, convolve = step("ToDense", ["gain", "csf"]), step("Convolve", "gain")
    exact, boxcar = (design(events, steps, ["gain"]).frame["gain"] for steps in ([convolve], []))
    assert_allclose(design(events, [dense, convolve], ["gain"]).frame["gain"], exact)
    product = step("Product", ["gain", "csf"], Output="both")
    assert_allclose(
        design(events, [dense, product], ["both"]).frame["both"], boxcar * np.cos(TIMES)
    )
    changed = design(events, [dense, step("Threshold", "gain"), convolve], ["gain"])
    assert_allclose(changed.frame["gain"], exact, atol=0.08 * exact.max())
    cleared = design(events, [convolve, step("Orthogonalize", "gain", Other="csf")], ["gain"])
    assert np.corrcoef(cleared.frame["gain"], np.cos(TIMES))[0, 1] == pytest.approx(0, abs=1e-12)


def test_select_and_delete_reach_events_and_confounds(events):
    start = [step("Factor", "trial_type"), step("Convolve", "trial_type.*")]
    for last in (
        step("Select", ["trial_type.go", "csf"]),
        step("Delete", ["*stop", "gain", "tra*"]),
    ):
        found = design(events, [*start, last], ["*"])
        assert (found.task_columns, found.confound_columns) == (("trial_type.go",), ("csf",))
    with pytest.raises(gf.GlmfmriError, match="Put a Factor before"):
        design(events, [step("Delete", "trial_type.go")], ["trial_type.*"])


@pytest.mark.parametrize("factored", [True, False])
def test_a_level_spelt_as_a_float_is_that_level(factored):
    found = pd.DataFrame({"cond": ["1", "2", nan, "0"]}, dtype=object)
    found = transform(found, [step("Factor", "cond")] * factored, [])
    columns = design_columns(found, ["cond.1.0", "cond.0.0"], None)
    assert_allclose(columns.T, [[1, 0, nan, 0], [0, 0, nan, 1]])
    if factored:  # an indicator has no levels
        assert not design_columns(found, ["cond.1.1"], None).any(axis=None)


@pytest.mark.parametrize("convolved", [["cond.*"], ["cond.1.0", "cond.2.0"]])
@pytest.mark.parametrize("in_x", [["cond.*"], ["cond.1.0", "cond.2.0"]])
def test_levels_spelt_as_floats_give_the_same_run_design(convolved, in_x):
    events = pd.DataFrame({"onset": [4, 30, 50, 80], "duration": 4, "cond": [1, 2, nan, 1]})

    def design(convolved, in_x, tested):
        variables = RunVariables(events, None, TIMES, None, DesignOptions())
        variables.apply(step("Factor", "cond"))
        variables.apply(step("Convolve", convolved))
        return variables.design(in_x, None, tested).frame

    plain = design(["cond.*"], ["cond.*"], ["cond.1", "cond.2"])
    floats = design(convolved, in_x, ["cond.1.0", "cond.2.0"])
    assert floats.shape == plain.shape
    assert_allclose(floats[["cond.1.0", "cond.2.0"]], plain[["cond.1", "cond.2"]])
