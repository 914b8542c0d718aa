"""A chapter of a group's page: every run's quality, and who was excluded."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.analyses.quality.analysis import EVENTS, TABLE, QualityRecord
from glmfmri.engine.step import OnPage
from glmfmri.errors import counted
from glmfmri.io.entities import spell
from glmfmri.io.tables import read_table
from glmfmri.report import words
from glmfmri.report.page import Block, Chapter, Plot, Section
from glmfmri.report.style import BLUE, FONT, RED, WIDTH, label_axes, literal, new_figure, place
from glmfmri.results.saved import Saved
from glmfmri.runs.exclusion import Rules
from glmfmri.table import NONE, Link, Table, decimals

_SHOWN = {
    "mean_fd": decimals("Mean FD (mm)", 2),
    "censored": decimals("Censored (%)", 0),
    "outlying": decimals("Outlying", 0),
    "tsnr": decimals("Temporal SNR", 0),
    "coverage": decimals("Coverage (%)", 0),
}
_MOST_LABELS, _MOST_CONDITIONS = 60, 12


def quality_chapter(saved: Saved, where: OnPage) -> Chapter:
    record, table = saved.record(QualityRecord), read_table(saved.path(TABLE))
    counts = [column for column in table if column.startswith(EVENTS)]
    table = table.astype(dict.fromkeys([*_SHOWN, *counts], float))
    table[["censored", "coverage"]] *= 100
    table["excluded"] = table["excluded_by"].notna()
    kept = table[~table["excluded"]]
    sections = [Section("Quality of each run", partial(_overview, table, record), is_check=True)]
    if counts:
        events = partial(_events, table, counts)
        sections.append(Section("Events in each run", events, is_open=False, is_check=True))
    summary = f"{_runs_of(kept)} were analysed, and {len(table) - len(kept)} excluded."
    methods = words.paragraph(_methods(table, record))
    return Chapter(where.title, summary, sections, methods, facts=words.software(record))


def _runs_of(table: pd.DataFrame) -> str:
    subjects = counted(table["participant_id"].nunique(), "subject")
    return f"{counted(len(table), 'run')} of {subjects}"


def _methods(table: pd.DataFrame, record: QualityRecord) -> Iterator[str]:
    kept = table[~table["excluded"]]
    yield f"The dataset had {_runs_of(table)}."
    for name, definition in record.summaries.items():
        yield f"Over a subject's events, {name} was {definition}."
    for rule, excluded in table.groupby("excluded_by"):
        if rule != "min_events":
            whose = words.joined(excluded["participant_id"].unique(), 50)
            verb = "was" if len(excluded) == 1 else "were"
            reason = record.rules.reason(str(rule))
            yield f"{counted(len(excluded), 'run')} ({whose}) {verb} excluded for {reason}."
    for name, few in record.too_few_events.items():
        reason = record.rules.reason("min_events")
        yield f"The test of {name} left out {words.joined(few, 50)}, for {reason}."
    used = set(table["excluded_by"]) | ({"min_events"} if record.too_few_events else set())
    if idle := [record.rules.reason(r) for r, v in record.rules if v is not None and r not in used]:
        yield f"Nothing had to be excluded for {' or for '.join(idle)}."
    if table["excluded"].any():
        yield f"That left {_runs_of(kept)}."
    elif not idle and not record.too_few_events:
        yield "None was excluded."
    if kept["mean_fd"].notna().any():
        motion = kept["mean_fd"]
        yield (
            f"Mean framewise displacement in the analysed runs was {motion.mean():.2f} mm (range "
            f"{motion.min():.2f} to {motion.max():.2f}), and {kept['censored'].mean():.1f}% "
            "of their volumes were censored."
        )


def _names(table: pd.DataFrame) -> pd.DataFrame:
    """Each row's subject, linked to their page, and what tells the run from their others."""
    labels = table.loc[:, :"volumes"].iloc[:, 1:-1].rename(columns={"session": "ses"})
    labels = labels.loc[:, labels.nunique(dropna=False) > 1]
    runs = [spell(dict(row.dropna())).replace("_", " ") or NONE for _, row in labels.iterrows()]
    subjects = [Link(name, quote(f"./{name}.html")) for name in table["participant_id"]]
    return pd.DataFrame({"subject": subjects, "run": runs}, table.index)


def _overview(table: pd.DataFrame, record: QualityRecord) -> Iterator[Block]:
    figures = table[[*_SHOWN]].dropna(axis=1, how="all")
    caption = "Each point is a run. Crosses are excluded runs, and dashed lines the limits."
    yield Plot("quality", caption, partial(_plot, table, list(figures), record.rules))
    remarks = table[["excluded_by", "too_few_events_for", "warnings"]].dropna(axis=1, how="all")
    yield Table(
        pd.concat([_names(table), figures, remarks.fillna("")], axis=1),
        "Temporal SNR is the median over voxels of the mean over the "
        "residuals' standard deviation. Coverage is the share of the voxels that at least half of "
        f"the subjects have. {TABLE} has every figure. `glmfmri report` draws any subject's page "
        "that is not there yet.",
        _SHOWN,
        flagged=(table["excluded"] | table["warnings"].notna()).tolist(),
        is_sortable=True,
    )


def _events(table: pd.DataFrame, counts: list[str]) -> Iterator[Block]:
    shown = {name: decimals(name.removeprefix(EVENTS), 0) for name in counts[:_MOST_CONDITIONS]}
    caption = "Events whose response has an uncensored volume around its peak."
    if len(counts) > len(shown):
        caption += f" {TABLE} has {len(counts) - len(shown)} more conditions."
    yield Table(_names(table).join(table[[*shown]]), caption, shown, is_sortable=True)


def _plot(table: pd.DataFrame, shown: list[str], rules: Rules) -> Figure:
    """A panel for each of the `shown` columns, with subjects across and a point for each run."""
    positions, subjects = pd.factorize(table["participant_id"])
    ticks = np.arange(0, len(subjects), -(-len(subjects) // _MOST_LABELS))
    censored = None if rules.max_censored is None else 100 * rules.max_censored
    limits = {"mean_fd": rules.max_mean_fd, "censored": censored}
    excluded, height = table["excluded"].to_numpy(), 1.15
    figure = new_figure(WIDTH, 0.8 + height * len(shown))
    for row, column in enumerate(reversed(shown)):
        axes = place(figure, 0.8, 0.75 + height * row, WIDTH - 0.9, height - 0.17)
        kept, left_out = table[column].mask(excluded), table[column].where(excluded)
        axes.plot(positions, kept, "o", color=BLUE, markersize=4, alpha=0.7, clip_on=False)
        axes.plot(positions, left_out, "x", color=RED, clip_on=False)
        if (limit := limits.get(column)) is not None:
            axes.axhline(limit, color=RED, linestyle="--", linewidth=0.8)
        axes.set_xlim(-0.7, len(subjects) - 0.3)
        axes.set_ylim(0, max(1.08 * axes.get_ylim()[1], 0.1 if column == "mean_fd" else 3))
        label_axes(axes, y=_SHOWN[column].title)
        labels = ["" if row else literal(subjects[k], 10) for k in ticks]
        axes.set_xticks(ticks, labels, rotation=90, fontsize=FONT - 1)
    return figure
