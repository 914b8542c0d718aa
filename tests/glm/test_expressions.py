import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmfmri.errors import ContrastError
from glmfmri.glm.expressions import parse_contrast, quote, split_named

NAMES = ["a", "b", "c", "face", "house", "face:rt", "calcaudio", "calcvideo", "clickaudio"]
DERIVATIVES = {"a": ["a", "a_dt"], "b": ["b", "b_dt"]}
FIR = {"a": ["a_0", "a_1"], "b": ["b_0", "b_1"]}


def parse(spec, names=NAMES):
    return parse_contrast(spec, [*names, "trans_x"], {name: [name] for name in names})


def parse_terms(spec, terms, conditions=None):
    columns = [column for basis in terms.values() for column in basis]
    return parse_contrast(spec, [*columns, "trans_x"], terms, conditions)


def rows(weights):
    return [
        {name: weight for name, weight in zip(weights.columns, row, strict=True) if weight}
        for row in weights.matrix
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("face - house", {"face": 1, "house": -1}),
        ("face-house", {"face": 1, "house": -1}),
        (" face − house\n", {"face": 1, "house": -1}),
        ("(a + b)/2 - c", {"a": 0.5, "b": 0.5, "c": -1}),
        ("2*a - b*.5 - 1/4*c", {"a": 2, "b": -0.5, "c": -0.25}),
        ("-(a - b) - -c", {"a": -1, "b": 1, "c": 1}),
        ("1e-2*a", {"a": 0.01}),
        ("a + b - b", {"a": 1}),
        ("'face' - “house”", {"face": 1, "house": -1}),
        ("face:rt - trans_x", {"face:rt": 1, "trans_x": -1}),
        ("*audio", {"calcaudio": 0.5, "clickaudio": 0.5}),
        ("calc*-*video", {"calcaudio": 0.5, "calcvideo": -0.5}),
        ("2 * *lic*", {"clickaudio": 2}),
        ('mean("c*k*o")', {"clickaudio": 1}),
        ({"a": np.float32(2), "b": -1, "c": 0}, {"a": 2, "b": -1}),
    ],
)
def test_t_contrasts(spec, expected):
    weights = parse(spec)
    assert rows(weights) == [expected]
    assert set(weights.columns) == set(expected)
    assert (weights.kind, weights.matrix.dtype) == ("t", np.float64)
    assert rows(parse(weights.text)) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > b", {"a": 1, "b": -1}),
        ("a < b", {"a": -1, "b": 1}),
        ("a > b - c", {"a": 1, "b": -1, "c": 1}),
        ("a < 0", {"a": -1}),
    ],
)
def test_a_comparison_is_a_difference(text, expected):
    assert rows(parse(text)) == [expected]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("a - b + 1", "a number stands"),
        ("a > 1", "a number stands"),
        ("1, -1", "a number stands"),
        ("a * b", "product"),
        ("a*b", "product"),
        ("a**2", "name is missing"),
        ("a / b", "can divide"),
        ("a / 0", "can divide"),
        ("a > b > c", "unexpected"),
        ("print('a')", "no condition or column 'print'"),
    ],
)
def test_constants_products_and_code_are_errors(spec, message):
    with pytest.raises(ContrastError, match=message):
        parse(spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fcae - house", "Did you mean 'face'"),
        ("face - 'House'", "Did you mean 'house'"),
        ("2*fcae", "Did you mean 'face'"),
        ({"hose": 1}, "Did you mean 'house'"),
        ("a - *smell", "matches none"),
        ("trans*", "matches none"),
        ("2a", r"Write 2\*a"),
        ("face house", "sign"),
        ("(a - b", "closing bracket"),
        ('"a - b', "never closed"),
        ("", "name is missing"),
        ("a;", "name is missing"),
        ("a - a", "zero"),
        ("0.1*a + 0.2*a - 0.3*a", "zero"),
        (["a", {"b": 0}], "zero"),
        ("a/1e999 + b", "finite"),
        ("1e200*1e200*a", "finite"),
        ({"a": np.nan}, "finite"),
        ({"a": "1"}, "Give a number"),
        ([1, -1], "must name its conditions"),
        (np.eye(2), "must name its conditions"),
        ([], "must name its conditions"),
        pytest.param("(" * 5000 + "a", "nested", id="brackets"),
        pytest.param("-" * 5000 + "a", "nested", id="signs"),
        pytest.param("a+" * 10_000 + "a", "20,000 characters", id="length"),
    ],
)
def test_errors_name_their_cause(spec, message):
    with pytest.raises(ContrastError, match=message):
        parse(spec)


@pytest.mark.parametrize("spec", ["a - b; c", "a > b, c", ["a - b", {"c": 1}], ("a - b; c",)])
def test_f_tests(spec):
    assert rows(parse(spec)) == [{"a": 1, "b": -1}, {"c": 1}]
    assert parse(spec).kind == "F"


def test_a_list_of_one_row_is_an_f_test():
    assert parse(["a"]).kind == "F"


def test_a_name_means_the_canonical_column_and_basis_means_all():
    assert rows(parse_terms("a - b", DERIVATIVES)) == [{"a": 1, "b": -1}]
    assert rows(parse_terms("a*", DERIVATIVES)) == [{"a": 1}]
    weights = parse_terms("basis(a - b)", DERIVATIVES)
    assert rows(weights) == [{"a": 1, "b": -1}, {"a_dt": 1, "b_dt": -1}]
    assert weights.kind == parse("basis(a)").kind == "F"


def test_fir_terms_need_basis_or_a_column():
    assert rows(parse_terms("basis(*)", FIR))[1] == {"a_1": 0.5, "b_1": 0.5}
    assert rows(parse_terms("a_1 - b_1", FIR)) == [{"a_1": 1, "b_1": -1}]
    for spec in ("a - b", {"a": 1, "b": -1}, "a* - b*"):
        with pytest.raises(ContrastError, match=r"Write basis\(a - b\).*'a_0', 'a_1'"):
            parse_terms(spec, FIR)


@pytest.mark.parametrize(
    ("text", "message"),
    [("basis(a) - b", "whole row"), ("basis(trans_x)", "no basis"), ("basis(a - c)", "differ")],
)
def test_misused_basis(text, message):
    with pytest.raises(ContrastError, match=message):
        parse_terms(text, DERIVATIVES | {"c": ["c"]})


def test_patterns_match_only_the_given_conditions():
    terms = {"face": ["face"], "face:rt": ["face:rt"]}
    for text in ("face*", "basis(face*)"):
        assert rows(parse_terms(text, terms, ["face"])) == [{"face": 1}]


def test_brackets_in_a_pattern_are_text():
    assert rows(parse("x[1]*", ["x[1]a", "x1a"])) == [{"x[1]a": 1}]


@pytest.mark.parametrize(
    "name", ["go-left", "parametric gain", "1", "NA", "constant", "a, b", "win (+5)", "it's", "顔"]
)
def test_any_name_works_unquoted(name):
    assert rows(parse(f"({name} + x)/2 - y", [name, "x", "y"])) == [{name: 0.5, "x": 0.5, "y": -1}]


def test_numbers_as_names():
    names = [str(k) for k in range(200)]
    assert rows(parse("(1 + 2)/2 > 0", names)) == [{"1": 0.5, "2": 0.5, "0": -1}]
    assert rows(parse("+".join(names), names)) == [dict.fromkeys(names, 1)]
    with pytest.raises(ContrastError, match="more than one reading"):
        parse("2*1", names)


def test_both_readings_are_shown_and_each_can_be_typed():
    names = ["go", "left", "go-left", "stop"]
    with pytest.raises(ContrastError, match="quotation marks") as caught:
        parse("go-left - stop", names)
    shown = str(caught.value).splitlines()[1:3]
    assert [rows(parse(text, names)) for text in shown] == [
        [{"go-left": 1, "stop": -1}],
        [{"go": 1, "left": -1, "stop": -1}],
    ]
    assert rows(parse("go - left", names)) == [{"go": 1, "left": -1}]


def test_very_many_readings_are_refused_without_listing_them():
    with pytest.raises(ContrastError, match="more than one reading"):
        parse("-".join("a" * 300), ["a", "a-a", "a-a-a"])


def test_patterns_that_match_without_end_are_refused():
    with pytest.raises(ContrastError, match="patterns match over"):
        parse("+".join("*" * 9000), [f"trial{k}" for k in range(1000)])


def test_a_slip_in_a_hyphenated_name_gets_that_name():
    with pytest.raises(ContrastError, match="Did you mean 'go-left'"):
        parse("go-lfet - stop", ["go-left", "stop"])


awkward = st.text("ab1 -+*(),;>\"'.=\n", max_size=6)


@settings(max_examples=150)
@given(st.lists(awkward, min_size=2, max_size=5, unique=True))
def test_a_quoted_name_means_just_that_name(names):
    first, second = names[:2]
    names = [*names, quote(first)]
    assert rows(parse(quote(first), names)) == [{first: 1}]
    assert rows(parse(f"{quote(first)}-{quote(second)}", names)) == [{first: 1, second: -1}]


@settings(max_examples=200)
@given(awkward, st.lists(awkward, max_size=4, unique=True))
def test_any_text_gives_weights_or_a_contrast_error(text, names):
    try:
        matrix = parse(text, ["a", *names]).matrix
    except ContrastError as error:
        assert not str(error).endswith(", ")
    else:
        assert np.isfinite(matrix).all() and matrix.any(axis=1).all()


def combine(parts):
    return st.tuples(parts, parts, st.integers(1, 9)).flatmap(
        lambda p: st.sampled_from(
            [
                (f"{p[0][0]} + {p[2]}*({p[1][0]})", p[0][1] + p[2] * p[1][1]),
                (f"{p[0][0]}-({p[1][0]})/{p[2]}", p[0][1] - p[1][1] / p[2]),
                (f"({p[0][0]} < {p[1][0]})", p[1][1] - p[0][1]),
            ]
        )
    )


@given(st.recursive(st.sampled_from(list(zip("abc", np.eye(3), strict=True))), combine))
def test_weights_follow_vector_arithmetic(case):
    text, vector = case
    (row,) = rows(parse(f"{text} + face"))
    np.testing.assert_allclose([row.get(name, 0) for name in "abc"], vector, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "name", "expression"),
    [
        ("faces = face > house", "faces", "face > house"),
        ("x=load=2 - load=1", "x", "load=2 - load=1"),
        ("face - house", "faceMinusHouse", None),
        ("*audio > *video", "allAudioGtAllVideo", None),
        ("2*a; b", "2TimesAAndB", None),
        ('"load=2"', "load=2", None),
        ("'go-left' - stop", "go-leftMinusStop", None),
    ],
)
def test_split_named(text, name, expression):
    assert split_named(text) == (name, expression or text)


@pytest.mark.parametrize("text", ["a >= b", "a => b", "a == b", "a != b", "=a", "a=", ""])
def test_an_equals_sign_in_a_comparison_does_not_name_it(text):
    with pytest.raises(ContrastError, match="NAME=EXPRESSION"):
        split_named(text)
