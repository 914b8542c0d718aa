"""Each atlas region's mean effect, per run and combined."""

from collections.abc import Mapping

import numpy as np
import pandas as pd


def region_effects(labels: np.ndarray, effects: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row for each run, contrast row and region, with the mean over its tested voxels.

    `labels` is (voxels,), with 0 for no region. `effects` maps a run's name to (rows, voxels).
    """
    regions, index = np.unique(labels, return_inverse=True)
    tables = []
    for run, rows in effects.items():
        for number, effect in enumerate(np.atleast_2d(rows), 1):
            tested = np.isfinite(effect)
            voxels = np.bincount(index[tested], minlength=len(regions))
            total = np.bincount(index[tested], effect[tested], minlength=len(regions))
            mean = total / np.where(voxels > 0, voxels, np.nan)
            table = {"row": number, "run": run, "region": regions, "voxels": voxels, "effect": mean}
            tables.append(pd.DataFrame(table)[regions != 0])
    return pd.concat(tables, ignore_index=True)
