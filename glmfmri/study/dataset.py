"""The files that make an output folder a BIDS derivative. Other processes may write them too."""

from collections.abc import Iterable
from pathlib import Path

from glmfmri.engine.facts import checksum
from glmfmri.errors import OutputError
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.results.folder import OutputFolder
from glmfmri.results.moves import STATE, explained, locked, replace_text
from glmfmri.results.provenance import StudyRecord
from glmfmri.results.saved import FORMAT_VERSION
from glmfmri.version import __version__

_DESCRIPTION = "dataset_description.json"
_NOT_FROM_STEPS = ("glmfmri-*.json", "*.html", "group", "logs", "figures", "variants")


def check_output(out: Path, layout: BidsLayout) -> None:
    """Raise if the output folder is the raw dataset or its derivatives."""
    if out.resolve() in (layout.raw.root.resolve(), layout.images.root.resolve()):
        raise OutputError(
            f"{out} is an input of this study. Give another output folder, such as "
            f"{layout.raw.root / 'derivatives' / 'glmfmri'}."
        )


def describe_dataset(out: Path, layout: BidsLayout) -> None:
    """Write dataset_description.json, unless the user has added to it, as authors and a licence."""
    description = {
        "Name": "glmfmri results",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [
            {"Name": "glmfmri", "Version": __version__, "FormatVersion": FORMAT_VERSION}
        ],
        "SourceDatasets": [
            {"URL": root.as_uri()} for root in dict.fromkeys([layout.raw.root, layout.images.root])
        ],
    }
    folder, study = OutputFolder(out, "dataset"), StudyRecord(fingerprint=checksum(description))
    # The processes of an array job all come here at once.
    with explained(out), locked(out / STATE / "bidsignore.lock", wait=True):
        saved = folder.finished()
        if saved and (saved.study == study or not saved.is_unchanged(_DESCRIPTION)):
            return
        ignored = _ignored(out)  # in the first release the file was this job's, and leaves with it
        with folder.transaction() as files:
            files.write_json(_DESCRIPTION, description)
            files.provenance = {"study": study}
    _ignore(out, [*ignored, *_NOT_FROM_STEPS])


def hide_from_validator(out: Path, names: Iterable[str]) -> None:
    """List the kinds of these files in .bidsignore, since BIDS does not yet describe them."""
    _ignore(out, sorted({f"*_{name.rpartition('_')[2].partition('.')[0]}.*" for name in names}))


def _ignored(out: Path) -> list[str]:
    path = out / ".bidsignore"
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def _ignore(out: Path, patterns: Iterable[str]) -> None:
    """Add lines to .bidsignore, and keep those that it has."""
    with explained(out), locked(out / STATE / "bidsignore.lock", wait=True):
        present = _ignored(out)
        added = [pattern for pattern in dict.fromkeys(patterns) if pattern not in present]
        replace_text(out / ".bidsignore", "\n".join([*present, *added, ""]))
