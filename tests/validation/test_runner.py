"""The validations' limits, their page, and the runner's list."""

import re

import numpy as np
import pytest

from validation import page, runner
from validation.page import Default, Section, publish
from validation.rates import Verdict


@pytest.mark.parametrize(("rate", "holds"), [(0.05, True), (0.1, False)])
def test_a_verdict_passes_a_nominal_rate_and_fails_twice_that(rng, rate, holds):
    of_studies, of_places = Verdict(), Verdict()
    of_studies.rate("studies", rng.random(1000) < rate, 0.05)
    of_places.spread_rate("places", rng.exponential(rate, 200), 0.05, places=500)
    assert (not of_studies.missed(), not of_places.missed()) == (holds, holds)


@pytest.mark.parametrize(("rate", "holds"), [(0.039, True), (0.02, False)])
def test_a_floor_allows_for_the_standard_error(rng, rate, holds):
    verdict = Verdict()
    verdict.spread_rate("places", rng.exponential(rate, 200), 0.05, places=500, least=0.04)
    assert (not verdict.missed()) == holds


def test_publishing_replaces_only_a_sections_own_text_and_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "DOCS", tmp_path / "docs")
    path = tmp_path / "validation.md"
    path.write_text("# Validation\n\n<!-- begin defaults -->\n<!-- end defaults -->\n")
    for name, title, rate in [
        ("a", "Some, too", 0.9),
        ("b", "Some", 0.04),
        ("a", "Some, too", 0.05),
    ]:
        default = Default(name, "Noise", (rate, 0.001, np.nan))
        publish(name, Section(f"## {title}\n\nIt is {rate}.", [default], ["a miss"]), path)
    text = path.read_text()
    assert re.findall(r"^\| [ab] .*", text, re.MULTILINE) == [
        "| a | Noise | 5.0 | 0.10 |  | [Some, too](#some-too) |",
        "| b | Noise | 4.0 | 0.10 |  | [Some](#some) |",
    ]
    assert re.findall(r"It is (.*)\.", text) == ["0.05", "0.04"] and "a miss" not in text


def test_the_runner_lists_every_validation():
    modules = (page.DOCS.parent / "validation").glob("*.py")
    names = [path.stem for path in modules if "\ndef validate()" in path.read_text("utf-8")]
    assert sorted(names) == sorted(runner.VALIDATIONS)
