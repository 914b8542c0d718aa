"""Means of single trials' patterns in regions, with a row for each trial and region."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.trial_lags import Lags
from glmfmri.engine.current import require_current
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.registry import get_step
from glmfmri.errors import InputError
from glmfmri.group.offered import jobs_in
from glmfmri.group.places.model import TRIAL
from glmfmri.group.places.step import with_subject
from glmfmri.group.sources import MapSource
from glmfmri.io.meshes import MeshFiles
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.regions.subject import within_mask
from glmfmri.regions.subject_record import smoothed_notice
from glmfmri.results.names import by_subject
from glmfmri.results.saved import Saved

_TAKEN = ("participant_id", "contrast", "row", "region", "voxels", "effect", "map", "hemi", TRIAL)


def trial_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a table of patterns that are usable, indexed by their positions in it.

    The column `trial` numbers the trials, which may have a row for each `lag`. A column whose name
    has another use among region values, such as `contrast`, becomes `events.contrast`.
    A trial with patterns at several lags has one row, since those are not independent.
    """
    table = lags.trial_table() if (lags := Lags.of(table)) else table
    has_lags = {"lag", "run", "onset"} <= set(table) and table.duplicated(["run", "onset"]).any()
    taken = _TAKEN if has_lags else (*_TAKEN, "lag")
    rows = table.reset_index(drop=True).rename(columns={name: f"events.{name}" for name in taken})
    rows.insert(0, TRIAL, 1 + (rows.groupby("lag").cumcount() if has_lags else rows.index))
    rows.insert(0, "contrast", "trials")
    if "usable" in rows:
        rows = rows[rows.pop("usable").astype(str).str.casefold().isin(["true", "1"])]
    return rows


def trial_values(
    patterns: Any, regions: Regions, mesh: MeshFiles, notices: list[str], mask: Any = None
) -> pd.DataFrame:
    """One subject's `Patterns` as `trial_rows` for each region. It adds to the `notices`."""
    space = patterns.space.with_meshes(mesh) if mesh else patterns.space
    placed = within_mask(regions.on(space, may_be_elsewhere=True), mask, space)
    rows, data = trial_rows(patterns.table), patterns.data
    notices += placed.notices
    if lags := Lags.of(patterns.table):
        data = lags.mean(data)
        notices += lags.notices
    if len(rows) < len(data):
        text = "Trials whose estimates are marked as not usable were left out."
        notices.append(Notice("unusable_trials", text))
    if patterns.denoised:
        text = "Shared noise was removed from the trials, so a region's response can be in others."
        notices.append(Notice("denoised_patterns", text, "warning"))
    if patterns.smooth:
        notices.append(smoothed_notice("trials", patterns.smooth, "estimate them without smooth"))
    if not len(placed):
        return rows[:0]
    means, counts = (array[rows.index].ravel() for array in placed.means(data))
    names = np.tile(np.array(placed.names, object), len(rows))
    rows = rows.loc[rows.index.repeat(len(placed))].reset_index(drop=True)
    return rows.assign(region=names, voxels=counts, effect=means)


def trial_results(given: Any) -> list[tuple[str, Any]]:
    """Each subject's label with `Patterns` or a saved job of them, if that is all that is `given`.

    A subject has several if they have sessions or hemispheres. A folder that has a fit too stands
    for the fit's maps, and then the list is empty.
    """
    is_several = isinstance(given, Mapping | list | tuple)
    results = []
    for name, item in by_subject(given if is_several else [given]).items():
        jobs, held = jobs_in(item), item if isinstance(item, list | tuple) else [item]
        if not ({job.step for job in jobs} == {"betas"} or all(map(_are_patterns, held))):
            return []
        if isinstance(item, str | os.PathLike) and not isinstance(given, Mapping):
            name = MapSource(item, name, Path(item).absolute()).subject or name
        results += [(name, result) for result in jobs or held]
    return results


def _are_patterns(item: Any) -> bool:
    """Their class is of a layer above, so they are known by what they have."""
    return hasattr(item, "denoised") and hasattr(item, "table")


def measure_trials(
    results: Sequence[tuple[str, Any]], measure: Callable[[Any], pd.DataFrame], progress: Progress
) -> pd.DataFrame:
    """One table for the `trial_results`, whose attribute "unit" is that of the effects.

    `measure` gives the `trial_values` of one subject's patterns.
    """
    require_current({str(job.manifest): job for _, job in results if isinstance(job, Saved)})
    tables, units = list[pd.DataFrame](), set()
    for subject, result in results:
        progress("Reading trials", len(tables), len(results))
        is_saved = isinstance(result, Saved)
        patterns = get_step("betas").load(SavedResult(result)) if is_saved else result
        entities = {**(patterns.saved.entities if patterns.saved else {}), "sub": subject}
        values = with_subject(measure(patterns), entities)
        tables.append(values.assign(participant_id=subject))
        units.add(patterns.unit)
    if len(units) > 1:
        raise InputError(f"The trials are in {' and in '.join(sorted(units))}. Give one unit.")
    table = pd.concat(tables, ignore_index=True)
    table.attrs["unit"] = units.pop()
    return table
