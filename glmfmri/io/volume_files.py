"""Find, in a folder, the 3-D files that make one run."""

import re
from pathlib import Path

import numpy as np

from glmfmri.errors import InputError, listing
from glmfmri.notices import Notice

_ENDINGS = (".nii", ".nii.gz", ".img", ".img.gz")
_NUMBER = re.compile(r"[0-9]+")


def list_volumes(folder: Path) -> list[Path]:
    """The images in a folder, in natural order: vol2 comes before vol10.

    Their names may differ only in numbers, so that a mean image, or the output of another
    preprocessing step, is never taken for a volume.
    """
    files = sorted(
        path
        for path in folder.iterdir()
        if path.name.lower().endswith(_ENDINGS) and not path.name.startswith(".")
    )
    if not files:
        raise InputError(
            f"The folder {folder} holds no NIfTI or Analyze images. Give a 4-D file, or the folder "
            "that holds one run's 3-D volumes."
        )
    kinds = {_NUMBER.sub("#", path.name.lower()): path.name for path in reversed(files)}
    if len(kinds) > 1:
        raise InputError(
            f"The folder {folder} holds images with different kinds of name, such as "
            f"{listing(sorted(kinds.values()), 4)}. Put one run's volumes, or links to them, in a "
            "folder of their own."
        )
    return sorted(files, key=_numbers)


def numbering_notices(files: list[Path]) -> tuple[Notice, ...]:
    """A notice if a counter in the names skips or restarts, which mistimes later volumes."""
    counters = np.array([_numbers(path) for path in files], dtype=object).T
    for steps in np.diff(counters):
        breaks = np.flatnonzero(steps != 1)
        if 0 < len(breaks) <= len(steps) / 2:
            before, after = files[breaks[0]], files[breaks[0] + 1]
            text = (
                f"In {before.parent}, {after.name} follows {before.name}. They are taken as "
                "consecutive volumes: check that none is missing and that all are of one run."
            )
            return (Notice("volume_numbering", text, "warning"),)
    return ()


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in _NUMBER.findall(path.name)]
