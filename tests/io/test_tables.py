import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from glmfmri.errors import InputError
from glmfmri.io import delimited
from glmfmri.io import text as text_files
from glmfmri.io.tables import format_table, read_confounds, read_events, read_own_table, read_table

EVENTS = "onset\tduration\ttrial_type\n1.5\t2\tface\n10.25\tn/a\thouse\n"
CONFOUNDS = "x\ty\tz\nn/a\t-0.5\t1e-3\n0.25\t2\t3\n1.5\t0\t0\n"

WAYS_TO_SAVE = {
    "clean": lambda text: text,
    "commas": lambda text: text.replace("\t", ","),
    "padded commas": lambda text: text.replace("\t", " , "),
    "semicolons": lambda text: text.replace("\t", ";"),
    "spaces": lambda text: text.replace("\t", "   "),
    "decimal commas": lambda text: text.replace(".", ","),
    "continental": lambda text: "sep=;\n" + text.replace(".", ",").replace("\t", ";"),
    "spaces and decimal commas": lambda text: text.replace(".", ",").replace("\t", " "),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\t\t\n \n"),
    "title": lambda text: "Study one, run 2; onset list\n\n" + text,
    "title and spaces": lambda text: "The onset and duration of trials\n" + text.replace("\t", " "),
    "padded title": lambda text: "Study one,,\n" + text.replace("\t", ","),
    "comment": lambda text: "# made by a, b, c\n" + text.replace("\t", ","),
    "header as a comment": lambda text: "# " + text.replace("\t", " "),
    "trailing separators": lambda text: text.replace("\n", "\t\t\n"),
    "quotes": lambda text: '"' + text.replace("\t", '","').replace("\n", '"\n"')[:-1],
    "empty cells": lambda text: text.replace("n/a", ""),
    "typographic minus": lambda text: text.replace("-0", "−0"),
    "row numbers": lambda text: "".join(
        f"{k or ''}\t{line}\n" for k, line in enumerate(text.splitlines())
    ),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.tsv"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def cells(frame):
    return {name: [None if pd.isna(c) else c for c in column] for name, column in frame.items()}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("read", [read_events, read_table])
def test_events_however_saved(saved, read, way):
    assert cells(read(saved(WAYS_TO_SAVE[way](EVENTS)))) == {
        "onset": ["1.5", "10.25"],
        "duration": ["2", None],
        "trial_type": ["face", "house"],
    }


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_confounds_however_saved(saved, way):
    confounds = read_confounds(saved(WAYS_TO_SAVE[way](CONFOUNDS)))
    assert cells(confounds) == {"x": [None, 0.25, 1.5], "y": [-0.5, 2, 0], "z": [0.001, 3, 0]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(st.lists(st.text("aGéñßµ€’–½°", min_size=1, max_size=4), min_size=1, max_size=3))
def test_text_in_any_encoding_reads_as_it_was_typed(saved, encoding, names):
    typed = "onset\ttrial_type\n" + "".join(f"1\t{name}x\n" for name in names)
    if encoding == "cp1252":  # some pairs of its letters are also a letter of UTF-8
        assume("\ufffd" in typed.encode(encoding).decode(errors="replace") or typed.isascii())
    assert text_files.read_text(saved(typed.encode(encoding))) == typed


def test_a_workbook_reads_as_its_text(tmp_path):
    path = tmp_path / "events.xlsx"
    events = pd.DataFrame({"Onset": [1 / 3, 10], "duration": [2, None], "trial_type": ["NA", "01"]})
    events.to_excel(path, index=False, startrow=1)
    assert cells(read_events(path)) == {
        "onset": [str(1 / 3), "10"],
        "duration": ["2", None],
        "trial_type": ["NA", "01"],
    }
    assert list(read_events(path).index) == [3, 4]
    with pd.ExcelWriter(path) as book:
        pd.Series(["Typed in by hand"]).to_excel(
            book, sheet_name="Read me", index=False, header=False
        )
        events.to_excel(book, sheet_name="run 1")
        events.to_excel(book, sheet_name="run 2")
    with pytest.raises(InputError, match="sheets 'run 1', 'run 2'"):
        read_events(path)
    path.write_text(EVENTS)
    with pytest.raises(InputError, match="Cannot read the workbook"):
        read_events(path)


def test_the_index_holds_line_numbers(saved):
    path = saved('Title\nonset,duration,note\n\n1,2,"two\nlines"\n3,4,x\n')
    events = read_events(path)
    assert list(events.index) == [4, 6]
    assert events.attrs["source"] == str(path)
    assert "above line 2" in events.attrs["notices"][0]


def test_only_n_a_is_missing(saved):
    names = ["NA", "None", "null", "nan", "01", "go-left", "parametric gain"]
    text = "onset\ttrial_type\n" + "".join(f"1\t{name}\n" for name in [*names, "n/a"])
    assert cells(read_events(saved(text)))["trial_type"] == [*names, None]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Onset (s),DURATION,Trial Type,RT", ["onset", "duration", "trial_type", "RT"]),
        ("onset,duration,TrialType,trial_type", ["onset", "duration", "TrialType", "trial_type"]),
    ],
)
def test_a_header_alone_gives_standard_names_and_no_rows(saved, header, names):
    events = read_events(saved(header))
    assert (list(events.columns), len(events)) == (names, 0)


def test_other_separators_inside_cells_are_text(saved):
    assert cells(read_table(saved("id,tags\ns1,a;b c\ns2,d;e f\n")))["tags"] == ["a;b c", "d;e f"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (b"\x00\x01\x02\x81", "is not text"),
        (EVENTS + "20\tface\n", "line 4 has 2 cells"),
        (EVENTS + "20\t1\tface\tx\n", "line 4 has 4 cells"),
        ("onset,duration\n1,5,2\n3,5,2\n", "line 2 has 3 cells"),
        (EVENTS + EVENTS, "line 4 repeats the header"),
        ("5\t1\tface\n" + EVENTS, "line 1: data lie above the header"),
        ("onset\tduration\tonset\n1\t2\t3\n", "more than one column is named 'onset'"),
        ('onset,trial_type\n1,"face\n2,house\n', "line 2: a quotation mark"),
        ("0 10 1\n20 10 1\n", "no header.*'onset', 'duration' and 'trial_type'"),
        ("0 a 2 10\n0 b 2 30\n", "no header"),
        ("0 a 10 0\n1 b 30 0\n", "several sessions"),
    ],
)
def test_bad_events_name_the_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"table\.tsv.*{message}"):
        read_events(saved(content))


def test_missing_and_oversized_files(saved, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / "absent.tsv")
    for limit in ("MAX_CELLS", "MAX_LINES", "MAX_BYTES"):
        monkeypatch.setattr(text_files if limit == "MAX_BYTES" else delimited, limit, 2)
        with pytest.raises(InputError, match="over 2"):
            read_table(saved(EVENTS))


def test_a_pyhrf_paradigm_needs_no_header(saved):
    events = read_events(saved('0 "calc audio" 35.4 0.0 1.\n0 "video" 8.7 0.0 1.\n'))
    assert cells(events)["trial_type"] == ["calc audio", "video"]
    assert cells(events)["onset"] == ["35.4", "8.7"]
    assert "PyHRF" in events.attrs["notices"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" -1e-2  2  \n 3   NaN  \n", {"confound_1": [-0.01, 3], "confound_2": [2, None]}),
        ("0,5 1,5\n2,5 3,5\n", {"confound_1": [0.5, 2.5], "confound_2": [1.5, 3.5]}),
        ("0.5,1\n2,3\n", {"confound_1": [0.5, 2], "confound_2": [1, 3]}),
        ("0.5\n2\n", {"confound_1": [0.5, 2]}),
        ("mean fd\n0,5\n0,25\n", {"mean fd": [0.5, 0.25]}),
        ("a\tb\nn/a\tn/a\n1\t2\n", {"a": [None, 1], "b": [None, 2]}),
    ],
)
def test_confound_layouts(saved, text, expected):
    assert cells(read_confounds(saved(text))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFOUNDS.replace("0.25", "oops"), "line 3: 'x' is 'oops'"),
        (CONFOUNDS.replace("0.25", "1e999"), "line 3: 'x' is '1e999'"),
        (CONFOUNDS.replace("0.25", "1_0"), "line 3: 'x' is '1_0'"),
        ("a;b\n0,5;1\noops;1\n1,5;1\n", "line 3: 'a' is 'oops'"),
        ("0.1 oops 0.3\n1 2 3\n4 5 6\n", "line 1"),
        ("1 2 3\n4 5\n6 7 8\n", "line 2 has 2 cells"),
        ("0,5\n0,25\n", "one number or two"),
    ],
)
def test_bad_confounds_name_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_confounds(saved(text))


def test_remarks_beside_confounds_are_left_out_but_numbers_with_units_are_not(saved):
    confounds = read_confounds(saved("x,spike,note\n1,TRUE,moved\n2,False,\n"))
    assert cells(confounds) == {"x": [1, 2], "spike": [1, 0]}
    assert "'note'" in confounds.attrs["notices"][0]
    with pytest.raises(InputError, match=r"line 2.*'y' is '3 mm'"):
        read_confounds(saved("x,y\n1,3 mm\n2,4 mm\n"))


def test_a_very_wide_table(saved):
    wide = pd.DataFrame(np.full((3, 9000), 1 / 3)).add_prefix("c")
    np.testing.assert_array_equal(read_confounds(saved(format_table(wide))), wide)


def test_an_accent_stored_in_two_ways_is_one_condition(saved):
    events = read_events(saved("onset,trial_type\n1,caf\u00e9\n2,cafe\u0301\n"))
    assert set(events["trial_type"]) == {"caf\u00e9"}


def test_written_text_is_no_formula_but_numbers_are_numbers():
    frame = pd.DataFrame({"=a": ["=1+1", "@x", "-a", "+b\tc"], "n": [-1.5, np.nan, 0.1, 3]})
    assert list(csv.reader(io.StringIO(format_table(frame)), delimiter="\t")) == [
        ["'=a", "n"],
        ["'=1+1", "-1.5"],
        ["'@x", "n/a"],
        ["'-a", "0.1"],
        ["'+b\tc", "3.0"],
    ]


text = st.text("a1=-#',;.\" \t\n\r", min_size=1, max_size=5).map(str.strip).filter(bool)
text |= st.sampled_from(["n/a", "'n/a", "NA", "nan", "1,5", "−1", "顔"])


@settings(max_examples=200)
@given(st.lists(text, min_size=1, max_size=3, unique=True), st.integers(0, 3), st.data())
def test_written_text_reads_back_unchanged(saved, names, length, data):
    column = st.lists(text | st.none(), min_size=length, max_size=length)
    table = {name: data.draw(column) for name in names}
    assume(tuple(names) not in zip(*table.values(), strict=True))  # a repeated header is refused
    assert cells(read_table(saved(format_table(pd.DataFrame(table, dtype=object))))) == table


@given(st.lists(st.floats(allow_infinity=False), min_size=1))
def test_written_numbers_read_back_exactly(saved, values):
    confounds = read_confounds(saved(format_table(pd.DataFrame({"1": values, "2": 0.1}))))
    np.testing.assert_array_equal(confounds["1"], values)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*'1a#,;" \t\n\r', "onset", "0.5", "n/a"]), max_size=15))
def test_any_text_gives_a_table_or_an_input_error(saved, pieces):
    path = saved("".join(pieces))
    for read in (read_table, read_events, read_confounds):
        try:
            assert read(path).columns.is_unique
        except InputError as error:
            assert str(path) in str(error)


def test_real_tables_match_pandas(real_data):
    events = list((real_data / "events").rglob("*.tsv"))
    confounds = list((real_data / "confounds").rglob("*.tsv"))
    assert events and confounds
    for path in events:
        expected = pd.read_csv(path, sep="\t").dropna(how="all")
        np.testing.assert_allclose(
            read_events(path)["onset"].astype(float), expected["onset"].astype(float)
        )
    for path in confounds:
        expected = pd.read_csv(path, sep="\t").to_numpy(float)
        np.testing.assert_allclose(read_confounds(path), expected, rtol=1e-10)


def test_our_own_tables_read_back_exactly_at_any_length(tmp_path):
    names = ["01", "NA", "-x", "'=a", "n/a", "a\tb", 'say "so"', np.nan]
    frame = pd.DataFrame({"region": names, "effect": np.arange(8) / 7, "-1": np.nan})
    text, path = format_table(frame), tmp_path / "pairs.tsv"
    path.write_text(text + text.splitlines(keepends=True)[1] * 500_000, encoding="utf-8")
    table = read_own_table(path, ["region"])
    assert len(table) == 500_008
    pd.testing.assert_frame_equal(table[:8], frame, check_dtype=False, rtol=1e-15, atol=0)
