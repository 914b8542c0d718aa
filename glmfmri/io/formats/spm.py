"""SPM's conditions, from a multiple-conditions file or from an SPM.mat."""

from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.stated import Modulator, Stated
from glmfmri.errors import InputError, listing
from glmfmri.io.formats import matlab
from glmfmri.io.formats.matlab import field, items, numbers, scalar, text
from glmfmri.io.formats.source import (
    EventFiles,
    FilePath,
    Place,
    events_table,
    require_choice,
    sampling_notice,
)
from glmfmri.notices import Notice
from glmfmri.paths import user_path

MAX_ORDER = 6
_REQUIRED = ("names", "onsets", "durations")
_NOTHING = np.empty(0)


class _Condition(NamedTuple):
    """One condition as the file has it, before any of its fields is checked."""

    name: Any
    onsets: Any
    durations: Any
    orth: Any
    tmod: Any
    pmod: list[tuple[Any, Any, Any]]
    """Name, values and polynomial order."""


@dataclass(frozen=True, eq=False, repr=False)
class SpmEvents(EventFiles):
    """A multiple-conditions file of one run, with its `pmod`, `tmod` and `orth`, or an SPM.mat.

    `units` is "seconds" or "scans"; only an SPM.mat says so itself. Give every `Run` the same
    SPM.mat, in the order of its sessions, or pick a session with `run`, counting from 1.
    """

    file: FilePath
    units: Literal["seconds", "scans"] | None = None
    _: KW_ONLY
    run: int | None = None

    def read(self, place: Place) -> tuple[pd.DataFrame, Stated]:
        path = user_path(self.file)
        found = matlab.load(path, *_REQUIRED, "pmod", "tmod", "orth", "SPM")
        units, sampled = self.units, 7 / 16
        if "SPM" in found:
            conditions, units, sampled = self._of_model(found["SPM"], path, place)
        else:
            conditions = _of_file(found, path)
            place.among(1, self.run or 1, path)
        require_choice(
            units,
            ("seconds", "scans"),
            f"{path} does not say whether it counts seconds or scans. Give --spm-units (units= in "
            "Python): seconds or scans, as under 'Units for design' in SPM.",
        )
        notices = sampling_notice("SPM", sampled, place.timing)
        return _events(conditions, place.timing.tr if units == "scans" else 1.0, path, notices)

    def _of_model(self, spm: Any, path: Path, place: Place) -> tuple[list[_Condition], Any, float]:
        if lengths := concatenated_lengths(spm, path):
            raise InputError(
                f"{path} joins {len(lengths)} scans in one session, and its events alone would "
                "lose each scan's constant and filter. Give it with --events-format design (in "
                "Python, DesignMatrix), which keeps them."
            )
        session = choose_session(spm, path, place, self.run)
        units = "seconds" if text(field(spm, "xBF", "UNITS")) == "secs" else "scans"
        if self.units not in (None, units):
            raise InputError(f"{path} says that it counts {units}, not {self.units}.")
        conditions = []
        for one in items(field(session, "U")):
            parameters = [p for p in items(field(one, "P")) if text(field(p, "name")) != "none"]
            pmod = [(field(p, "name"), field(p, "P"), field(p, "h")) for p in parameters]
            name = next(iter(items(field(one, "name"))), "")
            timing = (field(one, key) for key in ("ons", "dur", "orth"))
            conditions.append(_Condition._make([name, *timing, _NOTHING, pmod]))
        bins, first = (scalar(field(spm, "xBF", key), f"{path}: {key}", 1) for key in ("T", "T0"))
        return conditions, units, (first - 1) / bins


def choose_session(spm: Any, path: Path, place: Place, run: int | None) -> Any:
    """This run's element of SPM.Sess."""
    if not (sessions := items(field(spm, "Sess"))):
        raise InputError(f"{path} has no sessions, so it is not a first-level fMRI model.")
    place.require_tr(scalar(field(spm, "xY", "RT"), f"{path}: the TR", 0), path)
    return sessions[place.among(len(sessions), run, path)]


def concatenated_lengths(spm: Any, path: Path) -> list[int]:
    """The volumes of each scan that spm_fmri_concatenate joined; none for an ordinary model."""
    filters = items(field(spm, "xX", "K"))
    if len(items(field(spm, "Sess"))) != 1 or len(filters) < 2:
        return []
    return [len(numbers(field(part, "row"), f"{path}: a filter's rows")) for part in filters]


def _of_file(found: dict[str, Any], path: Path) -> list[_Condition]:
    if lacking := [name for name in _REQUIRED if name not in found]:
        raise InputError(
            f"{path} has no {listing(lacking)}. A multiple-conditions file has the cell arrays "
            "names, onsets and durations."
        )
    names, onsets, durations = (items(found[name]) for name in _REQUIRED)
    if not len(names) == len(onsets) == len(durations):
        raise InputError(
            f"{path} has {len(names)} names, {len(onsets)} onsets and {len(durations)} durations. "
            "Each must be a cell array with one cell for each condition."
        )
    # These three may be shorter than the names, or absent.
    optional = [np.ravel(found.get(name, ()), order="F") for name in ("orth", "tmod", "pmod")]
    conditions = []
    for *fields, pmod in zip_longest(names, onsets, durations, *optional, fillvalue=_NOTHING):
        labels, values, orders = (items(field(pmod, key)) for key in ("name", "param", "poly"))
        if len(orders) == 1 < len(labels):  # a vector in place of a cell array
            orders = list(numbers(orders[0], f"{path}: poly"))
        if not len(labels) == len(values) == len(orders):
            raise InputError(
                f"{path}: an element of pmod has {len(labels)} name, {len(values)} param and "
                f"{len(orders)} poly cells. Give each modulator all three."
            )
        conditions.append(_Condition._make([*fields, [*zip(labels, values, orders, strict=True)]]))
    return conditions[: len(names)]


def _events(
    conditions: list[_Condition], unit: float, path: Path, notices: list[str]
) -> tuple[pd.DataFrame, Stated]:
    """The conditions' events, whose times count in `unit` seconds, and their modulators."""
    parts, modulators, orthogonal, how = {}, {}, set(), []
    for number, condition in enumerate(conditions, 1):
        name = cells.label(text(condition.name))
        if not name or name in parts:
            raise InputError(f"{path}: condition {number} needs its own name, in single quotes.")
        where = f"{path}, condition {name!r}"
        table = _timing(condition, unit, where)
        if scalar(condition.orth, f"{where}: orth", 1):
            orthogonal.add(name)
        modulators[name] = _add_modulators(table, condition, name in orthogonal, where)
        table.index = [f"{k + 1} of {name!r}" for k in range(len(table))]
        parts[name] = table.dropna(subset="onset")
        if modulators[name] and name in orthogonal:
            said = f"The modulators of {name!r} are orthogonalised in their order, as in SPM."
            how.append(Notice("spm_modulators_orthogonal", said))
        elif modulators[name]:
            said = (
                f"With orth off, the modulators of {name!r} are not centred, as in SPM, so its "
                "main effect is the response where they are 0."
            )
            how.append(Notice("spm_modulators_uncentred", said))
    events = events_table(parts, path, *notices)
    events.attrs["row_noun"] = "event"
    return events, Stated(tuple(parts), None, modulators, frozenset(orthogonal), tuple(how))


def _timing(condition: _Condition, unit: float, where: str) -> pd.DataFrame:
    """In seconds. SPM refuses an empty condition, so users give it the onset NaN."""
    onsets = numbers(condition.onsets, f"{where}: the onsets")
    durations = numbers(condition.durations, f"{where}: the durations")
    if np.isnan(onsets).all():
        durations = np.zeros(1)
    elif np.isnan(onsets).any():
        raise InputError(f"{where}: onset {np.isnan(onsets).argmax() + 1} is NaN. Remove it.")
    if len(durations) not in (1, len(onsets)):
        raise InputError(
            f"{where} has {len(onsets)} onsets and {len(durations)} durations. Give one duration "
            "for all, or one for each."
        )
    durations = np.broadcast_to(durations, onsets.shape)
    return pd.DataFrame({"onset": unit * onsets, "duration": unit * durations})


def _add_modulators(
    table: pd.DataFrame, condition: _Condition, is_orthogonal: bool, where: str
) -> tuple[Modulator, ...]:
    """Give the table a column for each parameter, time in minutes first, and list their powers."""
    minutes = ("time", table["onset"].to_numpy() / 60, condition.tmod)
    modulators, names, taken = [], set[str](), {"onset", "duration", "trial_type"}
    for label, param, poly in [minutes, *condition.pmod]:
        order = scalar(poly, f"{where}: a polynomial order", 0)
        if order not in range(MAX_ORDER + 1):
            raise InputError(f"{where}: a polynomial order is {order:g}; give 0 to {MAX_ORDER}.")
        if not order:
            continue
        name = cells.claim(text(label) or "pmod", names)
        values = numbers(param, f"{where}: the values of {name!r}")
        if table["onset"].isna().all():
            values = np.zeros(len(table))
        if len(values) != len(table) or not np.isfinite(values).all():
            raise InputError(
                f"{where} has {len(table)} onsets, but {name!r} has {np.isfinite(values).sum()} "
                "finite values. Give one for each onset."
            )
        column = cells.claim(name, taken)
        table[column] = values
        # Orthogonalising in order removes the mean anyway; powers of centred values round less.
        centre = values.mean() if is_orthogonal and len(values) else 0.0
        for power in range(1, int(order) + 1):
            term = name if power == 1 else f"{name}^{power}"
            modulators.append(Modulator(term, column, centre, power))
    return tuple(modulators)
