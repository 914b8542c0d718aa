"""Trial estimates as a step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd
from pydantic import Field

from glmfmri.analyses.step import OnPage, Subject, SubjectStep, Tables
from glmfmri.analyses.trials.fit import Patterns, fit_patterns, foresee_table, plan_trials
from glmfmri.analyses.trials.options import NOT_FOR_TRIALS, TrialOptions, check_trial_model
from glmfmri.analyses.trials.record import TrialsRecord
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, write_maps
from glmfmri.results.saved import Saved
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, describe_plan
from glmfmri.runs.run import OpenRun

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter


class TrialTable(TrialOptions):
    """The table [trials]. The study's model serves the trials too, but for what is set here."""

    smooth: Annotated[float | None, Field(ge=0)] = None
    """Smoothing for trial estimates, in mm. None by default, whatever the contrast maps use."""

    hrf: str | None = None
    """The response of a trial, if it is not that of the model. It must be a single curve."""

    def model_from(self, model: Model) -> Model:
        options = {k: v for k, v in model.given().items() if k not in NOT_FOR_TRIALS}
        options.update(smooth=self.smooth, hrf=self.hrf or model.hrf)
        for_trials = Model(**options)
        check_trial_model(for_trials)
        return for_trials


@dataclass(frozen=True)
class TrialsPlan:
    runs: Plan
    options: TrialOptions
    table: pd.DataFrame
    """The table that the patterns will have, as far as the designs tell."""
    prefix: str


def plan_betas(runs: Plan, options: TrialOptions, prefix: str = "") -> TrialsPlan:
    """`runs` is from `plan_trials`. `prefix` starts every file name, and ends in `_`."""
    return TrialsPlan(runs, options, foresee_table(runs, options), prefix)


def _without_amplitudes(runs: Sequence[OpenRun], mask: Any, model: Model) -> Plan:
    return plan_trials([run.source for run in runs], mask, model)


class TrialsStep(SubjectStep[TrialsPlan, Patterns, TrialsRecord]):
    title = "Trial estimates"
    options = TrialTable
    record = TrialsRecord
    tables = ("model", "confounds", "trials")

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        model = tables.options("trials").model_from(tables.options("model"))
        return {**super().depends_on(tables), "model": model}

    def plan(self, subject: Subject) -> TrialsPlan:
        options = subject.tables.options("trials")
        model = options.model_from(subject.tables.options("model"))
        runs = subject.plan_runs(model, _without_amplitudes)
        return plan_betas(runs, options, f"{subject.prefix}desc-trials_")

    def notices(self, plan: TrialsPlan) -> Sequence[str]:
        return plan.runs.notices

    def memory(self, plan: TrialsPlan) -> float:
        volumes = [len(design.kept) for design in plan.runs.designs]
        return plan.runs.space.n_columns * (6 * max(volumes) + 4 * sum(volumes))

    def main_files(self, plan: TrialsPlan) -> Iterable[str]:
        images = (stem + plan.runs.space.extension for stem in ("betas", "mask"))
        return [plan.prefix + name for name in ("trials.tsv", "betas.json", *images)]

    def compute(self, plan: TrialsPlan, progress: Progress = no_progress) -> Patterns:
        return fit_patterns(plan.runs, plan.options, progress, for_image=True)

    def write(
        self, plan: TrialsPlan, result: Patterns, out: Transaction, progress: Progress
    ) -> TrialsRecord:
        progress("Writing patterns", 0, 1)
        space, prefix, method = result.space, plan.prefix, plan.options.chosen_method
        sidecar = {
            "Description": "Response estimates, one for each row of the table",
            "Units": result.unit,
            "Table": f"{prefix}trials.tsv".rpartition("/")[2],
            "Method": method,
            "Per": plan.options.per,
            "Notices": list(result.notices),
        }
        maps = [Map(f"{prefix}betas", result.image, sidecar)]
        if result.penalty is not None:
            meaning = "Ridge penalty: noise variance over the variance between trials"
            image = partial(space.to_image, result.penalty)
            maps.append(Map(f"{prefix}stat-penalty_statmap", image, {"Description": meaning}))
        write_maps(out, space, maps)
        out.write_table(f"{prefix}trials.tsv", result.table)
        out.write_bytes(f"{prefix}mask{space.extension}", space.encode(space.mask_image()))
        model = plan.runs.model.model_dump(mode="json", exclude=set(NOT_FOR_TRIALS))
        described = describe_plan(plan.runs)
        described["model"] = model
        return TrialsRecord(
            **described,
            trials=plan.options.model_copy(update={"method": method}),
            unit=result.unit,
            notices=(*result.notices, *result.checks.warnings),
        )

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.trials.chapter import trials_chapter

        return trials_chapter(saved, place)


STEP = TrialsStep()
