"""The one chapter of group tests at named places."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.errors import counted
from glmfmri.group.effect_plot import effect_plot
from glmfmri.group.methods import MISFIT_NOTE
from glmfmri.group.places.blocks import value_blocks
from glmfmri.group.places.record import PlacesRecord
from glmfmri.group.places.wording import (
    PlaceTest,
    lags_in,
    model_methods,
    outcome,
    place_names,
    table_of_tests,
)
from glmfmri.report import words
from glmfmri.report.lags import plot_lags
from glmfmri.report.page import Block, Chapter, Note, Plot, Section
from glmfmri.report.regions import with_sides

if TYPE_CHECKING:
    from glmfmri.group.places.step import PlacesStep

_MOST_TESTS = 30


def places_chapter(step: "PlacesStep", result: SavedResult, place: OnPage) -> Chapter:
    """A section for each test, with its figure and its table, and then any extras."""
    record, tests = result.record, list(step.named_tests(result))
    table_of = cache(partial(step.result.table_of, result))
    sections = [
        Section(test.title, partial(_test_blocks, step, record, test, table_of))
        for test in tests[:_MOST_TESTS]
    ]
    every, summary = step.tests_of(result), f"The subjects' values in {step.noun}s."
    if tests:
        places = counted(place_names(every.drop(columns=lags_in(every))).nunique(), step.noun)
        summary = f"{counted(len(tests), 'test')} in {places}."
    of_models = model_methods(every, record, step.noun, [t.title for t in tests if t.allows_misfit])
    methods = [record.definition, *of_models, *step.sentences(record)]
    return Chapter(
        place.title,
        summary,
        [*sections, *step.extra_sections(result, place)],
        words.paragraph(dict.fromkeys(methods)),
        notices=[*record.notices],
        facts=({"Effects": record.unit} if record.unit else {}) | words.software(record),
    )


def _test_blocks(
    step: "PlacesStep", record: PlacesRecord, test: PlaceTest, table_of: Callable[[str], Any]
) -> Iterator[Block]:
    """`table_of` gives the job's tables by their names."""
    rows, effect = test.rows, record.effects.get(test.name)
    yield Note(outcome(rows, record.alpha, step.noun), "lead")
    yield from step.figures(rows, record.alpha)
    signs = "Positive effects mean {}, and negative ones {}.".format(*words.sides(test.expression))
    about = f"The test of {test.words}. {signs * bool(rows['effect'].notna().any())}".strip()
    of_table = f"{about} {test.correction(record)}."
    if lags_in(rows):
        caption = about + f" Effects are in {record.unit}." * bool(record.unit)
        caption += " Any bands are 95% intervals, which are not corrected."
        caption += f" Filled dots have a family-wise p ≤ {record.alpha:g}."
        drawn = "F" if rows["F"].notna().any() else "effect"  # an F test has no effect
        yield Plot("lags", caption, partial(plot_lags, with_sides(rows), drawn, alpha=record.alpha))
    elif effect and effect.across and (values := table_of("plotted")) is not None:
        values = values[(values["model"].fillna("") == test.model) & (values["test"] == test.name)]
        is_chosen = values["region"].nunique() < int(rows["p"].count())
        chosen = f"these {step.noun}s, of {len(rows):,}" * is_chosen
        if len(values):
            yield effect_plot(record.renamed(values), effect, test.words, record.unit, chosen)
    elif step.places == ("region",) and (values := table_of("tested")) is not None:
        values = with_sides(record.renamed(values).fillna({"contrast": "", "model": ""}))
        values = values[values["model"] == test.model]
        if effect and values["row"].max() == 1:  # the mean is over any cells and groups
            values = values.assign(contrast=test.title, group="")
        if others := words.joined(effect.adjusted_for if effect else ()):
            about += f" Unlike the table, the figure makes no allowance for {others}."
        yield from value_blocks(values, record.unit, "subject", about)
    unit = record.unit and record.unit + (effect.per if effect else "")
    if test.allows_misfit:
        yield Note(MISFIT_NOTE)
    yield table_of_tests(rows, unit, about=of_table)
