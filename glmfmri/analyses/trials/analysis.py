"""Trial estimates as an analysis: its inputs, its plan and what is recorded of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from glmfmri.analyses.trials.compute import (
    TrialsPlan,
    as_numbers,
    fit_patterns,
    open_trial_runs,
    plan_trials,
)
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Subject, SubjectStep, Tables
from glmfmri.errors import counted
from glmfmri.glm.checks.findings import CHECK_FAILED, Checks
from glmfmri.glm.trials.estimates import Method
from glmfmri.io.tables import read_own_table
from glmfmri.notices import as_notice
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.options import NOT_FOR_TRIALS, TrialOptions, TrialsRecord, TrialTable
from glmfmri.patterns.patterns import IN_STUDY, Patterns, open_saved
from glmfmri.report.words import span
from glmfmri.results.saved import Saved
from glmfmri.runs.methods import describe_curve
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, describe_plan
from glmfmri.runs.run import Run, as_runs
from glmfmri.table import Table, decimals

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter

_MOST_CONDITIONS = 40
_DEFAULT_RESPONSE = "By default auto for the method ridge, and spm for the others."


@dataclass(frozen=True)
class TrialsInputs:
    """The runs, which a study gives already opened, and the mask."""

    runs: Sequence[Run] | Plan
    mask: Any = None


class TrialsKeywords(NamedTuple):
    estimates: TrialOptions
    model: Model


class TrialsStep(SubjectStep[TrialsPlan, Patterns, TrialsRecord]):
    title = "Trial estimates"
    inputs, keywords, options = TrialsInputs, TrialsKeywords, TrialTable
    result, record = Patterns, TrialsRecord
    without = tuple(NOT_FOR_TRIALS)
    flags = {
        "hrf": Flag(
            str,
            "Response: auto, which learns it, spm, glover, fsl, afni-gam or gamma(SHAPE, SCALE). "
            + _DEFAULT_RESPONSE,
            group="Model",
        ),
        "noise": Flag(
            Literal["auto", "ols"],
            "auto (the default) prewhitens ridge, and ols does not. lsa and lss are always ols.",
            group="Model",
        ),
    }
    tables = ("model", "confounds", "trials")

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        model = tables.options("trials").model_from(tables.options("model"))
        return {**super().depends_on(tables), "model": model}

    def given_by(self, subject: Subject) -> tuple[TrialsInputs, TrialsKeywords]:
        options = subject.tables.options("trials")
        model = options.model_from(subject.tables.options("model"))
        runs = subject.plan_runs(model, open_trial_runs)
        return TrialsInputs(runs), TrialsKeywords(options, model)

    def plan(self, inputs: TrialsInputs, keywords: TrialsKeywords) -> TrialsPlan:
        options, model = keywords
        if isinstance(inputs.runs, Plan):
            return plan_trials(inputs.runs, options, is_in_study=True)
        model = options.with_default_response(model)
        return plan_trials(open_trial_runs(inputs.runs, inputs.mask, model), options)

    def notices(self, plan: TrialsPlan) -> Sequence[str]:
        return plan.runs.notices

    def memory(self, plan: TrialsPlan) -> float:
        return plan.memory

    def main_files(self, plan: TrialsPlan) -> Iterable[str]:
        images = (stem + plan.runs.space.extension for stem in ("betas", "mask"))
        start = IN_STUDY if plan.is_in_study else ""
        return [start + name for name in ("trials.tsv", "betas.json", "checks.json", *images)]

    def compute(self, plan: TrialsPlan, progress: Progress = no_progress) -> Patterns:
        return replace(fit_patterns(plan.runs, plan.options, progress), plan=plan)

    def recorded(self, plan: TrialsPlan, result: Patterns) -> Mapping[str, Any]:
        options, components = plan.options, [run.components for run in result.runs.values()]
        chosen = {"method": options.chosen_method, "denoise": options.denoise}
        return describe_plan(plan.runs) | {
            "model": plan.runs.model.model_dump(mode="json", exclude=set(NOT_FOR_TRIALS)),
            "trials": options.model_copy(update=chosen),
            "unit": result.unit,
            "notices": (*result.notices, *result.checks.warnings),
            "response": result.response,
            "components": components if options.denoises else None,
        }

    def load(self, saved: SavedResult) -> Patterns:
        table, record = saved.output("trials"), saved.record
        # Version 0.2.0 did not record which columns hold codes, such as 007, and not numbers.
        text = read_own_table(saved.saved.path(saved.files["trials"]), table.columns)
        for name in table.select_dtypes("number"):
            if as_numbers(column := text[name]) is column:
                table[name] = column
        checks = saved.output("checks") if "checks" in saved.files else {}
        known = {"response": record.response, "checks": Checks.described_by(checks)}
        known["notices"] = tuple(n for n in record.notices if as_notice(n).code != CHECK_FAILED)
        for name in ("penalty", "latency"):
            for output in {name, f"stat-{name}_statmap"} & saved.files.keys():
                known[name] = saved.output(output)
        return open_saved(saved, table, None)._changed(**known)._made_by(self.name, record)

    def summary(self, result: Result) -> Iterator[str | Table]:
        record, space = result.record, result.space
        table = result.table if isinstance(result, Patterns) else result.output("trials")
        size = f"{counted(len(table), 'pattern')} of {space.n_columns:,} {space.noun}"
        if record.is_assembled:
            yield f"{size}, in {record.unit}, were put together in Python."
            return
        runs = counted(len(record.runs), "run")
        lags = record.trials.lags
        how = f"at lags of {span(lags)} s" if lags else f"by {record.trials.method}"
        yield f"{size} {how}, from {runs}, in {record.unit}."
        yield from learnt_sentences(record)
        conditions = table.groupby(table["trial_type"].rename("condition")).agg(
            patterns=("run", "size"),
            usable=("usable", "sum"),
            runs=("run", "nunique"),
            vif=("vif", "median"),
        )
        columns = {"vif": decimals("Median VIF", 1)}
        yield Table(conditions.reset_index(), columns=columns, most=_MOST_CONDITIONS)

    def hypotheses(self, saved: Saved) -> tuple[()]:
        return ()

    def methods(self, jobs: Sequence[Saved]) -> str:
        from glmfmri.analyses.trials.report import trials_methods

        return trials_methods([*map(SavedResult, jobs)])

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.trials.report import trials_chapter

        return trials_chapter(SavedResult(saved), place)


def learnt_sentences(record: TrialsRecord) -> Iterator[str]:
    """What was learnt of the response and of the noise."""
    if record.response is not None:
        yield describe_curve(record.response)
    if record.components is not None and any(record.components):
        yield f"Components of shared noise, {span(record.components)} per run, were removed."
        if record.has_local:
            yield "A second set of estimates, from which they were not, was saved for analysis."
    elif record.components is not None:
        yield "No component of shared noise was strong enough to remove."


STEP = TrialsStep()


@takes(TrialOptions, Model, without=NOT_FOR_TRIALS, when_omitted={"hrf": _DEFAULT_RESPONSE})
def fit_trials(
    runs: Run | Iterable[Run],
    mask: Any = None,
    method: Method | None = None,
    per: Literal["trial", "run"] = "trial",
    trials: Any = (),
    *,
    denoise: Literal["auto", "none"] = "none",
    progress: Progress = no_progress,
    **options: Any,
) -> Patterns:
    """Estimate the response to each trial or, with `per="run"`, to each condition in each run.

    `method` is "ridge" (the default per trial), "lsa" (the default per run) or "lss". `trials`
    names the conditions whose events are trials; the others stay in the model as conditions.
    `runs`, `mask` and the options of the model are as in `fit_glm`.

    Ridge learns the response unless `hrf` is given; the other methods do so with `hrf="auto"`.
    `denoise="auto"` removes the noise that voxels share. That can move a response into other
    voxels, so analyses of where information lies warn of it.

    With `lags`, in seconds from each onset, no response is fitted. A trial has a row for each lag,
    which holds the series at that time less its confounds and drift, and the table has `lag`.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(4, 100, 12), "duration": 1, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (60, 20))  # volumes by voxels
    >>> gf.fit_trials(gf.Run(bold, events, tr=2), method="lsa").data.shape
    (8, 20)
    """
    options |= {"method": method, "per": per, "trials": trials, "denoise": denoise}
    return STEP.call(TrialsInputs(as_runs(runs), mask), options, progress)
