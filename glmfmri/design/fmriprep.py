"""Carry out a `Strategy` on a confounds table that has fMRIPrep's column names."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.confounds import COSINE, KIND, NON_STEADY, chosen_columns
from glmfmri.design.strategies import DISPLACEMENT, MOTION, Strategy
from glmfmri.errors import InputError
from glmfmri.notices import Notice

HEAD_RADIUS_MM = 50.0
_EARLY_NAMES = dict(zip(MOTION, ("X", "Y", "Z", "RotX", "RotY", "RotZ"), strict=True)) | {
    "csf": "CSF",
    "white_matter": "WhiteMatter",
    "global_signal": "GlobalSignal",
    "framewise_displacement": "FramewiseDisplacement",
    "std_dvars": "stdDVARS",
}
_COMPONENT = re.compile(r"([acwt])[_ ]?comp[_ ]?cor[_ ]?(\d+)", re.IGNORECASE)
_MASK_OF_PREFIX = {"a": "combined", "c": "CSF", "w": "WM", "t": "temporal"}


class Chosen(NamedTuple):
    """What a strategy takes from a table."""

    table: pd.DataFrame
    """The columns to put in the design."""
    censor: np.ndarray
    """True for each volume to leave out."""
    has_drift: bool
    """Whether the table holds CompCor's cosines, which then replace the design's own."""
    notices: tuple[str, ...]


def apply_strategy(
    table: pd.DataFrame,
    strategy: Strategy,
    described: Mapping[str, Any] | None = None,
    further: Sequence[str] = (),
) -> Chosen:
    """`described` is the table's JSON sidecar, and `further` names or patterns of columns."""
    strategy.check()
    notices: list[str] = []
    names = cells.headers(table)
    columns = _motion(table, strategy.motion)
    columns |= {name: _column(table, name, "Take it out of tissue") for name in strategy.tissue}
    named = _components(table, strategy, described or {}, notices)
    named += sorted(chosen_columns(table, tuple(further)), key=names.index) if further else []
    has_compcor = any(map(_COMPONENT.fullmatch, named))
    cosines = [name for name in names if has_compcor and COSINE.fullmatch(name)]
    columns |= _named_exactly(table, named + cosines)
    chosen = pd.DataFrame(columns, index=table.index)
    chosen.attrs = dict(table.attrs)
    return Chosen(chosen, censored_volumes(table, strategy), bool(cosines), tuple(notices))


def has_columns(table: pd.DataFrame, names: Sequence[str]) -> bool:
    """Whether the table has all of these, under fMRIPrep's present or early names."""
    headers = [*cells.headers(table), *cells.repeated_headers(table)]
    spellings = names, [_EARLY_NAMES[name] for name in names]
    return any(all(cells.spelt_like(name, headers) for name in spelling) for spelling in spellings)


def is_fmriprep_table(table: pd.DataFrame) -> bool:
    """Whether the table is all that fMRIPrep offers, and not a choice already made from it."""
    return has_columns(table, (*MOTION, "global_signal", DISPLACEMENT))


def decided_columns(table: pd.DataFrame, strategy: Strategy) -> set[str]:
    """The columns of the kinds that the options which were given decide on."""
    given, stems = strategy.model_fields_set, list[str]()
    if "motion" in given:
        stems += MOTION
    if "tissue" in given:
        stems += ["csf", "white_matter", "global_signal"]
    if strategy.censor_fd:
        stems.append(DISPLACEMENT)
    if strategy.censor_dvars:
        stems.append("std_dvars")
    stems += [_EARLY_NAMES[stem] for stem in stems]
    return {
        name
        for name in cells.headers(table)
        if cells.spelt_like(re.sub("(_derivative1)?(_power2)?$", "", name), stems)
        or ("compcor" in given and _COMPONENT.fullmatch(name))
        or NON_STEADY.fullmatch(name)
    }


def motion_of(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The six parameters and framewise displacement, as far as the table has them as numbers."""
    columns: dict[str, np.ndarray] = {}
    with suppress(InputError):
        columns |= _motion(table, 6)
    with suppress(InputError):
        columns[DISPLACEMENT] = _displacement(table)
    return columns


def _column(table: pd.DataFrame, name: str, remedy: str) -> np.ndarray:
    position = cells.find_column(table, KIND, name)
    if position is None and name in _EARLY_NAMES:
        position = cells.find_column(table, KIND, _EARLY_NAMES[name])
    if position is None:
        raise InputError(
            f"{cells.source(table, KIND)} has no column {name!r}. {remedy} (in a model file, under "
            "[confounds]). The option confound_columns takes columns of any name."
        )
    return cells.numbers(table, KIND, position)


def _motion(table: pd.DataFrame, count: int) -> dict[str, np.ndarray]:
    """Expansions that the table lacks are computed: early versions of fMRIPrep write none."""
    columns = {name: _column(table, name, "Set motion = 0") for name in MOTION[:count]}
    if count >= 12:
        columns |= {f"{name}_derivative1": np.diff(x, prepend=x[:1]) for name, x in columns.items()}
    if count == 24:
        columns |= {f"{name}_power2": x**2 for name, x in columns.items()}
    headers = cells.headers(table)
    given = [name for name in columns if name in headers and name not in MOTION]
    cells.refuse_repeated(table, KIND, given)
    return columns | _named_exactly(table, given)


def _named_exactly(table: pd.DataFrame, names: list[str]) -> dict[str, np.ndarray]:
    positions = list(map(cells.headers(table).index, names))
    return dict(zip(names, cells.numbers_at(table, KIND, positions), strict=True))


def _components(
    table: pd.DataFrame, strategy: Strategy, described: Mapping[str, Any], notices: list[str]
) -> list[str]:
    """The names of the CompCor columns that the strategy asks for: each mask's first ones."""
    if not strategy.compcor:
        return []
    cells.refuse_repeated(table, KIND, ["?_comp_cor_*", "cosine*"])
    by_mask: dict[str, list[str]] = {}
    for name in cells.in_natural_order(cells.headers(table)):
        if match := _COMPONENT.fullmatch(name):
            prefix, entry = match[1].lower(), described.get(name)
            stated = entry.get("Mask") if prefix == "a" and isinstance(entry, Mapping) else None
            by_mask.setdefault(str(stated or _MASK_OF_PREFIX[prefix]), []).append(name)
    # From 1.4 to 20.2, a_comp_cor mixes three masks. Earlier tables have six, all combined.
    is_mixed = len(by_mask.get("combined", ())) > 6 and not by_mask.keys() & {"CSF", "WM"}
    if is_mixed and not described and strategy.compcor_mask != "temporal":
        raise InputError(
            f"{cells.source(table, KIND)} has no JSON sidecar to say which mask each a_comp_cor "
            "column is from. Restore the sidecar, or name the columns in confound_columns."
        )
    chosen = []
    for mask in ("CSF", "WM") if strategy.compcor_mask == "separate" else (strategy.compcor_mask,):
        if mask not in by_mask:
            raise InputError(
                f"{cells.source(table, KIND)} has no {mask} CompCor components. Change compcor or "
                "compcor_mask (in a model file, under [confounds])."
            )
        if len(by_mask[mask]) < strategy.compcor:
            text = (
                f"There are only {len(by_mask[mask])} {mask} CompCor components of the "
                f"{strategy.compcor} asked for. All are used."
            )
            notices.append(Notice("fewer_components", text))
        chosen += by_mask[mask][: strategy.compcor]
    return chosen


def censored_volumes(table: pd.DataFrame, strategy: Strategy) -> np.ndarray:
    """True for each volume that is not in steady state, or is at or near a spike of FD or DVARS."""
    censor = np.zeros(len(table), bool)
    for position, name in enumerate(cells.headers(table)):
        if strategy.censor_non_steady and NON_STEADY.fullmatch(name):
            censor |= cells.numbers(table, KIND, position) > 0
    spikes = np.zeros(len(table), bool)
    if strategy.censor_fd:
        spikes |= _displacement(table) > strategy.censor_fd
    if strategy.censor_dvars:
        spikes |= _column(table, "std_dvars", "Remove censor_dvars") > strategy.censor_dvars
    for volume in np.flatnonzero(spikes):
        censor[max(volume - strategy.censor_before, 0) : volume + strategy.censor_after + 1] = True
    return censor


def _displacement(table: pd.DataFrame) -> np.ndarray:
    """Framewise displacement in mm: the table's own, or else Power's from the parameters."""
    if has_columns(table, MOTION) and not has_columns(table, [DISPLACEMENT]):
        steps = np.abs(np.diff(list(_motion(table, 6).values()), prepend=np.nan))
        return steps[:3].sum(axis=0) + HEAD_RADIUS_MM * steps[3:].sum(axis=0)
    return _column(table, DISPLACEMENT, "Remove censor_fd")
