"""The tables of a study's model. Each class of options is defined where it is used."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

from glmfmri.design.definitions import as_definitions
from glmfmri.design.strategies import Strategy
from glmfmri.engine.layout import MAIN
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.errors import OptionError, located, suggestion
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.io.bids.selection import Selection
from glmfmri.io.regions import Regions
from glmfmri.options import Options
from glmfmri.paths import user_path
from glmfmri.runs.exclusion import Rules
from glmfmri.runs.summaries import read_summary
from glmfmri.thresholds.options import ThresholdTable

Given = Mapping[str, Any]
"""Tables as a file, a dict or the flags give them."""

_SHARED: dict[str, type[Options]] = {"input": Selection, "confounds": Strategy, "exclude": Rules}
# Every fit reads these, and should not have to import the steps that own them.
_OF_FITS: dict[str, type[Options]] = {"regions": Regions, "threshold": ThresholdTable}
_STEPS = {entry.table: name for name, entry in reversed(REGISTRY.items())}
OPTION_TABLES = tuple(dict.fromkeys([*_SHARED, *reversed(_STEPS)]))
"""Every table but [contrasts] and [summaries], whose names are the user's."""
_FOLDER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def options_of(table: str) -> type[Options]:
    """The class of a table's options."""
    return (_SHARED | _OF_FITS).get(table) or get_step(_STEPS[table]).options


def read_table(name: str, given: Any, earlier: Any = None) -> Any:
    """A table's options, on top of the `earlier` ones. New contrasts replace the old.

    [groups] holds any number of tables like [group], each under a name, as in [groups.h1].
    """
    _check_table(name, given)
    if name != "groups":
        return _read_options(name, name, given, earlier)
    tables = dict(earlier or {})
    for key, table in given.items():
        if not isinstance(table, Mapping):
            raise OptionError(f"{key!r} is in no table. Put it under [group] or [groups.NAME].")
        _check_folder_name(name, key, tables.keys() - {key})
        tables[key] = _read_options("group", f"groups.{key}", table, tables.get(key))
    return tables


def _check_folder_name(table: str, key: str, others: Iterable[str]) -> None:
    if str(key).lower() in map(str.lower, others) or not _FOLDER_NAME.fullmatch(str(key)):
        raise OptionError(
            f"[{table}.{key}] names a folder. Use up to 64 letters, digits, - and _, in a name "
            "that differs from the others by more than letter case."
        )


def read_variants(given: Any) -> dict[str, Given]:
    """By name, the tables that each of [variants.NAME] changes, as they were given."""
    if not isinstance(given, Mapping) or not all(isinstance(v, Mapping) for v in given.values()):
        raise OptionError("Give each variant a table [variants.NAME], as with model.smooth = 8.")
    for name, changes in given.items():
        if str(name).lower() == MAIN or "variants" in changes:
            raise OptionError(f"No variant may be called {MAIN!r}, or have variants of its own.")
        _check_folder_name("variants", name, given.keys() - {name})
    return dict(given)


def in_words(changes: Given, above: str = "") -> str:
    """Nested tables as the lines of a model file, such as `model.smooth = 8`, joined by commas."""
    return ", ".join(
        in_words(value, f"{above}{key}.")
        if isinstance(value, Mapping) and value
        else f"{above}{key} = {json.dumps(value, default=str, ensure_ascii=False)}"
        for key, value in changes.items()
    )


def _read_options(name: str, title: str, given: Given, earlier: Any) -> Any:
    with located(f"In [{title}]", OptionError):
        if read_entry := {"contrasts": _contrast, "summaries": read_summary}.get(name):
            return {key: read_entry(key, spec) for key, spec in given.items()}
        options = options_of(name)
        given = options._respelt(given)
        for key in given.keys() - options.model_fields.keys():
            if hint := _where_it_belongs(key):
                raise OptionError(f"There is no option {key!r} here. {hint}")
        return options(**(earlier.given() if earlier else {}) | dict(given))


def with_conditions_in_model(given: Given) -> Given:
    """[conditions] is another way to write the option `define` of [model]."""
    if not isinstance(conditions := given.get("conditions"), Mapping):
        return given
    model = given.get("model", {})
    _check_table("model", model)
    if "define" in model:
        raise OptionError("Give [conditions], or define under [model], but not both.")
    with located("In [conditions]", OptionError):
        model = {**model, "define": as_definitions(conditions)}
    return {name: table for name, table in given.items() if name != "conditions"} | {"model": model}


def with_absolute_paths(value: Any, folder: Path) -> Any:
    """A table or a part of one, in which relative paths have been taken from `folder`."""
    if isinstance(value, Options):
        return value.model_copy(update=with_absolute_paths(value.given(), folder))
    if isinstance(value, dict):
        return {key: with_absolute_paths(item, folder) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(with_absolute_paths(item, folder) for item in value)
    return (folder / user_path(value)).absolute() if isinstance(value, Path) else value


def plain_values(table: Any) -> dict[str, Any]:
    """Every option with its value, for JSON."""
    if isinstance(table, Options):
        return table.model_dump(mode="json")
    return {key: plain_values(v) if isinstance(v, Options) else v for key, v in table.items()}


def _check_table(name: str, table: Any) -> None:
    known = [*OPTION_TABLES, "groups", "contrasts", "summaries"]
    if name not in known:
        hint = _where_it_belongs(name) or suggestion(name, [*known, "conditions", "variants"])
        if isinstance(table, Mapping):
            raise OptionError(f"There is no table [{name}]. {hint}")
        raise OptionError(f"{name!r} is in no table. {hint}")
    if not isinstance(table, Mapping):
        raise OptionError(
            f"{name} must be a table: a line with [{name}], and below it a line of NAME = VALUE "
            "for each entry."
        )


def _where_it_belongs(key: str) -> str:
    """A sentence that names the tables which have this option, or nothing if none has."""
    homes = [f"[{table}]" for table in OPTION_TABLES if key in options_of(table).model_fields]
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
