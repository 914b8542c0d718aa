"""Motion estimates under fMRIPrep's names, in mm and radians, and SPM's regressor files."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from glmfmri.errors import InputError, counted
from glmfmri.io.formats import matlab
from glmfmri.io.formats.source import FilePath, Place, Source, numbered_table, require_choice
from glmfmri.io.tables import read_confounds
from glmfmri.notices import Notice
from glmfmri.paths import user_path

TRANSLATIONS = ["trans_x", "trans_y", "trans_z"]
ROTATIONS = ["rot_x", "rot_y", "rot_z"]
ORDERS = {
    "spm": TRANSLATIONS + ROTATIONS,
    "fsl": ROTATIONS + TRANSLATIONS,
    # roll, pitch and yaw turn about the I-S, R-L and A-P axes; then come dS, dL and dP
    "afni": ["rot_z", "rot_x", "rot_y", "trans_z", "trans_x", "trans_y"],
}
_AFNI_NAMES = ["roll", "pitch", "yaw", "ds", "dl", "dp"]
LARGE_ROTATION = 0.2  # radians; a head coil hardly allows it


@dataclass(frozen=True, eq=False, repr=False)
class Motion(Source):
    """SPM's rp_*.txt, FSL's .par or AFNI's .1D; `package` is "spm", "fsl" or "afni".

    Signs stay as in the file. A file with the rows of several runs is cut up if all are given it;
    otherwise `rows`, counted from 0, says which are this run's.
    """

    file: FilePath
    package: Literal["spm", "fsl", "afni"] | None = None
    _: KW_ONLY
    rows: range | None = None

    def __post_init__(self) -> None:
        require_choice(
            self.package,
            list(ORDERS),
            f"{self.file} does not say in which order and units its columns are. Give "
            "--motion-format (package= in Python): spm, fsl or afni.",
        )

    def of_run(self, place: Place) -> "Motion":
        if len(place.timings) == 1 or self.rows is not None:
            return self
        return replace(self, rows=place.rows_among(len(self.read()), self.file))

    def read(self) -> pd.DataFrame:
        """The run's rows under fMRIPrep's names. A header may give the columns in any order."""
        table = read_confounds(path := user_path(self.file))
        if self.package == "afni" and table.shape[1] == 9:
            table = table.iloc[:, 1:7]  # -dfile adds the volume's number and two residuals
        if table.shape[1] != 6:
            raise InputError(
                f"{path} has {counted(table.shape[1], 'column')}, but a motion file has six. Give "
                "any other table as confounds."
            )
        names, header = ORDERS[str(self.package)], [name.casefold() for name in table.columns]
        if self.package == "afni" and set(header) == set(_AFNI_NAMES):
            header = [names[_AFNI_NAMES.index(name)] for name in header]
        table = table.set_axis(header if set(header) == set(names) else names, axis=1)
        if self.rows is not None:
            table = table[np.isin(np.arange(len(table)), self.rows)].copy()
        if self.package == "afni":
            table[ROTATIONS] = np.radians(table[ROTATIONS])
        if (largest := table[ROTATIONS].abs().max(axis=None)) > LARGE_ROTATION:
            text = (
                f"{path}, read as {self.package}, has rotations of {np.degrees(largest):.0f} "
                "degrees. Check that it comes from that package."
            )
            table.attrs["notices"] += (Notice("large_rotations", text, "warning"),)
        return table[TRANSLATIONS + ROTATIONS]


def read_regressors(path: Path) -> pd.DataFrame:
    """SPM's multiple-regressors file: a matrix R, and perhaps `names`."""
    found = matlab.load(path, "R", "names")
    if np.ndim(found.get("R", [])) != 2:
        raise InputError(f"{path} has no matrix R, as SPM's multiple-regressors files do.")
    values = matlab.numbers(found["R"], f"{path}: R").reshape(found["R"].shape, order="F")
    names = [matlab.text(name) for name in matlab.items(found.get("names", []))]
    if len(names) != values.shape[1] or not all(names):
        names = [f"R{k + 1}" for k in range(values.shape[1])]
    return numbered_table(values, names, path)
