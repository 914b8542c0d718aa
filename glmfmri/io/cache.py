"""Where downloads are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`GLMFMRI_CACHE` if it is set, or else the system's place for caches."""
    return Path(os.environ.get("GLMFMRI_CACHE") or user_cache_path("glmfmri")).expanduser()
