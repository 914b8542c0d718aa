"""Trial estimates in a report: their chapter and their methods text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from glmfmri.analyses.trials.analysis import STEP, learnt_sentences
from glmfmri.engine.chapter import standard_chapter
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.glm.response import SubjectResponse
from glmfmri.patterns.options import TrialsRecord
from glmfmri.report.charts import plot_trials
from glmfmri.report.page import Block, Chapter, Plot, Section
from glmfmri.report.responses import plot_learnt_response
from glmfmri.report.timing import add_timing
from glmfmri.report.words import joined, paragraph
from glmfmri.runs.learning import curves_table
from glmfmri.runs.methods import describe_curve, event_methods
from glmfmri.runs.record import data_methods
from glmfmri.table import Table

_TRIALS = {
    "lsa": "ordinary least squares, with all of them in one model (LS-A)",
    "lss": "ordinary least squares, with each trial fitted against the sum of the others (LS-S; "
    "Mumford et al., 2012)",
    "ridge": "ridge regression towards each run's common response, with each voxel's penalty "
    "chosen by marginal likelihood",
}


def trials_chapter(result: SavedResult, place: OnPage) -> Chapter:
    """The estimates by condition, any learnt response, and the checks."""
    record, table = result.record, result.output("trials")
    if record.is_assembled:
        return Chapter(place.title, str(next(STEP.summary(result))), [], "")
    checks = result.output("checks") if "checks" in result.files else {}
    findings = checks.get("findings", [])
    sections = [Section("Estimates", partial(_estimates, result, table), is_check=True)]
    if record.response is not None and record.response.learnt:
        sections.append(Section("Learnt response", partial(_response, record.response)))
    add_timing(sections, checks)
    return replace(
        standard_chapter(STEP, result.saved, place),
        sections=sections,
        checks=[(f["level"], f["message"]) for f in findings if f["level"] != "warning"],
    )


def _response(subject: SubjectResponse) -> Iterator[Block]:
    caption = f"The learnt response to a brief event. {describe_curve(subject)}"
    curves = curves_table(subject, no_voxels := np.empty(0))
    yield Plot("response", caption, partial(plot_learnt_response, curves, no_voxels, ""))


def _estimates(result: SavedResult, table: pd.DataFrame) -> Iterator[Block]:
    yield from (part for part in STEP.summary(result) if isinstance(part, Table))
    caption = (
        "Each estimate's variance inflation (VIF): how much noisier it is than if its response "
        "stood alone. Decoding leaves out those that are not usable."
    )
    yield Plot("inflation", caption, partial(plot_trials, table))


def trials_methods(results: Sequence[SavedResult]) -> str:
    """For one subject or several. What was learnt of each is given only for one."""
    runs = [run for result in results for run in result.record.runs]
    record = results[0].record.model_copy(update={"runs": runs})
    table = pd.concat(result.output("trials") for result in results)
    return paragraph([*data_methods(record), *_sentences(record, table, len(results) == 1)])


def _sentences(record: TrialsRecord, table: pd.DataFrame, is_of_one: bool) -> Iterator[str]:
    fixed_response, *about_events = event_methods(record.model)
    yield from about_events
    if lags := record.trials.lags:
        yield (
            "Confounds and drift were regressed out, and each series was interpolated linearly at "
            f"{', '.join(f'{lag:g}' for lag in lags)} s from each trial's onset."
        )
        if record.trials.per == "run":
            yield "Each condition's trials were averaged within each run."
        return
    if record.response is None:
        yield fixed_response
    else:
        yield (
            "Events were modelled with SPM's double-gamma curve, with a latency, width and "
            "undershoot for the subject and a shrunk latency for each series. These were learnt "
            "with all trials as one condition, and so without labels."
        )
    if record.components is not None:
        yield (
            "Shared noise was sought, without labels, in the principal components of the residuals "
            "of voxels that showed no response."
        )
    if is_of_one:
        yield from learnt_sentences(record)
    if record.trials.trials:
        yield f"The trials were the events of {joined(record.trials.trials, 30)}."
    method, per_run = record.trials.chosen_method, record.trials.per == "run"
    what = "condition in each run" if record.trials.by_condition else "trial"
    yield f"A response was estimated for each {what} by {_TRIALS[method]}."
    if per_run and method != "lsa":
        yield "Each condition's usable trials were averaged within each run."
    yield f"Of {len(table):,} estimates, in {record.unit}, {table['usable'].sum():,} were usable."
