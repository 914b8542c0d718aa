"""Regions of the brain, from masks, spheres and atlases, for every analysis."""

from glmfmri.io.regions.columns import RegionColumns
from glmfmri.io.regions.masking import mask_columns, resolve_mask
from glmfmri.io.regions.regions import Regions

__all__ = ["RegionColumns", "Regions", "mask_columns", "resolve_mask"]
