"""The one chapter of group tests at named places."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

import pandas as pd

from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.errors import counted
from glmfmri.group.places.blocks import value_blocks
from glmfmri.group.places.wording import (
    each_test,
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

_MOST_MODELS = 20


def places_chapter(step: "PlacesStep", result: SavedResult, place: OnPage) -> Chapter:
    """A section for each model with its tests and the subjects' values, and then any extras."""
    record, tests = result.record, step.tests_of(result)
    of_models = defaultdict(list)
    for model, title, rows in each_test(tests, step.apart):
        of_models[model].append((title, rows))
    tested = cache(partial(step.result.table_of, result, "tested"))

    def blocks(model: str) -> Iterator[Block]:
        for title, rows in of_models[model]:
            yield Note(f"Test of {title}. {outcome(rows, record.alpha, step.noun)}", "lead")
            yield from step.figures(rows, record.alpha)
            if lags_in(rows):
                caption = f"Filled dots have a family-wise p ≤ {record.alpha:g}."
                draw = partial(plot_lags, with_sides(rows), _drawn(rows), alpha=record.alpha)
                yield Plot(title, caption, draw)
            yield table_of_tests(rows, record.unit)
        has_lags = lags_in(of_models[model][0][1])
        if step.places == ("region",) and not has_lags and (values := tested()) is not None:
            values = with_sides(values.fillna({"contrast": "", "model": ""}))
            yield from value_blocks(values[values["model"] == model], record.unit, "subject")

    sections = [
        Section(f"In {step.noun}s: {model}" if model else "Tests", partial(blocks, model))
        for model in list(of_models)[:_MOST_MODELS]
    ]
    summary = f"The subjects' values in {step.noun}s."
    if of_models:
        n_tests, n_places = sum(map(len, of_models.values())), place_names(tests).nunique()
        summary = f"{counted(n_tests, 'test')} in {counted(n_places, step.noun)}."
    methods = [record.definition, *model_methods(tests, record, step.noun), *step.sentences(record)]
    return Chapter(
        place.title.replace(step.title, f"{step.title} {record.name}".strip(), 1),
        summary,
        [*sections, *step.extra_sections(result, place)],
        words.paragraph(methods),
        notices=[*record.notices],
        facts=({"Effects": record.unit} if record.unit else {}) | words.software(record),
    )


def _drawn(rows: pd.DataFrame) -> str:
    """The column that stands for a test in a figure. An F test has no effect."""
    return "F" if rows["F"].notna().any() else "effect"
