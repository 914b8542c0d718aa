"""Confound strategies: which columns of an fMRIPrep table to use, and which volumes to censor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from glmfmri.design import cells
from glmfmri.design.confounds import KIND, chosen_columns
from glmfmri.errors import InputError
from glmfmri.options import Options

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
_EARLY_NAMES = dict(zip(MOTION, ("X", "Y", "Z", "RotX", "RotY", "RotZ"), strict=True)) | {
    "white_matter": "WhiteMatter",
    "global_signal": "GlobalSignal",
    "framewise_displacement": "FramewiseDisplacement",
    "std_dvars": "stdDVARS",
}
_COMPONENT = re.compile(r"([acwt])_?comp_?cor_?(\d+)", re.IGNORECASE)
_COSINE = re.compile(r"cosine_?\d+", re.IGNORECASE)
_NON_STEADY = re.compile(r"non_?steady_?state_?outlier_?\d+", re.IGNORECASE)
_MASK_OF_PREFIX = {"a": "combined", "c": "CSF", "w": "WM", "t": "temporal"}


class Strategy(Options):
    """Confounds by kind, from a table with fMRIPrep's column names."""

    motion: Literal[0, 6, 12, 24] = 6
    """Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0."""
    tissue: tuple[Literal["csf", "white_matter", "global_signal"], ...] = ()
    """Mean signals: any of csf, white_matter and global_signal."""
    compcor: Annotated[int, Field(ge=0)] = 0
    """Use up to this many CompCor components, with the cosines that they were computed after."""
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined"
    """CompCor from CSF and white matter combined, from each of them, or temporal CompCor."""
    censor_fd: Annotated[float | None, Field(gt=0)] = None
    """Censor volumes whose framewise displacement is above this, in mm."""
    censor_dvars: Annotated[float | None, Field(gt=0)] = None
    """Censor volumes whose standardised DVARS is above this."""
    censor_non_steady: bool = True
    """Censor the volumes that are marked as not yet in the steady state."""

    @field_validator("motion", "compcor", "censor_fd", "censor_dvars", mode="before")
    @classmethod
    def _a_number(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("give a number, or leave the option out")
        return int(value) if isinstance(value, str) and value.isdecimal() else value

    @field_validator("tissue", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @property
    def needs_table(self) -> bool:
        return any((self.motion, self.tissue, self.compcor, self.censor_fd, self.censor_dvars))


@dataclass(frozen=True, eq=False)
class Chosen:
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
    also: Sequence[str] = (),
) -> Chosen:
    """`described` is the table's JSON sidecar, and `also` names or patterns of further columns."""
    notices: list[str] = []
    names = cells.headers(table)
    columns = _motion(table, strategy.motion)
    columns |= {name: _column(table, name, "Take it out of tissue") for name in strategy.tissue}
    named = _components(table, strategy, described or {}, notices)
    named += sorted(chosen_columns(table, tuple(also)), key=names.index) if also else []
    has_compcor = any(map(_COMPONENT.fullmatch, named))
    cosines = [name for name in names if has_compcor and _COSINE.fullmatch(name)]
    columns |= {name: cells.numbers(table, KIND, names.index(name)) for name in named + cosines}
    chosen = pd.DataFrame(columns, index=table.index)
    chosen.attrs = dict(table.attrs)
    return Chosen(chosen, _censored(table, strategy), bool(cosines), tuple(notices))


def _column(table: pd.DataFrame, name: str, remedy: str) -> np.ndarray:
    if _EARLY_NAMES.get(name) in cells.headers(table) and name not in cells.headers(table):
        name = _EARLY_NAMES[name]
    if (position := cells.find_column(table, KIND, name)) is None:
        raise InputError(
            f"{cells.source(table, KIND)} has no column {name!r}. {remedy} under [confounds] in "
            "the model file; confound_columns under [model] takes columns of any name."
        )
    return cells.numbers(table, KIND, position)


def _motion(table: pd.DataFrame, count: int) -> dict[str, np.ndarray]:
    """Expansions that the table lacks are computed: early versions of fMRIPrep write none."""
    columns = {name: _column(table, name, "Set motion = 0") for name in MOTION[:count]}
    if count >= 12:
        columns |= {f"{name}_derivative1": np.diff(x, prepend=x[:1]) for name, x in columns.items()}
    if count == 24:
        columns |= {f"{name}_power2": x**2 for name, x in columns.items()}
    given = columns.keys() & cells.headers(table)
    return columns | {name: _column(table, name, "") for name in given}


def _components(
    table: pd.DataFrame, strategy: Strategy, described: Mapping[str, Any], notices: list[str]
) -> list[str]:
    if not strategy.compcor:
        return []
    by_mask: dict[str, list[str]] = {}
    for name in cells.in_natural_order(cells.headers(table)):
        if found := _COMPONENT.fullmatch(name):
            by_mask.setdefault(_mask_of(name, found[1].lower(), described), []).append(name)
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
                "compcor_mask under [confounds] in the model file."
            )
        if len(by_mask[mask]) < strategy.compcor:
            notices.append(
                f"There are only {len(by_mask[mask])} {mask} CompCor components of the "
                f"{strategy.compcor} asked for. All are used."
            )
        chosen += by_mask[mask][: strategy.compcor]
    return chosen


def _mask_of(name: str, prefix: str, described: Mapping[str, Any]) -> str:
    entry = described.get(name)
    mask = entry.get("Mask") if prefix == "a" and isinstance(entry, Mapping) else None
    return str(mask or _MASK_OF_PREFIX[prefix])


def _censored(table: pd.DataFrame, strategy: Strategy) -> np.ndarray:
    censor = np.zeros(len(table), bool)
    for position, name in enumerate(cells.headers(table)):
        if strategy.censor_non_steady and _NON_STEADY.fullmatch(name):
            censor |= cells.numbers(table, KIND, position) > 0
    if strategy.censor_fd:
        censor |= _column(table, "framewise_displacement", "Remove censor_fd") > strategy.censor_fd
    if strategy.censor_dvars:
        censor |= _column(table, "std_dvars", "Remove censor_dvars") > strategy.censor_dvars
    return censor
