"""Rules that leave runs and subjects out of a study, and the measures that they judge by."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from glmfmri.design.queries import names_in, parse_query, query_rows
from glmfmri.errors import InputError, OptionError, listing, suggestion
from glmfmri.io.entities import spell
from glmfmri.options import Options
from glmfmri.results.provenance import Record
from glmfmri.runs.summaries import FIGURES, Summary

BY_NAME = "exclude"
"""Stands in for a rule, for a run that the option exclude names."""


class RunMeasures(Record):
    """What is known of a run before it is fitted, and the rule that leaves it out, if any."""

    entities: dict[str, str]
    mean_fd: float | None = None
    """Mean framewise displacement in mm, over all volumes but the first."""
    censored: float | None = None
    """The share of its volumes that [confounds] censors."""
    totals: dict[str, tuple[float, int]] = Field(default_factory=dict)
    """By the definition of each of [summaries], its sum over the events and their number."""
    excluded_by: str | None = None
    stamp: str = ""
    """What the measures were taken from, so that they need not be taken again."""


def figures_of(runs: Sequence[RunMeasures], summaries: Mapping[str, Summary]) -> dict[str, float]:
    """The `FIGURES` and the `summaries` of these runs together. What is not known is NaN.

    Runs count equally in motion and censoring, and events count equally in a summary.
    """
    means = np.array([(run.mean_fd, run.censored) for run in runs], float).mean(axis=0)
    figures = dict(zip(FIGURES, (*means, len(runs)), strict=True))
    for name, summary in summaries.items():
        if lacking := [spell(run.entities) for run in runs if summary.definition not in run.totals]:
            raise InputError(
                f"The summary {name!r} is not known for {listing(lacking, 5)}. Run the participant "
                "level again, or give --derivatives."
            )
        total, count = np.sum([run.totals[summary.definition] for run in runs], axis=0)
        figures[name] = total / count if count else np.nan
    return figures


class Rules(Options):
    """The table [exclude]. Nothing is excluded by default."""

    max_mean_fd: Annotated[float, Field(gt=0)] | None = None
    """Leave out a run whose mean framewise displacement is higher, in mm."""

    max_censored: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Leave out a run that has a larger share of its volumes censored, as in 0.25."""

    max_subject_mean_fd: Annotated[float, Field(gt=0)] | None = None
    """Leave out a subject whose remaining runs have a higher mean displacement, in mm."""

    runs: str | None = None
    """Leave out a run that meets this query of mean_fd, censored and the [summaries], as in
    "accuracy < 0.6"."""

    subjects: str | None = None
    """Leave out a subject whose remaining runs together meet this query. It may use n_runs too."""

    min_runs: Annotated[int, Field(ge=1, strict=True)] | None = None
    """Leave out a subject who has fewer runs left, of a task and session."""

    min_events: Annotated[int, Field(ge=1, strict=True)] | None = None
    """Leave a subject out of a contrast's group test if one of its conditions has fewer events."""

    @property
    def judge_runs(self) -> bool:
        return any(value is not None for name, value in self if name != "min_events")

    def check(self, summaries: Mapping[str, Summary]) -> None:
        """Raise if a query cannot be read, or names anything but the figures and `summaries`."""
        known = [*FIGURES, *summaries]
        for query in filter(None, (self.runs, self.subjects)):
            for name in set(names_in(parse_query(query))).difference(known):
                raise OptionError(
                    f"In [exclude], {name!r} is no figure. Define it under [summaries]. "
                    f"{suggestion(name, known)}"
                )

    def applied_to(
        self, runs: Sequence[RunMeasures], summaries: Mapping[str, Summary] = {}
    ) -> list[RunMeasures]:
        """One subject's runs, each with the first rule that leaves it out."""
        verdicts = [
            BY_NAME if run.excluded_by == BY_NAME else self._of_run(run, summaries) for run in runs
        ]
        kept = [run for run, verdict in zip(runs, verdicts, strict=True) if verdict is None]
        of_subject = self._of_subject(kept, summaries) if kept else None
        return [
            run.model_copy(update={"excluded_by": verdict or of_subject})
            for run, verdict in zip(runs, verdicts, strict=True)
        ]

    def reason(self, rule: str) -> str:
        """A rule in words that follow "for" or "because of"."""
        limit = getattr(self, rule, None) or 0
        if isinstance(limit, str):
            return f"a {rule.removesuffix('s')} with {limit}"
        return {
            "max_mean_fd": f"a mean framewise displacement above {limit:g} mm",
            "max_censored": f"more than {100 * limit:g}% of volumes censored",
            "max_subject_mean_fd": f"a subject's mean framewise displacement above {limit:g} mm",
            "min_runs": f"fewer than {limit} usable runs",
            "min_events": f"fewer than {limit} events in a condition",
            BY_NAME: "being named in the model",
        }[rule]

    def _of_run(self, run: RunMeasures, summaries: Mapping[str, Summary]) -> str | None:
        if self.max_mean_fd is not None and _displacement(run) > self.max_mean_fd:
            return "max_mean_fd"
        if self.max_censored is not None and (run.censored or 0) > self.max_censored:
            return "max_censored"
        return "runs" if self.runs and _meets(self.runs, [run], summaries) else None

    def _of_subject(
        self, kept: Sequence[RunMeasures], summaries: Mapping[str, Summary]
    ) -> str | None:
        limit = self.max_subject_mean_fd
        if limit is not None and fmean(map(_displacement, kept)) > limit:
            return "max_subject_mean_fd"
        if self.subjects and _meets(self.subjects, kept, summaries):
            return "subjects"
        return "min_runs" if len(kept) < (self.min_runs or 0) else None


def _meets(query: str, runs: Sequence[RunMeasures], summaries: Mapping[str, Summary]) -> bool:
    (truth,) = query_rows(pd.DataFrame([figures_of(runs, summaries)]), query, "figures")
    if np.isnan(truth):
        raise InputError(
            f"[exclude] asks whether {query}, and {spell(runs[0].entities)} has no value for that. "
            "Leave it out with --exclude, or change the rule."
        )
    return bool(truth)


def _displacement(run: RunMeasures) -> float:
    if run.mean_fd is None:
        raise InputError(
            f"[exclude] judges by head motion, and {spell(run.entities)} has no readable confounds "
            "that give it. Restore them, leave the run out with --exclude, or remove the rule."
        )
    return run.mean_fd
