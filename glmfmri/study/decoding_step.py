"""Decoding as a step of a study."""

from pathlib import Path

from glmfmri.decoding.options import DecodingOptions


class DecodingStep(DecodingOptions):
    """Decoding of each subject's trial estimates."""

    mask: Path | None = None
    """Decode from these voxels. By default, from the whole brain mask."""

    atlas: Path | None = None
    """A label image. Each region is decoded too."""
