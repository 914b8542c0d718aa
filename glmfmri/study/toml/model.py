"""Designs from events tables and a confound strategy, and contrasts from expressions."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from glmfmri.design.strategies import Strategy
from glmfmri.engine.registry import get_step
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.notices import Notice
from glmfmri.runs.contrasts import Request, share_contrasts
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan
from glmfmri.runs.run import OpenRun, open_each
from glmfmri.study.model import StudyModel
from glmfmri.study.tables import Given, read_table
from glmfmri.study.units import Unit

_NO_CONFOUNDS = Notice("no_confounds", "There are no confounds files, so motion is not modelled.")
_FOR_PERMUTATIONS = ("seed", "cluster_threshold", "blocks")


@dataclass(frozen=True)
class TomlModel(StudyModel):
    """A study's model whose tables say everything, from a TOML file or a dict."""

    waiting: Given = field(default_factory=dict)
    """By table, a file's settings for permutations that it leaves to a flag to ask for."""

    def overridden(self, flags: Given) -> Self:
        """A flag that asks for permutations also brings in the settings that waited for it."""
        asked = [table for table in self.waiting if flags.get(table, {}).get("permutations")]
        merged = {table: self.waiting[table] | flags[table] for table in asked}
        waiting = {table: held for table, held in self.waiting.items() if table not in asked}
        return replace(super().overridden({**flags, **merged}), waiting=waiting)

    @property
    def notices(self) -> Sequence[str]:
        idle = (f"In [{table}], {name}" for table, held in self.waiting.items() for name in held)
        texts = (f"{option} applies only once permutations are asked for." for option in idle)
        return [Notice("idle_option", text) for text in texts]

    def request(self, unit: Unit, plan: Plan) -> Request:
        """The model's contrasts, and those that its group analyses need of each subject."""
        specs, gaps = dict(self.contrasts), list[str]()
        for step in self.group_steps:
            added, lacking = get_step(step).first_level(self, plan.designs)
            specs |= added
            gaps += lacking
        return replace(share_contrasts(specs, plan.designs), gaps=gaps)

    def depends_on(self, unit: Unit) -> dict[str, dict[str, Any]]:
        needed = (get_step(step).needed_maps(self) for step in self.group_steps)
        return {"group": {"needed_maps": [name for names in needed for name in names]}}

    def open_runs(self, unit: Unit, model: Model) -> list[OpenRun | str]:
        """A run that lacks its confounds is opened even so, to find its other faults."""
        if not any(files.confounds for files in unit.runs):
            self.confounds.check()
        with_events = [files for files in unit.runs if files.events]
        opened = iter(open_each([*map(self.run_of, with_events)], model))
        runs: list[OpenRun | str] = []
        for files in unit.runs:
            faults = list(_lacking_files(files, unit, self.confounds, model))
            run = next(opened) if files.events else None
            if isinstance(run, GlmfmriError) and not (faults and model.confound_columns):
                faults.append(str(run))
            if faults or not isinstance(run, OpenRun):
                runs.append(" ".join(faults))
            elif files.confounds is None and self.confounds.needs_table:
                runs.append(replace(run, notices=(*run.notices, _NO_CONFOUNDS)))
            else:
                runs.append(run)
        return runs


def read_toml(text: str) -> TomlModel:
    """Read and check the text of a model file."""
    try:
        tables = tomllib.loads(text)
        return TomlModel(waiting=_take_waiting(tables)).updated(tables)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        where = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(where[1]) - 1][:100]) if where else ""
        raise InputError(
            f"It is not valid TOML: {error}{line}. Write text in straight quotation marks, "
            'as in hrf = "spm", numbers with a decimal point, and true or false in lower case. '
            "Give each table and each name once, and put a name with spaces in quotation marks."
        ) from None


def _take_waiting(tables: dict[str, Any]) -> Given:
    """Take out of the tables what only permutations use, where they ask for none."""
    waiting = {}
    for name in ("threshold", "group", "decoding"):
        table = tables.get(name)
        if not isinstance(table, dict) or table.get("permutations"):
            continue
        if settings := {key: table.pop(key) for key in _FOR_PERMUTATIONS if key in table}:
            read_table(name, {**settings, "permutations": 99})  # a slip in them is refused now
            waiting[name] = settings
    return waiting


def _lacking_files(files: RunFiles, unit: Unit, strategy: Strategy, model: Model) -> Iterator[str]:
    """A sentence for each file that a run lacks and the model needs."""
    is_expected = unit.from_fmriprep or any(run.confounds for run in unit.runs)
    was_asked = strategy.model_dump(exclude_defaults=True).keys() - {"extra_tables"}
    needs_table = strategy.needs_table and (is_expected or was_asked)
    names_columns = model.confound_columns and not strategy.extra_tables
    if files.confounds is None and (needs_table or names_columns):
        yield (
            f"There is no {spell(files.entities)}_desc-confounds_timeseries.tsv in "
            f"{files.bold.parent}. Restore it, exclude the run, or use no confounds: motion = 0 "
            "under [confounds] in the model file."
        )
    if files.events is None:
        yield (
            f"There is no {spell(files.entities)}_events.tsv in the raw dataset, nor an events "
            "file above it that applies. Add one, or leave the run out with --exclude."
        )
