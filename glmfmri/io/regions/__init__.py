"""Regions of the brain, from masks, spheres and atlases, for every analysis."""

from glmfmri.io.regions.columns import RegionColumns
from glmfmri.io.regions.regions import Regions

__all__ = ["RegionColumns", "Regions"]
