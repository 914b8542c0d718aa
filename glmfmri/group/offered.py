"""The maps that subjects' results offer the group level, whether in memory or in folders."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from glmfmri.design.cells import label
from glmfmri.engine.cohort import by_scope
from glmfmri.engine.current import require_current
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.engine.result import Result
from glmfmri.errors import InputError, OptionError, listing, suggestion
from glmfmri.glm import Contrast, Fit
from glmfmri.group.sources import MapSource
from glmfmri.io.entities import parse_entities, spell
from glmfmri.paths import user_path
from glmfmri.results.saved import Saved, find_manifest, read_manifest
from glmfmri.saving import has_origin


def offered_maps(given: Any, name: str | None, takes_all: bool) -> Any:
    """The maps called `name` of a list or dict of results or folders. Other maps stay as given.

    Without a `name`, the results must offer just one map, unless the caller `takes_all`.
    """
    given = list(given) if isinstance(given, Iterator) else given
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    keys: list[str | None] = [None] * len(items)
    if isinstance(given, Mapping):
        keys, items = [*map(label, given)], list(given.values())
    held = [id(item) for item in items if isinstance(item, Result | Contrast | Fit)]
    if len(set(held)) < len(held):
        raise InputError("One result is given again, and would count twice. Give each once.")
    jobs = [jobs_in(item) for item in items]
    are_results = [bool(jobs[k]) or isinstance(item, Result) for k, item in enumerate(items)]
    if not any(are_results) and name is None:
        return given
    others = [item for item, is_result in zip(items, are_results, strict=True) if not is_result]
    if any(are_results) and (paths := [p for p in others if isinstance(p, str | os.PathLike)]):
        raise InputError(
            f"Among the results is {listing(paths, 5)}, which holds none, as when a subject has "
            "been excluded. Leave it out. The pattern sub-*/, with its slash, leaves out the pages."
        )
    if others or not items:
        raise OptionError(
            "Give only results or their output folders, or else only maps and no map_name."
        )
    of_items = [
        list(_saved_maps(of_item) if of_item else _held_maps(item, f"result {key or number}"))
        for number, (key, item, of_item) in enumerate(zip(keys, items, jobs, strict=True), 1)
    ]
    names = list(dict.fromkeys(str(m.condition_key) for maps in of_items for m, _ in maps))
    if not names:
        raise InputError("These results have no maps for a group. Give fits or searchlights.")
    if name is None and len(names) > 1 and not takes_all:
        raise OptionError(f"The results have the maps {listing(names)}. Choose one by map_name.")
    sources, used = [], dict[str, Saved]()
    for number, (key, maps) in enumerate(zip(keys, of_items, strict=True), 1):
        if not (chosen := [(m, job) for m, job in maps if name in (None, m.condition_key)]):
            hint = suggestion(name, names) if name and name not in names else "Leave it out."
            raise InputError(f"Result {key or number} has no map {name or names[0]!r}. {hint}")
        _require_one_scope([(source, job) for source, job in chosen if job])
        used |= {str(job.manifest): job for _, job in chosen if job}
        sources += [replace(source, key=key or source.key) for source, _ in chosen]
    require_current(used)
    _require_one_scale(sources)
    return sources


def declared_side(source: MapSource) -> str:
    """The `Offer.sided` of a map. That of a file is asked of the analysis that wrote it."""
    if source.sided is None and source.path is not None:
        with suppress(InputError):  # another program made it
            job = find_manifest(source.path)
            sides = {offer.file: offer.sided for offer in _offers(job)}
            return sides.get(job.name_of(source.path), "two")
    return source.sided or getattr(source.data, "extra", {}).get("Sided", "two")


def _offers(job: Saved) -> list[Any]:
    step: Any = get_step(job.step) if job.step in REGISTRY else None
    return [offer for offer in step.offers(job) if offer.is_map] if hasattr(step, "offers") else []


def jobs_in(item: Any) -> list[Saved]:
    """The job of a loaded result, or the finished jobs in an output folder or a study's sub-X."""
    if isinstance(item, SavedResult):
        return [item.saved]
    if not isinstance(item, str | os.PathLike):
        return []
    folder = user_path(item).absolute()
    patterns = (f"{below}glmfmri-*.json" for below in ("", "func/", "ses-*/func/"))
    if (folder / "glmfmri-dataset.json").is_file():
        raise InputError(f"{item} is a study's folder. Give its subjects' folders, as in sub-*/.")
    return [read_manifest(path) for pattern in patterns for path in sorted(folder.glob(pattern))]


def _saved_maps(jobs: Sequence[Saved]) -> Iterator[tuple[MapSource, Saved | None]]:
    for job in jobs:
        for offer in _offers(job):
            path = job.folder / offer.file
            data = np.load(job.path(offer.file)) if path.suffix == ".npy" else path
            yield MapSource(data, str(path), path, condition_key=offer.name, sided=offer.sided), job


def _held_maps(result: Result, name: str) -> Iterator[tuple[MapSource, Saved | None]]:
    """Plain columns go back to their places in the data, so that unlike masks line up.

    A result that was loaded from a study keeps its subject and session, as its files do.
    """
    study = getattr(result.record, "study", None) if has_origin(result) else None
    entities = study.entities if study else {}
    key = f"sub-{entities['sub']}" if "sub" in entities else None
    for offer, output in result.offers().items():
        if result.space.layout is None:
            data = np.full(result.space.mask.shape, np.nan)
            data[result.space.mask] = output.columns(result.space)
        else:
            data = output.image(result.space)
        labels = {**entities, **parse_entities(output.stem)}
        sidecar = {**output.sidecar, "GeneratedBy": "glmfmri"}
        source = MapSource(data, name, key=key, condition_key=offer, labels=labels, sidecar=sidecar)
        yield replace(source, sided=output.sided), None


def _require_one_scale(sources: Sequence[MapSource]) -> None:
    """Maps of one name can hold unlike values, such as RSA's slopes and its Fisher's z."""
    firsts: dict[str | None, MapSource] = {}
    for source in sources:
        first = firsts.setdefault(source.condition_key, source)
        if first.entities.get("stat") != source.entities.get("stat"):
            raise InputError(
                f"The maps called {source.condition_key!r} are on different scales in {first.name} "
                f"and {source.name}. Analyse all subjects with one version and the same options."
            )


def _require_one_scope(maps: Sequence[tuple[MapSource, Saved]]) -> None:
    """The maps of one folder's tasks or spaces must not be averaged."""
    jobs = [job for _, job in maps]
    scopes = [spell(scope) for scope, _ in by_scope(jobs)]
    if len(scopes) == 1:  # one job of `glmfmri contrast` may span several tasks
        scopes = sorted({f"task-{m.entities['task']}" for m, _ in maps if "task" in m.entities})
    if len(scopes) > 1:
        raise InputError(
            f"{jobs[0].folder} holds maps of {listing(scopes)}. Give the maps' files of one of "
            "those."
        )
