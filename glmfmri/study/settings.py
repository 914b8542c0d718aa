"""All that is asked of a study. Each table of options is defined where it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from glmfmri.design.strategies import Strategy
from glmfmri.errors import GlmfmriError, OptionError, suggestion
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.io.bids.selection import Selection
from glmfmri.options import Options
from glmfmri.runs.model import Model

if TYPE_CHECKING:
    from glmfmri.analyses.group.options import GroupOptions
    from glmfmri.study.decoding_step import DecodingStep
    from glmfmri.study.stats_model.graph import Graph
    from glmfmri.study.trial_step import TrialStep

# Loaded on demand, so that a study pays in start-up time only for the steps that it has.
_TABLES = {
    "input": "glmfmri.io.bids.selection:Selection",
    "model": "glmfmri.runs.model:Model",
    "confounds": "glmfmri.design.strategies:Strategy",
    "trials": "glmfmri.study.trial_step:TrialStep",
    "decoding": "glmfmri.study.decoding_step:DecodingStep",
    "group": "glmfmri.analyses.group.options:GroupOptions",
}
Tables = Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    """The tables of a model file. A step whose table is None is not run."""

    input: Selection = field(default_factory=Selection)
    model: Model = field(default_factory=Model)
    confounds: Strategy = field(default_factory=Strategy)
    contrasts: Mapping[str, ContrastSpec] = field(default_factory=dict)
    trials: "TrialStep | None" = None
    decoding: "DecodingStep | None" = None
    group: "GroupOptions | None" = None
    graph: "Graph | None" = None
    """The nodes of a BIDS Stats Model, which then make the designs. It is not a table."""

    def __post_init__(self) -> None:
        if self.confounds.compcor and self.model.drift == "polynomial":
            raise OptionError(
                "CompCor components need the cosines that they were computed after, which "
                "polynomial drift would replace. Remove drift or compcor."
            )
        if self.trials is not None:
            self.trials.model_from(self.model)

    def updated(self, tables: Tables) -> "Settings":
        """These settings, with the options in `tables` on top. New contrasts replace the old."""
        if self.graph is not None:
            from glmfmri.study.stats_model.model_file import check_overrides

            check_overrides(tables)
        changes: dict[str, Any] = {}
        for name, table in tables.items():
            _check_table(name, table)
            try:
                changes[name] = self._updated_table(name, table)
            except GlmfmriError as error:
                raise OptionError(f"In [{name}]: {error}") from None
        if "decoding" in changes and "trials" not in changes and self.trials is None:
            changes["trials"] = options_of("trials")()
        return replace(self, **changes)

    def _updated_table(self, name: str, table: Tables) -> Any:
        if name == "contrasts":
            return {key: _contrast(key, spec) for key, spec in table.items()}
        options = options_of(name)
        for key in table.keys() - options.model_fields.keys():
            if hint := _where_it_belongs(key):
                raise OptionError(f"There is no option {key!r} here. {hint}")
        earlier = getattr(self, name)
        return options(**(given_options(earlier) | dict(table)))

    def as_tables(self) -> dict[str, Any]:
        """Every option with its value, as plain values for JSON."""
        tables = {each.name: getattr(self, each.name) for each in fields(self)}
        tables["graph"] = self.graph and self.graph.participant_part()
        return {
            name: table.model_dump(mode="json") if isinstance(table, Options) else dict(table)
            for name, table in tables.items()
            if table is not None
        }


def options_of(table: str) -> type[Options]:
    module, name = _TABLES[table].split(":")
    return getattr(import_module(module), name)


def given_options(options: Options | None) -> dict[str, Any]:
    """The options that were set, and not left to their defaults."""
    return {name: getattr(options, name) for name in options.model_fields_set} if options else {}


def _check_table(name: str, table: Any) -> None:
    known = [each.name for each in fields(Settings) if each.name != "graph"]
    if name not in known:
        hint = _where_it_belongs(name) or suggestion(name, known)
        if isinstance(table, Mapping):
            raise OptionError(f"There is no table [{name}]. {hint}")
        raise OptionError(f"{name!r} is in no table. {hint}")
    if not isinstance(table, Mapping):
        raise OptionError(
            f"{name} must be a table: a line with [{name}], and below it a line of NAME = VALUE "
            "for each entry."
        )


def _where_it_belongs(key: str) -> str:
    homes = [f"[{table}]" for table in _TABLES if key in options_of(table).model_fields]
    return f"Put {key} under {' or '.join(homes)}." if homes else ""


def _contrast(name: str, spec: Any) -> ContrastSpec:
    rows = spec if isinstance(spec, list | tuple) else [spec]
    if not (name.strip() and rows and all(row and isinstance(row, str | Mapping) for row in rows)):
        raise OptionError(
            f'{name} = {spec!r} is not a contrast. Write it as in faces = "face - house", or as a '
            f"list of such expressions for an F test. {_where_it_belongs(name)}".strip()
        )
    # An accent can be stored in two ways, and events are read in this one.
    rows = [normalize("NFC", row) if isinstance(row, str) else row for row in rows]
    return rows if isinstance(spec, list | tuple) else rows[0]
