"""All that is asked of a study, whichever kind of file it came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from glmfmri.design.strategies import Strategy
from glmfmri.engine.cohort import Cohort, CohortJob
from glmfmri.engine.facts import Facts, declare
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.errors import OptionError, located
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.bids.selection import Selection
from glmfmri.io.regions.sources import as_sources, is_pattern
from glmfmri.runs.contrasts import Request
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan
from glmfmri.runs.run import OpenRun, Run
from glmfmri.study.tables import (
    Given,
    plain_values,
    read_table,
    read_variants,
    with_absolute_paths,
    with_conditions_in_model,
)
from glmfmri.study.units import Unit

_ALWAYS = ("input", "model", "confounds", "contrasts")


@dataclass(frozen=True)
class StudyModel(ABC):
    """The tables of a model, and what a subclass makes of them: designs, contrasts and groups.

    `read_model_file` makes one, and `run_study` takes it.

    >>> import glmfmri as gf, pathlib
    >>> _ = pathlib.Path("model.toml").write_text("model.hrf = 'glover'")
    >>> gf.read_model_file("model.toml").has("model")
    True
    """

    tables: Mapping[str, Any] = field(default_factory=dict)
    """The tables that were given, by name. A step's table asks for that step."""
    stated: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)
    """Under the model file's name, the table and name of each option that it sets."""
    changes: Mapping[str, Given] = field(default_factory=dict)
    """By the name of each variant, the tables that it changes, as they were given."""
    home: Path | None = None
    """The folder that the paths in `changes` count from, once that is known."""

    def __post_init__(self) -> None:
        self.confounds.check_drift(self.model.drift)
        self.options("exclude").check(self.options("summaries"))
        for step in self.steps:
            self.used_by(step)

    def has(self, table: str) -> bool:
        """Whether the model has this table. Some are always there, with their defaults."""
        return table in self.tables or table in _ALWAYS

    def options(self, table: str) -> Any:
        """The options of a table, or their defaults if the model lacks it."""
        return self.tables[table] if table in self.tables else read_table(table, {})

    @property
    def input(self) -> Selection:
        """The options of the table [input], which choose the runs."""
        return self.options("input")

    @property
    def model(self) -> Model:
        """The options of the table [model]."""
        return self.options("model")

    @property
    def confounds(self) -> Strategy:
        """The options of the table [confounds]."""
        return self.options("confounds")

    @property
    def contrasts(self) -> Mapping[str, ContrastSpec]:
        """The first-level contrasts, by name."""
        return self.options("contrasts")

    @property
    def steps(self) -> list[str]:
        """The steps that each subject gets, in order: those asked for, and those that they need."""
        asked = [name for name, entry in REGISTRY.items() if self.has(entry.table)]
        asked += [read for name in asked for read in REGISTRY[name].reads]
        asked = [name for name in asked if REGISTRY[name].level == "participant"]
        needed = {step for name in asked for step in with_needs(name)}
        return [name for name in REGISTRY if name in needed]

    @property
    def group_steps(self) -> list[str]:
        """The steps of the group level that have a table."""
        given = {"group" if table == "groups" else table for table in self.tables}
        return [name for name, e in REGISTRY.items() if e.level == "group" and e.table in given]

    def readers_of(self, step: str) -> list[str]:
        """The steps of the group level that ask for this step of the subjects."""
        return [name for name in self.group_steps if step in REGISTRY[name].reads]

    @property
    def region_patterns(self) -> list[str]:
        """How the names end of the subjects' own masks and atlases, in any table."""
        patterns = list(self.options("regions").patterns)
        for table in self.tables.values():
            given = getattr(table, "mask", None), *as_sources(getattr(table, "atlas", None))
            patterns += filter(is_pattern, given)
        return sorted(set(patterns))

    def used_by(self, step: str) -> dict[str, Any]:
        """By table, the options that a subject's step and the steps that it needs depend on.

        There are none for a step that the model does not ask for.
        """
        names = with_needs(step) if step in self.steps else ()
        return {k: v for name in names for k, v in get_step(name).depends_on(self).items()}

    @cached_property
    def declared(self) -> dict[str, tuple[dict[str, Any], Facts]]:
        """For each step, the tables that it uses and their facts, which all subjects share.

        It holds the files that patterns match now, so each run starts from a new `anchored` model.
        """
        return {step: (tables := self.used_by(step), declare(tables)) for step in self.steps}

    def settings_of(self, step: str) -> dict[str, dict[str, Any]]:
        """Every table as plain values, for the step's manifest."""
        tables = {name: self.options(name) for name in (*_ALWAYS, *self.tables)}
        return {name: plain_values(table) for name, table in (tables | self.used_by(step)).items()}

    def given(self) -> list[tuple[str, str]]:
        """The table and name of each option that was set, and not left to its default."""
        return [
            (name, key)
            for name, table in self.tables.items()
            for key in (table if isinstance(table, Mapping) else table.given())
        ]

    def updated(self, given: Given) -> Self:
        """This model with further options on top, as flags give them."""
        given = dict(with_conditions_in_model(given))
        changes = {**self.changes, **read_variants(given.pop("variants", {}))}
        changed = {name: read_table(name, given[name], self.tables.get(name)) for name in given}
        stated = {
            file: [(table, key) for table, key in options if key not in given.get(table, ())]
            for file, options in self.stated.items()
        }
        model = replace(self, tables={**self.tables, **changed}, stated=stated, changes=changes)
        _ = model.variants  # so that their slips show at once
        return model

    @cached_property
    def variants(self) -> dict[str, Self]:
        """By name, the whole model of each variant. Each must differ from all the others."""
        variants: dict[str, Self] = {}
        for name, changes in self.changes.items():
            with located(f"In [variants.{name}]"):
                variant = self._changed_by(changes)
                for other, model in {"the main model": self, **variants}.items():
                    if variant._is_same_as(model):
                        raise OptionError(
                            f"It changes nothing from {other}. Give an option another value, as "
                            "in model.smooth = 8, or remove the variant."
                        )
            variants[name] = variant
        return variants

    def _changed_by(self, changes: Given) -> Self:
        """Its contrasts and summaries join the model's, and its [group] acts as flags do."""
        given = dict(with_conditions_in_model(changes))
        for table in given.keys() & {"contrasts", "summaries"}:
            given[table] = {**self.options(table), **read_table(table, given[table])}
        named = {"groups": given.pop("groups")} if "groups" in given else {}
        for name in set(named.get("groups", ())).difference(self.options("groups")):
            raise OptionError(f"The main model has no [groups.{name}] to change. Add it.")
        variant = replace(self, changes={}).overridden(given).updated(named)
        its_own = [(table, key) for table, key in variant.given() if key in given.get(table, ())]
        stated = {file: [*dict.fromkeys([*own, *its_own])] for file, own in self.stated.items()}
        variant = replace(variant, stated=stated)
        return variant.anchored(self.home) if self.home else variant

    def _is_same_as(self, other: Self) -> bool:
        return self.steps == other.steps and all(
            plain_values(self.options(table)) == plain_values(other.options(table))
            for table in {*self.tables, *other.tables}
        )

    def overridden(self, flags: Given) -> Self:
        """As `updated`, but flags for [group] apply to each [groups.NAME] too."""
        given = dict(flags)
        if "group" in flags and self.options("groups"):
            given["groups"] = dict.fromkeys(self.options("groups"), flags["group"])
            if not self.has("group"):
                del given["group"]
        return self.updated(given)

    def anchored(self, folder: Path) -> Self:
        """This model with every path made absolute, since workers may start in other folders."""
        tables = with_absolute_paths(dict(self.tables), folder)
        return replace(self, tables=tables, home=self.home or folder.absolute())

    @property
    def notices(self) -> Sequence[str]:
        """What was decided or left out as the model was read."""
        return ()

    def subjects(self, labels: Iterable[str]) -> list[str]:
        """The labels of the subjects to analyse, given those asked for. None means everyone."""
        return [str(label).removeprefix("sub-") for label in labels]

    def in_dataset(self, layout: BidsLayout, units: Sequence[Unit]) -> Self:
        """This model, bound to the dataset whose units these are."""
        return self

    def run_of(self, files: RunFiles) -> Run:
        """A run's files with the model's timing and, if it has any confounds, its strategy."""
        has_tables = files.confounds or self.confounds.extra_tables
        strategy = self.confounds if has_tables else None
        sources = files.bold, files.events or pd.DataFrame(), files.confounds
        timing = self.input.tr, self.input.start_time
        return Run(*sources, *timing, sidecars=files.sidecars, strategy=strategy)

    @abstractmethod
    def depends_on(self, unit: Unit) -> Mapping[str, Mapping[str, Any]]:
        """By topic, what a unit's results depend on beside the tables and the runs' own files."""

    @abstractmethod
    def open_runs(self, unit: Unit, model: Model) -> list[OpenRun | str]:
        """Each run, or the reason why it cannot be opened."""

    @abstractmethod
    def request(self, unit: Unit, plan: Plan) -> Request:
        """The contrasts, read against one unit's designs."""

    def check_group_level(self, dataset: Path) -> None:
        """Raise for any slip of the group level that shows before a subject has been analysed."""
        for name in self.group_steps:
            get_step(name).check(self, dataset)

    def group_jobs(self, cohort: Cohort, only: str | None) -> Iterator[tuple[str, CohortJob]]:
        """Each job of the group level, or `only` of one step, checked, with its step's name."""
        for name, entry in REGISTRY.items():
            if entry.level == "group" and only in (None, name):
                yield from ((name, job) for job in get_step(name).jobs(cohort))


def with_needs(step: str) -> list[str]:
    """The steps whose results a subject's step builds on, and then that step."""
    return [*(earlier for need in get_step(step).needs for earlier in with_needs(need)), step]
