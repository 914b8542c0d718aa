import numpy as np
import pandas as pd
import pytest

from glmfmri.design import DesignOptions, build_design, design_from_columns
from glmfmri.errors import GlmfmriError
from glmfmri.glm.fit import read_contrast
from glmfmri.runs.run import Run, open_each

TIMES = 2.0 * np.arange(100)
EVENTS = pd.DataFrame({"onset": [10, 50, 90, 130], "duration": 8, "trial_type": [*"abab"]})


def test_a_designs_own_columns_give_it_back():
    confounds = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["x", "y"])
    built = build_design(EVENTS, TIMES, confounds, [3], DesignOptions(hrf="spm+derivative"))
    task = built.frame[list(built.task_columns)]
    again = design_from_columns(task, TIMES, confounds, [3], terms=built.terms)
    pd.testing.assert_frame_equal(again.frame, built.frame)
    assert (again.terms, again.kept.tolist()) == (built.terms, built.kept.tolist())


def test_a_zero_column_is_absent_and_patterns_match_the_rest():
    task = {"go_1": np.sin(TIMES), "go_2": np.cos(TIMES), "stop": 0 * TIMES}
    design = design_from_columns(task, TIMES)
    assert design.absent == ("stop",)
    assert set(read_contrast("go_*", [design]).columns) == {"go_1", "go_2"}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"a": np.ones(99)}, "99 rows"),
        ({"a": np.r_[np.nan, np.ones(99)]}, "no value"),
        ({"a": np.zeros(100)}, "differs from zero"),
        ({}, "no task columns"),
    ],
)
def test_unusable_columns_are_refused(task, message):
    with pytest.raises(GlmfmriError, match=message):
        design_from_columns(task, TIMES)


def test_a_builder_makes_a_runs_design():
    run = Run(np.zeros((100, 3)), EVENTS, tr=2.0)

    def build(timing, options):
        return design_from_columns({"wave": np.sin(timing.frame_times)}, timing.frame_times)

    assert open_each([run], DesignOptions(), [build])[0].design.task_columns == ("wave",)


@pytest.mark.parametrize("header", ["Response Time", "ResponseTime", "response.time"])
def test_a_chosen_column_matches_its_header_in_any_spacing(header):
    options = DesignOptions(modulators="response_time", duration_column="response_time")
    times = [0.5, 0.7, 0.9, 0.4]
    pd.testing.assert_frame_equal(
        build_design(EVENTS.assign(**{header: times}), TIMES, options=options).frame,
        build_design(EVENTS.assign(response_time=times), TIMES, options=options).frame,
    )


def test_a_chosen_confound_matches_its_header_in_any_spacing():
    confounds = pd.DataFrame({"White Matter": np.sin(TIMES), "CSF": np.cos(TIMES)})
    options = DesignOptions(confound_columns="white_matter")
    assert build_design(EVENTS, TIMES, confounds, None, options).confound_columns == (
        "White Matter",
    )


def test_terms_of_unknown_columns_are_refused():
    with pytest.raises(GlmfmriError, match="'Go', which is not a task column"):
        design_from_columns({"go": np.sin(TIMES)}, TIMES, terms={"basis": ["Go"]})


@pytest.mark.parametrize(
    ("confounds", "message"),
    [("confounds.tsv", "a row per volume"), (np.zeros((100, 10_001)), "the limit is 10,000")],
)
def test_confounds_that_are_no_table_or_far_too_wide_are_refused(confounds, message):
    with pytest.raises(GlmfmriError, match=message):
        build_design(EVENTS, TIMES, confounds)
