"""Read a saved result back, by the roles that its manifest gives its files."""

import dataclasses
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from glmfmri.engine.current import Judge
from glmfmri.engine.layout import VARIANTS
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.engine.result import Result
from glmfmri.errors import InputError, OptionError, listing, suggestion, warn_of
from glmfmri.io.images import load_file
from glmfmri.io.space import Space
from glmfmri.io.tables import read_own_table
from glmfmri.paths import user_path
from glmfmri.results.arrays import read_arrays
from glmfmri.results.aside import require_current
from glmfmri.results.contrasts import is_of
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Arrays, Json, Map, Output, Tsv
from glmfmri.results.saved import Saved, find_manifest, read_manifest
from glmfmri.saving import Folder

Kind = TypeVar("Kind")
_OUTPUTS: dict[str, Any] = {"map": Map, "table": Tsv, "arrays": Arrays, "json": Json}


class SavedResult(Result):
    """A finished job as a result. Each file is read, and checked, when it is asked for."""

    def __init__(self, saved: Saved) -> None:
        self.saved = saved
        roles = saved.roles.items()
        self.files = {role.name: file for file, role in roles if role.kind in _OUTPUTS}
        """The file of each output, by the output's name."""
        self._made_by(saved.step, saved.record(get_step(saved.step).record))
        self.notices = self.record.notices

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        """The job's mask or, if it saved none, wherever its first map has values."""
        for kind in ("mask", "map"):
            for file, role in self.saved.roles.items():
                if role.kind == kind:
                    return self.space_of(file)
        return Space(np.zeros(0, bool))

    def space_of(self, file: str) -> Space:
        """Where one of the job's masks is true, or one of its maps has values."""
        return self.saved.space_of(file, self.saved.roles[file].kind == "mask")

    def output(self, name: str) -> Any:
        """One output: a map's values for the columns of `space`, a DataFrame or a dict."""
        if name not in self.files:
            raise OptionError(f"There is no output {name!r}. {suggestion(name, self.files)}")
        file = self.files[name]
        role = self.saved.roles[file]
        if role.kind == "table":
            return read_own_table(self.saved.path(file), role.text)
        if role.kind != "map":
            return self.saved.json(file) if role.kind == "json" else read_arrays(self.saved, file)
        return self.space.to_columns(self.saved.path(file))

    def list_outputs(self) -> Iterator[Output]:
        """Its maps, and then its tables and arrays."""
        yield from self._maps()
        for name, file in self.files.items():
            if (kind := self.saved.roles[file].kind) != "map":
                yield _OUTPUTS[kind]("", self.output(name), name=name)

    def as_result(self, kind: type[Kind], **known: Any) -> Kind:
        """The dataclass `kind`, with the `known` fields and the rest filled by their names.

        A field is an output, the space or a field of the record. Any other is None.
        """
        for field in dataclasses.fields(kind):  # type: ignore[arg-type]
            if field.name in known:
                continue
            if field.name in self.files:
                known[field.name] = self.output(field.name)
            else:
                owner = self if field.name == "space" else self.record
                known[field.name] = getattr(owner, field.name, None)
        result: Any = kind(**known)
        return result._made_by(self.saved.step, self.record)

    def _maps(self) -> list[Map]:
        return [self._map_in(file) for file, role in self.saved.roles.items() if role.kind == "map"]

    def _map_in(self, file: str) -> Map:
        """An image is read only when it is asked for."""
        declared = self.saved.roles[file].model_dump(include={"label", "name", "offer", "sided"})
        if file.endswith(".npy"):
            return Map("", self.output(declared["name"]), **declared)
        return Map("", lambda: load_file(self.saved.path(file), "map"), **declared)

    def _write(self, out: Transaction) -> None:
        for file in self.saved.files:
            out.write_bytes(file, self.saved.path(file).read_bytes())
        out.roles |= self.saved.roles

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.saved.step}: {listing(self.files, 8)}>"


def load(folder: Folder, analysis: str | None = None, **entities: str | int | None) -> Any:
    """Give back a saved result, as the object that made it.

    `folder` is the output folder of a command, of a study or of a result's `save`, or any one file
    of the result. Where it holds several results, choose by `analysis`, which ends the name of a
    result's glmfmri-*.json, and by BIDS `entities` such as `subject`, `session`, `task` or `hemi`.
    The table of quality beside a study's group results comes only if `analysis` asks for it.
    A fit, a group model and connectivity come back as their saved contrasts: call `.contrast`.
    Maps come back with the float32 precision of their files. If an input has changed since, a
    warning says so.

    For example, `load("out", "encode", subject="01").plot()` draws a subject's encoding model.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(voxel_size=12, volumes=60, artefacts=False)
    >>> fit = gf.fit_glm(gf.Run(run.image(), run.events), noise="ols")
    >>> gf.load(fit.save("fit", report=False)).contrast("face").kind
    't'
    """
    saved = find_job(folder, analysis, **entities)
    warn_of(Judge().warnings(saved))
    return get_step(saved.step).load(SavedResult(saved))


def as_result(given: Any, analysis: str | None = None) -> Any:
    """The result in a folder, if a folder is `given`. Anything else is returned as it is."""
    is_folder = isinstance(given, str | os.PathLike) and user_path(given).is_dir()
    return load(given, analysis) if is_folder else given


def find_job(folder: Folder, analysis: str | None = None, **entities: str | int | None) -> Saved:
    """The one finished job that the arguments of `load` name. An outdated one is refused."""
    path = user_path(folder)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the output folder of a glmfmri command.")
    jobs = [job for job in _jobs_at(path) if job.step in REGISTRY]
    if not jobs:
        raise InputError(
            f"{path} holds no finished result. Give a glmfmri output folder, and leave out those "
            "of excluded subjects."
        )
    chosen = [job for job in jobs if analysis in (None, job.step) and is_of(job.entities, entities)]
    chosen = [job for job in chosen if not REGISTRY[job.step].is_overview] or chosen
    if len(chosen) == 1:
        return require_current(chosen[0])
    raise OptionError(
        f"{len(chosen) or 'None'} of the results in {path} match. Choose by analysis and by "
        "entities, as in load(folder, 'fit', subject='01'), or give one of these files: "
        f"{listing((job.manifest for job in chosen or jobs), 4)}."
    )


def _jobs_at(path: Path) -> list[Saved]:
    """The job of a file, or else the jobs in a folder or, if it has none, those below it."""
    if not path.is_dir():
        return [read_manifest(path) if path.match("glmfmri-*.json") else find_manifest(path)]
    jobs = [read_manifest(file) for file in sorted(path.glob("glmfmri-*.json"))]
    if any(job.step in REGISTRY for job in jobs):
        return jobs
    below = sorted(path.rglob("glmfmri-*.json"))
    return [read_manifest(file) for file in below if not file.is_relative_to(path / VARIANTS)]
