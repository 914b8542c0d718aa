import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import glmfmri as gf
from glmfmri.design import DesignOptions
from glmfmri.design.queries import query_numbers, query_rows
from glmfmri.errors import GlmfmriError

TIMES = 2.0 * np.arange(70)
EVENTS = pd.DataFrame(
    {
        "onset": [10.0, 30, 50, 70, 90, 110],
        "duration": 2.0,
        "trial_type": ["go", "go", "stop", "go", "stop", "go"],
        "correct": [1, 0, 1, 1, 0, 1],
        "Response Time": [0.5, 0.0, np.nan, 0.3, 0.9, 0.7],
    }
)


def onsets(design):
    return design.events.groupby("trial_type")["onset"].agg(list).to_dict()


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("trial_type == 'go' and correct == 1", [10, 70, 110]),
        ("0.2 < response_time <= 0.5", [10, 70]),
        ("not `Response Time` > 0.4", [30, 70]),
        ("response_time == 'n/a'", [50]),
        ("response_time != 'n/a' and correct == false", [30, 90]),
        ("previous.correct == 0", [50, 110]),
        ("previous.`Response Time` > 0.6", [110]),
        ("next.trial_type in ['stop']", [30, 70]),
        ("trial_type == previous.previous.trial_type", [70, 90, 110]),
        ({"where": "previous.correct == 0", "among": "trial_type == 'go'"}, [70]),
        ({"where": "correct == 0", "onset": "onset + 2 * response_time"}, [30, 91.8]),
    ],
)
@pytest.mark.parametrize("order", [slice(None), [3, 0, 5, 1, 4, 2]])
def test_a_query_takes_the_events_that_it_describes(entry, expected, order):
    design = gf.design_matrix(EVENTS.iloc[order], TIMES, conditions={"a": entry})
    assert onsets(design) == {"a": expected}


def test_definitions_give_the_design_of_a_table_that_was_edited_by_hand():
    conditions = {
        "cue": {"duration": 0, "modulators": "previous.correct"},
        "press": {"where": "response_time > 0", "onset": "onset + 5", "duration": "response_time"},
    }
    design = gf.design_matrix(EVENTS, TIMES, conditions=conditions)
    cues = EVENTS.assign(trial_type="cue", duration=0, before=EVENTS["correct"].shift())
    presses = EVENTS.iloc[[0, 3, 4, 5]].assign(trial_type="press")
    presses = presses.assign(onset=presses["onset"] + 5, duration=presses["Response Time"])
    by_hand = gf.design_matrix(pd.concat([cues, presses]), TIMES, modulators="cue:before")
    assert design.task_columns == ("cue", "cue:previous.correct", "press")
    np.testing.assert_allclose(design.frame, by_hand.frame)
    assert design.matches.tolist() == [2, 1, 1, 2, 2, 2]
    assert design.events["original_trial_type"].iloc[0] == "go"


def test_crossing_makes_a_condition_of_each_combination():
    crossed = {"cross": ["trial_type", "previous.correct"], "prefix": False}
    design = gf.design_matrix(EVENTS, TIMES, conditions={"cell": crossed})
    assert onsets(design) == {"go_0": [110], "go_1": [30, 70], "stop_0": [50], "stop_1": [90]}
    assert [notice.code for notice in design.notices] == ["unmatched_events"]
    design = gf.design_matrix(EVENTS, TIMES, define='is={cross="correct"}')
    assert list(design.terms) == ["is_0", "is_1"]


def test_a_missing_value_code_is_missing_in_queries_and_modulators():
    options = {"missing_values": {"response_time": 0}, "modulators": "response_time"}
    design = gf.design_matrix(EVENTS, TIMES, define=["fast=response_time < 0.6"], **options)
    assert onsets(design) == {"fast": [10, 70]}
    blanked = EVENTS.replace({"Response Time": {0: np.nan}})
    expected = gf.design_matrix(blanked, TIMES, modulators="response_time").frame
    assert gf.design_matrix(EVENTS, TIMES, **options).frame.equals(expected)


def test_a_condition_with_no_events_is_absent_and_options_survive_saving():
    options = DesignOptions(conditions={"a": "correct == 1", "b": {"where": "correct == 2"}})
    saved = options.model_dump(mode="json")
    assert DesignOptions(**saved) == options
    assert gf.design_matrix(EVENTS, TIMES, **saved).absent == ("b",)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("corect == 1", "condition 'a'.*no column 'corect'. Did you mean 'correct'"),
        ("correct == 2 and previous.corect == 1", "no column 'corect'"),
        ("trial_type == go", "no column 'go'.*quotation marks"),
        ("trial_type == 'Go'", "No row .* meets"),
        ("trial_type > 1", "'trial_type' is 'go', which is not a finite number"),
        ("correct = 1", "Cannot read the query"),
        ("len(trial_type) == 2", "Cannot read the query"),
        ({"were": "correct == 1"}, "Did you mean 'where'"),
        ({"duration": "response_time"}, "row 2.*missing_duration"),
        ({"modulators": "rtt"}, "no column 'rtt'"),
        (3, "must be a query"),
    ],
)
def test_a_faulty_definition_is_named(entry, message):
    with pytest.raises(GlmfmriError, match=message):
        gf.design_matrix(EVENTS, TIMES, conditions={"a": entry})


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(1, 3)), min_size=1))
def test_sums_and_comparisons_agree_with_pandas(rows):
    table = pd.DataFrame(rows, columns=["a", "b"])
    np.testing.assert_allclose(query_numbers(table, "-a + 2 * a / b"), table.eval("-a + 2 * a / b"))
    for query in ("a + 1 == b or not a < 0", "-2 < a <= b and b not in [2]", "1 != a"):
        assert (query_rows(table, query) == table.eval(query)).all()
