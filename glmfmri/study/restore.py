"""Bring back the results that later runs set aside in an output folder.

A restoration is written to a journal first, so that repeating one that was killed finishes it.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from glmfmri.engine.grouping import grouped
from glmfmri.engine.reports import Report, of_folder, of_group, of_subject
from glmfmri.errors import InputError, OptionError
from glmfmri.io.entities import parse_entities
from glmfmri.results.aside import Generation, ResultFolder, SetAside, aside_notices, list_aside
from glmfmri.results.moves import STATE, recover, replace_text
from glmfmri.results.provenance import Record
from glmfmri.study.displaced import is_pooled_otherwise, saved_jobs, set_aside, set_aside_outdated


class _Restoration(Record):
    """One restoration. Its paths count from the output folder."""

    number: int
    generation: Generation
    """Its own, under which it sets aside what it displaces."""
    manifests: dict[Path, Path]
    """For each store that it empties, the manifest that comes back."""
    pages: list[str]
    """The pages that were there before, and are drawn again."""


def list_generations(out: Path) -> list[list[SetAside]]:
    """What each run set aside, the latest run first.

    Runs in a row with the same settings and different jobs count as one, since the processes of
    an array job, or a run and its resumption, are undone together.
    """
    if not out.is_dir():
        raise InputError(f"{out} is not a folder. Give the output folder of a glmfmri command.")
    folders = [state.parent for state in out.rglob(STATE)]
    for folder in folders:
        recover(folder)
    by_generation = grouped((one.generation, one) for path in folders for one in list_aside(path))
    merged: list[list[SetAside]] = []
    for generation, results in sorted(by_generation.items(), reverse=True):
        later = merged[-1] if merged else []
        is_alike = later and generation.settings == (later[0].generation.settings or None)
        if is_alike and {r.manifest for r in later}.isdisjoint(r.manifest for r in results):
            later += results
        else:
            merged.append(results)
    return merged


def restore(out: Path, number: int = 1) -> tuple[list[SetAside], list[str]]:
    """Bring back what the `number`th latest run set aside. What that displaces is set aside.

    It returns the results that came back, and notices.
    """
    generations, journal = list_generations(out), out / STATE / "restoration"
    plan = _plan(out, number, generations, journal)
    replace_text(journal, plan.model_dump_json())
    now, manifests = plan.generation, [out / path for path in plan.manifests.values()]
    chosen = [r for some in generations for r in some if r.store.relative_to(out) in plan.manifests]
    notices = [notice for page in _pages(out, manifests) for notice in page.remove()]
    for earlier in chosen:
        entities = earlier.saved.study.entities
        if "sub" in entities:
            for saved in saved_jobs(out, entities["sub"]):
                if is_pooled_otherwise(saved.entities, entities):
                    set_aside(saved, now)
        ResultFolder(earlier.folder, earlier.job, now).bring_back(earlier)
    notices += set_aside_outdated(out, now, _subjects(manifests), kept=manifests)
    for page in _pages(out, manifests):
        notices += page.update(draw=page.path.relative_to(out).as_posix() in plan.pages)
    journal.unlink()
    return chosen, [*notices, *aside_notices(out, (s.parent for s in out.rglob(STATE)), now)]


def _plan(out: Path, number: int, generations: list[list[SetAside]], journal: Path) -> _Restoration:
    """A new restoration, or the `journal`'s if it was killed and nothing was set aside since."""
    with suppress(OSError, ValidationError):
        plan = _Restoration.model_validate_json(journal.read_bytes())
        if plan.number == number and all(g[0].generation <= plan.generation for g in generations):
            return plan
    if not generations:
        raise InputError(f"Nothing is set aside in {out}.")
    if not 1 <= number <= len(generations):
        raise OptionError(f"Give a generation from 1 to {len(generations)}. --list shows them.")
    chosen = generations[number - 1]
    for earlier in chosen:
        ResultFolder(earlier.folder, earlier.job).check(list(earlier.files())[1:])
    pages = (page.path for page in _pages(out, [earlier.manifest for earlier in chosen]))
    return _Restoration(
        number=number,
        generation=Generation(),
        manifests={r.store.relative_to(out): r.manifest.relative_to(out) for r in chosen},
        pages=[path.relative_to(out).as_posix() for path in pages if path.exists()],
    )


def _subjects(manifests: list[Path]) -> list[str]:
    named = (parse_entities(path.name.removeprefix("glmfmri-")) for path in manifests)
    return sorted({entities["sub"] for entities in named if "sub" in entities})


def _pages(out: Path, manifests: list[Path]) -> list[Report]:
    """The pages that may show these jobs."""
    of_commands = [of_folder(folder) for folder in {path.parent for path in manifests}]
    return [*of_commands, *(of_subject(out, sub) for sub in _subjects(manifests)), of_group(out)]
