"""The chapter of trial estimates."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from glmfmri.analyses.step import OnPage
from glmfmri.analyses.trials.methods import trials_methods
from glmfmri.analyses.trials.record import TrialsRecord
from glmfmri.io.tables import read_table
from glmfmri.report import words
from glmfmri.report.charts import plot_trials
from glmfmri.report.page import Block, Chapter, Plot, Section, Table
from glmfmri.results.saved import Saved

_MOST_CONDITIONS = 40


def trials_chapter(saved: Saved, place: OnPage) -> Chapter:
    record = saved.record(TrialsRecord)
    table = read_table(saved.path(saved.prefix_of("trials.tsv") + "trials.tsv"))
    table = table[["run", "trial_type", "vif", "usable"]].astype({"run": int, "vif": float})
    table["usable"] = table["usable"].str.casefold() == "true"
    return Chapter(
        place.title,
        f"{words.count(len(table), 'pattern')} from {words.count(len(record.runs), 'run')}, "
        f"by {record.trials.method}, in {record.unit}.",
        [Section("Estimates", partial(_estimates, table))],
        trials_methods(record, len(table), int(table["usable"].sum())),
        notices=list(record.notices),
        facts={
            "Model": words.settings(record.trials, record.model),
            **words.mask(record.mask),
            **words.software(record),
        },
    )


def _estimates(table: pd.DataFrame) -> Iterator[Block]:
    groups = [*table.groupby("trial_type")]
    rows = [
        [
            str(name),
            *map(words.number, (len(trials), trials["usable"].sum(), trials["run"].nunique())),
            words.number(trials["vif"].median(), 1),
        ]
        for name, trials in groups[:_MOST_CONDITIONS]
    ]
    caption = f"The first {len(rows)} of {len(groups):,} conditions." if groups[len(rows) :] else ""
    yield Table(["Condition", "Patterns", "Usable", "Runs", "Median VIF"], rows, caption)
    caption = (
        "Each estimate's variance inflation (VIF): how much noisier it is than if its response "
        "stood alone. Decoding leaves out those that are not usable."
    )
    yield Plot("inflation", caption, partial(plot_trials, table))
