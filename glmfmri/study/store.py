"""What has been done: each step's files, with a fingerprint of all that they were made from."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from glmfmri.errors import OutputError
from glmfmri.io.bids.layout import Layout
from glmfmri.io.entities import Entities
from glmfmri.results.folder import FORMAT_VERSION, OutputFolder, Transaction
from glmfmri.version import __version__

_LARGEST_HASHED = 2_000_000
_IGNORED = (
    *("glmfmri-*.json", "*.html", "*_statmap.*", "*_design.*", "*_mask.*"),
    *("*_desc-trials_*", "*_desc-decoding_*", "*_decoding.json", "*_predictions.tsv"),
    *("*_folds.tsv", "*_confusion.tsv", "*_permutations.tsv", "*_nodes.json", "group"),
)


class StepFolder(OutputFolder):
    """The files of one step of one unit. `record` goes into the manifest, under "study"."""

    def __init__(self, path: Path, job: str, record: dict[str, Any] | None = None) -> None:
        super().__init__(path, job)
        self.record = record or {}

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with super().transaction() as out:
            yield out
            out.provenance["study"] = self.record

    def current(self) -> dict[str, Any] | None:
        """The saved provenance, if the step is finished and was made from the same things."""
        provenance = (self.read_manifest() or {}).get("provenance", {})
        saved = provenance.get("study", {}).get("fingerprint")
        return provenance if saved and saved == self.record.get("fingerprint") else None


def saved_steps(out: Path, entities: Entities) -> Iterator[tuple[dict[str, str], str, StepFolder]]:
    """The entities, step and folder of each job in the folders of this subject."""
    home = out / f"sub-{entities['sub']}"
    for pattern in ("func", "ses-*/func"):
        for path in sorted(home.glob(f"{pattern}/glmfmri-sub-*_*.json")):
            job = path.stem.removeprefix("glmfmri-")
            *parts, step = job.split("_")
            yield (
                dict(part.partition("-")[::2] for part in parts),
                step,
                StepFolder(path.parent, job),
            )


def fingerprint(*parts: Any) -> str:
    text = json.dumps([__version__, FORMAT_VERSION, *parts], sort_keys=True, default=_of_file)
    return hashlib.sha256(text.encode()).hexdigest()


def _of_file(path: Path) -> list[Any]:
    """Small files count by content; series by size and time. Neither counts by its folder."""
    try:
        status = path.stat()
        if status.st_size > _LARGEST_HASHED or ("_bold." in path.name and path.suffix != ".json"):
            return [path.name, status.st_size, status.st_mtime_ns]
        return [path.name, hashlib.sha256(path.read_bytes()).hexdigest()]
    except OSError:
        return [path.name]  # the step itself will say what is wrong


def check_output(out: Path, layout: Layout) -> None:
    if out.resolve() in (layout.raw.root.resolve(), layout.images.root.resolve()):
        raise OutputError(
            f"{out} is an input of this study. Give another output folder, such as "
            f"{layout.raw.root / 'derivatives' / 'glmfmri'}."
        )
    OutputFolder(out, "dataset").check()


def describe_dataset(out: Path, layout: Layout, attempts: int = 100) -> None:
    """Write the files that all subjects share. Other processes may be doing the same."""
    sources: Iterable[Path] = dict.fromkeys([layout.raw.root, layout.images.root])
    description = {
        "Name": "glmfmri results",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [
            {"Name": "glmfmri", "Version": __version__, "FormatVersion": FORMAT_VERSION}
        ],
        "SourceDatasets": [{"URL": root.as_uri()} for root in sources],
    }
    folder = StepFolder(out, "dataset", {"fingerprint": fingerprint(description, _IGNORED)})
    for left in reversed(range(attempts)):
        try:
            if not folder.current():
                with folder.transaction() as files:
                    files.write_json("dataset_description.json", description)
                    files.write_text(".bidsignore", "".join(f"{line}\n" for line in _IGNORED))
            return
        except OutputError:
            # Users add authors and a licence to the description, which must then be left alone.
            with suppress(OSError):
                if folder.manifest_path.exists() and (out / "dataset_description.json").exists():
                    return
            if not left:
                raise
            time.sleep(0.02)
