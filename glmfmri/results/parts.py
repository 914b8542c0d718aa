"""A job in parts, so that doing it again redoes only those whose own inputs have changed.

Each part has a key, which is a digest of all that it depends on. The manifest records the key, the
part's files, and what it added to the job's record. A part with the same key is taken over.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from glmfmri.notices import Notice, as_notice
from glmfmri.results.folder import Transaction
from glmfmri.results.saved import Saved


@dataclass
class Part:
    """Some of a job's files, with the `fields` and `notices` that they add to its record."""

    key: str
    files: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    is_new: bool = True
    """False if it was taken over from the earlier job, and so is complete."""


class Parts:
    """The parts of the job that is being written. `earlier` is the job that it will replace."""

    def __init__(self, earlier: Saved | None) -> None:
        self.earlier = earlier
        self._parts: dict[str, Part] = {}

    def get(self, name: str, key: str) -> Part:
        """The earlier job's part if it has this `key` and is intact, or else a new one."""
        if name not in self._parts:
            self._parts[name] = Part(key)
            was = self.earlier and self.earlier.provenance.get("parts", {}).get(name)
            if self.earlier and was and was["key"] == key and self.earlier.is_intact(was["files"]):
                notices: list[str] = [Notice(**notice) for notice in was["notices"]]
                self._parts[name] = Part(**was | {"notices": notices}, is_new=False)
        return self._parts[name]

    @contextmanager
    def writing(self, out: Transaction, name: str, key: str) -> Iterator[Part]:
        """Give the part, to which the files that are staged meanwhile belong.

        The files of one that is not new are staged here, and the caller has nothing to do.
        """
        part, before = self.get(name, key), set(out.files)
        if self.earlier and not part.is_new:
            for file in part.files:
                if file not in before:
                    out.take_over(self.earlier, file)
        yield part
        part.files = sorted({*part.files, *out.files.keys() - before})

    def described(self) -> dict[str, Any]:
        """The `parts` of the job's record. One that has no file is tried again the next time."""
        return {
            name: {"key": part.key, "files": part.files, "fields": part.fields}
            | {"notices": [vars(as_notice(notice)) for notice in part.notices]}
            for name, part in self._parts.items()
            if part.files
        }
