import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import DesignError


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("1", ""),
        ("~ 1 + age", "age"),
        ("0 + group", "group"),
        ("group - 1", "group"),
        ("a*b + c", "a b c a:b"),
        ("(a + b):c + b:a + a:b", "a:c b:c b:a"),
        ("a * (b + c)", "a b c a:b a:c"),
        ("`IQ(full)` + ses-id", "IQ(full) ses-id"),
    ],
)
def test_terms(text, terms):
    assert [":".join(term) for term in parse_formula(text).terms] == terms.split()


def test_factors_are_marked():
    assert parse_formula("C(site) * factor(dose) + age").factors == {"site", "dose"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "column is missing"),
        ("age +", "column is missing"),
        ("(a + b", "closing bracket"),
        ("np.log(age)", "is not known"),
        ("__import__('os')", "is not known"),
        ("effect ~ age", "maps are the outcome"),
        ("age * (1|subject)", "stands alone"),
        ("a*b*c*d*e", "over 4 columns"),
        ("(" * 50 + "a" + ")" * 50, "nested"),
        ("a+" * 2000, "at most"),
    ],
)
def test_errors_name_the_cause(text, complaint):
    with pytest.raises(DesignError, match=complaint):
        parse_formula(text)


@given(st.text("ab1C+*:()`'~- ", max_size=14))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(DesignError):
        terms = parse_formula(text).terms
        assert len({frozenset(term) for term in terms}) == len(terms)
