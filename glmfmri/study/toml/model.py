"""Designs from events tables and a confound strategy, and contrasts from expressions."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from glmfmri.analyses.fit.contrasts import Request, share_contrasts
from glmfmri.design.strategies import Chosen, Strategy, apply_strategy
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.io.sidecars import read_metadata
from glmfmri.io.tables import read_confounds
from glmfmri.notices import Notice
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan
from glmfmri.runs.run import OpenRun, Run, open_run
from glmfmri.study.model import StudyModel
from glmfmri.study.units import Unit


class TomlModel(StudyModel):
    def request(self, unit: Unit, plan: Plan) -> Request:
        return share_contrasts(self.contrasts, plan.designs)

    def open_runs(self, unit: Unit, model: Model) -> tuple[Model, list[OpenRun | str]]:
        chosen: list[Chosen | str | None] = []
        for files in unit.runs:
            try:
                chosen.append(_confounds(files, unit, self.confounds, model.confound_columns))
            except GlmfmriError as error:
                chosen.append(str(error))
        model = _given_the_confounds(model, [each for each in chosen if not isinstance(each, str)])
        runs: list[OpenRun | str] = []
        for files, confounds in zip(unit.runs, chosen, strict=True):
            faults = [confounds] if isinstance(confounds, str) else []
            try:
                if isinstance(confounds, str):  # the rest is checked even so
                    _open(files, None, self, model.model_copy(update={"confound_columns": ()}))
                else:
                    opened = _open(files, confounds, self, model)
            except GlmfmriError as error:
                faults.append(str(error))
            runs.append(" ".join(faults) if faults else opened)
        return model, runs


def read_toml(text: str) -> TomlModel:
    try:
        return TomlModel().updated(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        where = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(where[1]) - 1][:100]) if where else ""
        raise InputError(
            f"It is not valid TOML: {error}{line}. Write text in straight quotation marks, "
            'as in hrf = "spm", numbers with a decimal point, and true or false in lower case. '
            "Give each table and each name once, and put a name with spaces in quotation marks."
        ) from None


def _confounds(
    files: RunFiles, unit: Unit, strategy: Strategy, also: Sequence[str]
) -> Chosen | None:
    if files.confounds is not None:
        sidecars = [files.confounds_sidecar] if files.confounds_sidecar and strategy.compcor else []
        return apply_strategy(
            read_confounds(files.confounds), strategy, read_metadata(sidecars), also
        )
    expected = unit.from_fmriprep or any(run.confounds for run in unit.runs)
    was_asked = strategy.needs_table and strategy != Strategy()
    if also or was_asked or (expected and strategy.needs_table):
        raise InputError(
            f"There is no {spell(files.entities)}_desc-confounds_timeseries.tsv in "
            f"{files.bold.parent}. Restore it, exclude the run, or use no confounds: motion = 0 "
            "under [confounds] in the model file."
        )
    return None


def _given_the_confounds(model: Model, chosen: Sequence[Chosen | None]) -> Model:
    """The tables now hold just the columns to use, and CompCor's cosines are the drift terms."""
    everywhere = all(each is not None and each.table.shape[1] for each in chosen)
    changes: dict[str, Any] = {"confound_columns": ("*",) if everywhere else ()}
    usual_drift = (model.drift, model.high_pass) == (Model().drift, Model().high_pass)
    if usual_drift and all(each is not None and each.has_drift for each in chosen):
        changes["drift"] = "none"
    return model.model_copy(update=changes)


def _open(files: RunFiles, confounds: Chosen | None, study: StudyModel, model: Model) -> OpenRun:
    if files.events is None:
        raise InputError(
            f"There is no {spell(files.entities)}_events.tsv in the raw dataset, nor an events "
            "file above it that applies. Add one, or leave the run out with --exclude."
        )
    given = study.input
    run = Run(files.bold, files.events, None, given.tr, given.start_time, sidecars=files.sidecars)
    notices: tuple[str, ...] = ()
    if confounds is not None:
        table = confounds.table if confounds.table.shape[1] else None
        run = replace(run, confounds=table, censor=confounds.censor)
        notices = confounds.notices
    elif study.confounds.needs_table:
        notices = (
            Notice("no_confounds", "There are no confounds files, so motion is not modelled."),
        )
    opened = open_run(run, model)
    return replace(opened, notices=(*opened.notices, *notices))
