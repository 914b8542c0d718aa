"""Where the validations find real data."""

import os
from pathlib import Path


def data_folder() -> Path:
    """The folder that GLMFMRI_TEST_DATA names."""
    if not (folder := os.environ.get("GLMFMRI_TEST_DATA")):
        raise RuntimeError("Set GLMFMRI_TEST_DATA to the folder that holds the real data.")
    return Path(folder)
