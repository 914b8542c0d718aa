import re

from hypothesis import given
from hypothesis import strategies as st

from glmfmri.results.names import file_labels


def test_labels_are_readable():
    expected = {
        "faceMinusHouse": "faceMinusHouse",
        "1": "1",
        "-1": "Minus1",
        "0.5": "0p5",
        "go-left": "goLeft",
        "a - b": "aMinusB",
        "a>b": "aGtB",
        "Größe": "Grosse",
        "../../up": "up",
    }
    assert file_labels(expected) == expected


def test_a_plain_name_wins_a_collision():
    labels = file_labels(["go-left", "goLeft", "go_left", "Face", "face"])
    assert (labels["goLeft"], labels["face"]) == ("goLeft", "face")
    assert len({label.lower() for label in labels.values()}) == 5


def test_a_name_that_equals_anothers_label_does_not_collide():
    label = file_labels(["顔"])["顔"]
    assert file_labels(["顔", label])["顔"] != label


@given(st.lists(st.text("aA-_ é", max_size=3) | st.text() | st.text("ab", min_size=70)))
def test_labels_are_safe_distinct_and_independent_of_order(names):
    labels = file_labels(names)
    assert all(re.fullmatch("[A-Za-z0-9]{1,64}", label) for label in labels.values())
    assert len({label.lower() for label in labels.values()}) == len(set(names))
    assert labels == file_labels(reversed(names))
