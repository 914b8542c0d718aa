"""A row for each run of a study, from the subjects' fits and the logs of their runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from glmfmri.analyses.fit.saved import VOLUMES, SavedFit
from glmfmri.design.strategies import DISPLACEMENT
from glmfmri.engine.cohort import Cohort, CohortJob, CohortStep, SubjectMap
from glmfmri.engine.grouping import grouped
from glmfmri.engine.step import OnPage
from glmfmri.io.entities import spell
from glmfmri.io.maps import read_maps
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Tsv, write_outputs
from glmfmri.results.provenance import AS_SAVED, Provenance, describe_software
from glmfmri.results.roles import prefix_of_job
from glmfmri.results.saved import Saved
from glmfmri.runs.exclusion import BY_NAME, Rules, figures_of

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter

TABLE = "quality.tsv"
EVENTS = "events_"
"""Starts the name of the column that counts a condition's events."""

_FIGURES = ["volumes", "mean_fd", "max_fd", "censored", "outlying", "tsnr", "coverage"]


class QualityRecord(Provenance):
    rules: Annotated[Rules, AS_SAVED]
    too_few_events: dict[str, list[str]]
    """By contrast, the subjects whom min_events leaves out of it."""
    summaries: dict[str, str] = Field(default_factory=dict)
    """What each figure of [summaries] is, in words."""


class Quality(CohortStep[Cohort, pd.DataFrame, QualityRecord]):
    title = "Quality and exclusions"
    options = Rules
    record = QualityRecord

    def jobs(self, cohort: Cohort) -> Iterator[CohortJob[Cohort]]:
        fits, excluded, read = _fits(cohort), cohort.excluded, ("checks.json", VOLUMES)
        sources = [(saved, name) for saved in fits for name in saved.files if name.endswith(read)]
        verdicts = [run.model_dump() for run in excluded.runs], _too_few_events(cohort)
        states = [(saved.study.fingerprint, saved in excluded.jobs) for saved in fits]
        summaries = list(cohort.tables.options("summaries").items())
        yield CohortJob(cohort, sources, (dict(excluded.rules), verdicts, states, summaries))

    def compute(self, plan: Cohort, progress: Progress = no_progress) -> pd.DataFrame:
        progress("Reading the runs' quality", 0, 1)
        return quality_table(plan)

    def write(
        self, plan: Cohort, result: pd.DataFrame, out: Transaction, progress: Progress
    ) -> QualityRecord:
        write_outputs(out, Space(np.zeros(0, bool)), [Tsv("quality", result, name="quality")])
        rules, too_few = Rules(**dict(plan.excluded.rules)), _too_few_events(plan)
        said = {name: one.definition for name, one in plan.tables.options("summaries").items()}
        software = describe_software()
        return QualityRecord(**software, rules=rules, too_few_events=too_few, summaries=said)

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.quality.report import quality_chapter

        return quality_chapter(saved, place)


def _fits(cohort: Cohort) -> list[Saved]:
    return [saved for saved in (*cohort.jobs, *cohort.excluded.jobs) if saved.step == "fit"]


def _too_few_events(cohort: Cohort) -> dict[str, list[str]]:
    return grouped(dict.fromkeys((one.offer.name, one.subject) for one in cohort.excluded.maps))


def _maps_by_run(maps: Sequence[SubjectMap]) -> dict[str, list[str]]:
    """The names of the maps that each run went into."""
    pairs = ((run, member.offer.name) for member in maps for run in _runs_of(member.saved))
    return grouped(dict.fromkeys(pairs))


def _runs_of(saved: Saved) -> dict[str, dict[str, str]]:
    """The entities of a job's runs, by the runs' names."""
    return {spell(run["entities"]): run["entities"] for run in saved.study.inputs}


def quality_table(cohort: Cohort) -> pd.DataFrame:
    """Each run's entities, its figures, why it is excluded, its warnings and its events.

    A run that was excluded before it was fitted has only the figures of its confounds.
    """
    fits, logs = _fits(cohort), {spell(run.entities): run for run in cohort.excluded.runs}
    entities = {name: run.entities for name, run in logs.items()}
    fitted: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for saved, coverage in zip(fits, _coverage(fits), strict=True):
        entities |= _runs_of(saved)
        for name, figures in zip(_runs_of(saved), _figures(SavedFit(saved), coverage), strict=True):
            fitted[name].append(figures)
    rules = {name: BY_NAME for saved in cohort.excluded.jobs for name in _runs_of(saved)}
    verdicts = rules | {name: run.excluded_by for name, run in logs.items()}
    lacking, kept = _maps_by_run(cohort.excluded.maps), _maps_by_run(cohort.maps)
    rows, summaries = [], cohort.tables.options("summaries")
    for name in sorted(entities):
        has_too_few = name in lacking and name not in kept
        rule = verdicts.get(name) or ("min_events" if has_too_few else None)
        row = logs[name].model_dump(include={"mean_fd", "censored"}) if name in logs else {}
        if summaries and name in logs and logs[name].totals:
            row = figures_of([logs[name]], summaries)
        row |= {"excluded": rule is not None, "excluded_by": rule}
        row["too_few_events_for"] = ", ".join(lacking.get(name, ())) or None
        rows.append(row | _joined(fitted[name]))
    table, labels = pd.DataFrame(rows), pd.DataFrame(entities[name] for name in sorted(entities))
    labels["sub"] = "sub-" + labels["sub"]
    measures = table.reindex(columns=_FIGURES).astype(float).round(4)
    counts = table[sorted(column for column in table if column.startswith(EVENTS))]
    parts = [
        labels.rename(columns={"sub": "participant_id", "ses": "session"}),
        measures.astype({"volumes": "Int64", "outlying": "Int64"}),
        table.reindex(columns=["excluded", "excluded_by", "too_few_events_for", "warnings"]),
        counts[measures["volumes"].notna()].fillna(0).astype("Int64"),
        table.reindex(columns=list(summaries)).astype(float).round(4),
    ]
    return pd.concat(parts, axis=1)


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """One run's figures, from each hemisphere or space that it was fitted in."""
    if not parts:
        return {}
    means = pd.DataFrame(parts, columns=["tsnr", "coverage"], dtype=float).mean()
    checks = dict.fromkeys(check for part in parts for check in part["warnings"])
    return {**parts[0], **means, "warnings": ", ".join(checks) or None}


def _figures(fit: SavedFit, coverage: float) -> Iterator[dict[str, Any]]:
    """The figures of each of a fit's runs. The first release recorded no `quality`."""
    warnings = [finding for finding in fit.checks["findings"] if finding["level"] == "warning"]
    for number, volumes in enumerate(fit.volumes, 1):
        figures: dict[str, Any] = {"volumes": len(volumes), "coverage": coverage}
        figures |= {"censored": volumes["censored"].mean(), "outlying": volumes["outlying"].sum()}
        figures["warnings"] = [w["check"] for w in warnings if not w["runs"] or number in w["runs"]]
        if DISPLACEMENT in volumes:
            moves = volumes[DISPLACEMENT][1:]
            figures |= {"mean_fd": moves.mean(), "max_fd": moves.max()}
        if fit.record.quality:
            quality = fit.record.quality[number - 1]
            figures |= {"tsnr": quality.tsnr, "coverage": coverage * quality.tested}
            figures |= {EVENTS + name: count for name, count in quality.events.items()}
        yield figures


def _coverage(fits: Sequence[Saved]) -> list[float]:
    """Each fit's share of the voxels that lie in at least half of the masks on its grid."""
    masks: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    totals: dict[str, np.ndarray] = {}
    for index, saved in enumerate(fits):
        space = read_maps(saved.image(f"{prefix_of_job(saved.job)}mask")).space
        grid = f"{saved.entities['task']} {space.layout}"
        masks[grid][index] = np.packbits(space.mask)
        totals[grid] = totals.get(grid, 0) + space.mask.astype(np.int32)
    shares: dict[int, float] = {}
    for grid, on_grid in masks.items():
        usual = np.packbits(totals[grid] >= len(on_grid) / 2)
        size = max(np.bitwise_count(usual).sum(), 1)
        shares |= {k: np.bitwise_count(mask & usual).sum() / size for k, mask in on_grid.items()}
    return [float(shares[index]) for index in range(len(fits))]


STEP = Quality()
