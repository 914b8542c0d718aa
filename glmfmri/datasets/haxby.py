"""One subject of Haxby et al. (2001), as PyMVPA reduced it, converted to BIDS."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

from glmfmri.datasets.download import Fetched, Remote, download
from glmfmri.errors import InputError, OptionError, suggestion
from glmfmri.io.cache import cache_folder
from glmfmri.io.formats.motion import ORDERS, ROTATIONS, Motion
from glmfmri.io.stored import reading
from glmfmri.io.tables import read_table
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.results.folder import OutputFolder, Transaction
from glmfmri.version import __version__

Coverage = Literal["slice", "brain"]

SOURCE = (
    "https://raw.githubusercontent.com/PyMVPA/PyMVPA/"
    "20f0335f98bbb59a0e11bc0b7a469edf8681a9a1/mvpa2/data/haxby2001"
)
MANIFEST = Path(__file__).with_suffix(".tsv")
LICENSE = "CC-BY-SA-3.0"
CREDIT = (
    "Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini (2001). Distributed and overlapping "
    "representations of faces and objects in ventral temporal cortex. Science 293, 2425-2430."
)

_TASK = "objectviewing"
_RUNS = [f"sub001/BOLD/task001_run{run:03}" for run in range(1, 13)]
_IMAGES = {"slice": "bold_1slice.nii.gz", "brain": "bold_25mm.nii.gz"}
_MASKS = [f"sub001/masks/25mm/{name}.nii.gz" for name in ("brain", "gray", "hoc", "vt", "white")]
_UNITS = {name: {"Units": "rad" if name in ROTATIONS else "mm"} for name in ORDERS["fsl"]}
_SHOWN = {"slice": "part of one axial slice", "brain": "the whole brain in voxels of 25 mm"}
_README = """\
Faces and objects: one subject, 12 runs, blocks of eight categories.

Cite: {credit}

The files come from PyMVPA (https://github.com/PyMVPA/PyMVPA), which reduced the images to
{shown}. glmfmri renamed them for BIDS and put a header on the motion
parameters. Images and events are unchanged.

Licence: Creative Commons Attribution-ShareAlike 3.0
(https://creativecommons.org/licenses/by-sa/3.0/). It also covers this conversion.

The images are already preprocessed, so there are no derivatives. Each run's motion parameters lie
beside it, under the name that fMRIPrep gives to confounds.

The response comes 5 to 7.5 s earlier than the onsets predict. The cause is unknown.
"""


def fetch_haxby(
    folder: str | os.PathLike[str] | None = None,
    coverage: Coverage = "slice",
    mirror: str | None = None,
    progress: Progress = no_progress,
) -> Fetched:
    """Download the files into the cache and convert them to BIDS in `folder`, or in the cache."""
    target = cache_folder() / f"haxby-{coverage}" if folder is None else user_path(folder)
    files = list_files(coverage, mirror)
    OutputFolder(target, "fetch").check()
    fetched = download(files, cache_folder() / "haxby-source", progress, repair=True)
    text = "In these data the response comes 5 to 7.5 s earlier than the onsets predict."
    notice = Notice("known_timing_offset", text, "warning")
    converted = haxby_to_bids(fetched.folder, target, coverage)
    return replace(fetched, folder=converted, notices=(notice,))


def list_files(coverage: Coverage = "slice", mirror: str | None = None) -> list[Remote]:
    """The files to download, with their pinned hashes. `mirror` stands in for `SOURCE`."""
    base, rows = (mirror or SOURCE).rstrip("/"), read_table(MANIFEST).to_numpy()
    pinned = {name: (int(size), f"sha256:{digest}") for name, size, digest in rows}
    return [Remote(name, f"{base}/{name}", *pinned[name]) for name in source_files(coverage)]


def source_files(coverage: Coverage = "slice") -> list[str]:
    """The files of PyMVPA's folder `haxby2001` that the conversion reads."""
    if coverage not in _IMAGES:
        raise OptionError(f"Unknown coverage {coverage!r}. {suggestion(str(coverage), _IMAGES)}")
    of_run = _IMAGES[coverage], "bold_events.tsv", "bold_moest.txt"
    names = [f"{run}/{name}" for run in _RUNS for name in of_run]
    return names + (_MASKS if coverage == "brain" else [])


def haxby_to_bids(
    source: str | os.PathLike[str], folder: str | os.PathLike[str], coverage: Coverage = "slice"
) -> Path:
    """Write a BIDS dataset to `folder`, from the local folder `source`, which holds `sub001`.

    It has sub-01, task-objectviewing and run-01 to run-12. Beside each `_bold.nii.gz` are its
    `_events.tsv` and its motion, `_desc-confounds_timeseries.tsv`. `coverage` is "slice" (530
    voxels of one slice) or "brain" (25 mm voxels, with masks in sourcedata/masks).
    """
    source, output = user_path(source), OutputFolder(user_path(folder), "fetch")
    if missing := [name for name in source_files(coverage) if not (source / name).is_file()]:
        raise InputError(
            f"{source} lacks {missing[0]}. Give a whole copy of PyMVPA's haxby2001 folder, which "
            "holds sub001."
        )
    with output.transaction() as out:
        out.provenance.update(version=__version__, dataset="haxby", coverage=coverage)
        # BIDS has no name for confounds yet, so they are listed here, as fMRIPrep lists its own.
        out.write_text(".bidsignore", f"{output.manifest_path.name}\n*_desc-confounds_*\n")
        _write_description(out, coverage)
        for number, run in enumerate(_RUNS, 1):
            _write_run(out, source / run, number, coverage)
        if coverage == "brain":
            for name in _MASKS:
                _copy(out, source / name, f"sourcedata/masks/{Path(name).name}")
    return output.path


def _write_description(out: Transaction, coverage: Coverage) -> None:
    description = {
        "Name": "Visual object recognition (Haxby et al. 2001), one subject",
        "BIDSVersion": "1.10.0",
        "DatasetType": "raw",
        "License": LICENSE,
        "Authors": [
            *("J. V. Haxby", "M. I. Gobbini", "M. L. Furey"),
            *("A. Ishai", "J. L. Schouten", "P. Pietrini"),
        ],
        "HowToAcknowledge": f"Cite: {CREDIT}",
        "SourceDatasets": [{"URL": "https://github.com/PyMVPA/PyMVPA"}],
        "GeneratedBy": [{"Name": "glmfmri", "Version": __version__, "Description": "Conversion"}],
    }
    out.write_json("dataset_description.json", description)
    out.write_text("README", _README.format(credit=CREDIT, shown=_SHOWN[coverage]))
    out.write_json(f"task-{_TASK}_bold.json", {"TaskName": _TASK, "RepetitionTime": 2.5})


def _write_run(out: Transaction, source: Path, run: int, coverage: Coverage) -> None:
    stem = f"sub-01/func/sub-01_task-{_TASK}_run-{run:02}"
    _copy(out, source / _IMAGES[coverage], f"{stem}_bold.nii.gz")
    _copy(out, source / "bold_events.tsv", f"{stem}_events.tsv")
    motion = Motion(source / "bold_moest.txt", "fsl").read()
    out.write_table(f"{stem}_desc-confounds_timeseries.tsv", motion[list(_UNITS)])
    out.write_json(f"{stem}_desc-confounds_timeseries.json", _UNITS)


def _copy(out: Transaction, source: Path, name: str) -> None:
    with reading(source):
        content = source.read_bytes()
    out.write_bytes(name, content)
