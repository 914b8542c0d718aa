"""Decode from all the voxels and from each of some regions, which together are the places."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.nested import batch_size, cross_validate, null_scores
from glmfmri.decoding.task import Task
from glmfmri.decoding.validated import Validated
from glmfmri.errors import InputError, listing
from glmfmri.notices import Notice
from glmfmri.parallel import Progress

WHOLE = "whole mask"
_BATCH_VALUES = 2_000_000  # of the patterns of the regions that are fitted together


@dataclass(frozen=True, eq=False)
class PlaceDecoder:
    """Repeats the analysis of the whole mask in regions, and tests families of such places."""

    task: Task
    regions: Mapping[Any, np.ndarray]
    """Each one's columns of the space. They may overlap, and there may be none."""
    notices: list[str]
    """What is to be said of the fits is added here."""
    progress: Progress
    sides: int = 1
    """How many hemispheres are decoded apart, and share the family-wise error rate."""

    def scores(self, whole: Validated) -> tuple[pd.DataFrame, np.ndarray]:
        """A row for the `whole` and each region, and the statistics (1 + permutations, places)."""
        self.notices.extend(whole.notices())
        rows, statistics, failed = {}, {}, []
        for name, region in self._validated(whole):
            rows[name], statistics[name] = region.row, region.statistics
            failed += [name] if region.unconverged else []
        if self.regions and not rows:
            raise InputError(
                "No region has a usable voxel. Check that the regions overlap the mask."
            )
        if failed:
            text = f"Fits did not converge in the regions {listing(failed)}. Raise alpha."
            self.notices.append(Notice("regions_not_converged", text, "warning"))
        if empty := [name for name in self.regions if name not in rows]:
            text = f"Regions with no usable voxel have no result: {listing(empty)}."
            self.notices.append(Notice("empty_regions", text))
        table = pd.DataFrame([whole.row, *(rows.get(name, {"voxels": 0}) for name in self.regions)])
        table.insert(0, "region", [WHOLE, *self.regions])
        of_regions = (statistics.get(name, whole.statistics * np.nan) for name in self.regions)
        return table, np.column_stack([whole.statistics, *of_regions])

    def tested(self, table: pd.DataFrame, statistics: np.ndarray) -> pd.DataFrame:
        """The `table` of one family of places, with p and p_fwe if there are permutations.

        All places share their permutations, so the best place of each corrects p for them all.
        """
        table, shuffles = table.reset_index(drop=True).infer_objects(), self.task.shuffles
        if shuffles.count:
            is_decoded = table["voxels"].to_numpy() > 0
            observed, null = statistics[0, is_decoded], statistics[1:, is_decoded]
            table.loc[is_decoded, "p"] = [*map(float, map(shuffles.p_value, observed, null.T))]
            p_fwe = self.sides * shuffles.family_p(observed, null.max(axis=1))
            table.loc[is_decoded, "p_fwe"] = np.minimum(p_fwe, 1)
        return table

    def _validated(self, whole: Validated) -> Iterator[tuple[Any, Validated]]:
        """Each region that has a usable voxel. Small ones are fitted many at a time."""
        task, features = self.task, whole.features
        number = np.full(features.n_columns, -1)
        number[features.columns] = np.arange(len(features.columns))
        usable = {name: number[kept][number[kept] >= 0] for name, kept in self.regions.items()}
        sizes, done = {name: len(kept) for name, kept in usable.items() if len(kept)}, 0
        for names in _batches(sizes, task):
            parts = [features.subset(usable[name]) for name in names]
            # Columns of zeros fill out the smaller regions, and change no fit.
            values = np.zeros((len(task.rows), len(names), sizes[names[-1]]), features.values.dtype)
            for index, part in enumerate(parts):
                values[:, index, : len(part.columns)] = part.values
            fits = cross_validate(values.reshape(len(values), -1), task, regions=len(names))
            for index, (name, part) in enumerate(zip(names, parts, strict=True)):
                trained, done = [fit.only(index) for fit in fits], done + 1
                yield name, Validated(task, part, trained, null_scores(part.values, task))
                self.progress("Decoding regions", done, len(sizes))


def _batches(sizes: Mapping[Any, int], task: Task) -> Iterator[list[Any]]:
    """The names of regions, in groups of about one size."""
    batch: list[Any] = []
    for name in sorted(sizes, key=sizes.__getitem__):
        values = (len(batch) + 1) * sizes[name] * len(task.rows)
        if batch and (len(batch) == batch_size(task) or values > _BATCH_VALUES):
            yield batch
            batch = []
        batch.append(name)
    if batch:
        yield batch
