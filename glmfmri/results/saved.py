"""The files of one finished job, checked against its manifest as they are read."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.errors import InputError
from glmfmri.io.maps import read_maps
from glmfmri.io.space import Space
from glmfmri.io.tables import read_table
from glmfmri.results.manifests import Manifest

KINDS = ("fit", "betas", "decode", "group", "threshold")
"""The jobs that have a report, in the order in which a page shows them."""


@dataclass(frozen=True, eq=False, repr=False)
class Saved:
    """Files are named as in the manifest."""

    manifest: Manifest

    @property
    def folder(self) -> Path:
        return self.manifest.path.parent

    @property
    def kind(self) -> str:
        return self.manifest.record["job"].rpartition("_")[2]

    @property
    def unit(self) -> str:
        """In a study, the entities that the job's steps share."""
        return self.manifest.record["job"].rpartition("_")[0]

    @property
    def provenance(self) -> dict[str, Any]:
        return self.manifest.record["provenance"]

    @property
    def files(self) -> Iterable[str]:
        return self.manifest.record["files"]

    def has(self, name: str) -> bool:
        return name in self.manifest.record["files"]

    def path(self, name: str) -> Path:
        return self.manifest.verify(self.folder / name)

    def prefix_of(self, ending: str) -> str:
        """How the name of the first file with this ending starts."""
        return next(name.removesuffix(ending) for name in self.files if name.endswith(ending))

    def json(self, name: str) -> Any:
        return json.loads(self.path(name).read_bytes())

    def table(self, name: str, text: Iterable[str] = ()) -> pd.DataFrame:
        """Columns are numbers, apart from those named in `text`."""
        table, text = read_table(self.path(name)), set(text)
        table = table.reset_index(drop=True)
        numbers = {column: pd.to_numeric(table[column]) for column in table if column not in text}
        return pd.DataFrame({column: numbers.get(column, table[column]) for column in table})

    def image(self, stem: str) -> Path:
        for name in self.files:
            if name.startswith(f"{stem}.") and not name.endswith(".json"):
                return self.path(name)
        raise InputError(f"{self.manifest.path} lists no map {stem}. Run the job again.")

    def space(self, prefix: str) -> Space:
        return read_maps(self.image(f"{prefix}mask")).space

    def values(self, stem: str, space: Space) -> np.ndarray:
        return space.to_columns(self.image(stem))


def has_changed(described: Any) -> bool:
    """Whether an input that a provenance describes is still there, but is no longer that file."""
    if not isinstance(described, dict) or not (path := Path(described["path"])).is_file():
        return False
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat() != described["modified"]


def entity(key: str, name: str) -> str | None:
    """The label of a BIDS entity in a file's name."""
    found = re.search(rf"(?:^|_){key}-([A-Za-z0-9]+)", Path(name).name)
    return found[1] if found else None
