"""Put finished jobs together as a page, or as its figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from glmfmri.engine.cohort import POOLED
from glmfmri.engine.current import Judge
from glmfmri.engine.grouping import grouped
from glmfmri.engine.hemispheres import join_hemispheres
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.engine.step import OnPage
from glmfmri.errors import InputError
from glmfmri.glm.units import current_wording
from glmfmri.io.entities import Entities, spell
from glmfmri.notices import Notice, as_notice
from glmfmri.report.brains import Scene
from glmfmri.report.methods import merge_methods
from glmfmri.report.page import Chapter, Page, Plot, explain
from glmfmri.report.words import joined
from glmfmri.results.provenance import Provenance
from glmfmri.results.saved import Saved, read_manifest

_SPELLINGS = {"numpy": "NumPy", "scipy": "SciPy", "nibabel": "NiBabel"}
_SAMPLE, _SAMPLE_HEADING = "quality", "Sample"
"""The step whose methods text, on who was analysed, comes before the subjects' own steps."""


def make_page(jobs: Sequence[Saved], name: str, home: Path) -> tuple[Page, list[str]]:
    """A chapter for each job, and a notice for any that cannot be read. Links start at `home`."""
    units = grouped((_unit(job.entities, "sub"), job) for job in sorted(jobs, key=_position))
    chapters, notices, judge = dict[Saved, Chapter](), list[str](), Judge()
    labels, shown = {}, _telling(units)
    for unit in sorted(units):
        scene = cache(partial(_scene_of, units[unit]))
        for job in units[unit]:
            step = get_step(job.step)
            labels[job] = f"{job.provenance.get('name', '')} {shown[unit]}".strip()
            title = f"{step.title}: {labels[job]}" if labels[job] else step.title
            try:
                chapter = step.chapter(job, OnPage(title, home, scene))
                chapter.findings = list(step.hypotheses(job))
                chapter.warnings[:0] = judge.warnings(job)
                chapters[job] = _warnings_first(chapter)
            except Exception as error:  # whatever the fault, the other chapters are of use
                text = f"The report lacks {title!r}. {explain(error)}"
                notices.append(Notice("report_incomplete", text, "warning"))
                chapters[job] = Chapter(title, "", [], "", warnings=[text])
    join_hemispheres([*chapters.values()])
    in_order = sorted(chapters.values(), key=lambda chapter: not chapter.findings)
    return Page(name, in_order, _methods(chapters, labels)), notices


def _position(job: Saved) -> int:
    return list(REGISTRY).index(job.step)


def _unit(entities: Entities, *without: str) -> str:
    """Entities in words, such as "task-faces hemi-L"."""
    return spell({k: v for k, v in entities.items() if k not in without}).replace("_", " ")


def _telling(units: dict[str, Any]) -> dict[str, str]:
    """Each unit's entities, less those that all units share."""
    words = [set(unit.split()) for unit in units if unit]
    shared = set.intersection(*words) if words else set()
    return {unit: " ".join(word for word in unit.split() if word not in shared) for unit in units}


def _scene_of(jobs: Sequence[Saved]) -> Scene | None:
    return next(filter(None, (get_step(job.step).scene(job) for job in jobs)), None)


def _warnings_first(chapter: Chapter) -> Chapter:
    grave = [notice for notice in chapter.notices if as_notice(notice).level == "warning"]
    chapter.warnings = list(dict.fromkeys([*grave, *chapter.warnings]))
    chapter.notices = [notice for notice in chapter.notices if notice not in grave]
    return chapter


def _methods(chapters: dict[Saved, Chapter], labels: dict[Saved, str]) -> dict[str, str]:
    """The sample, the subjects' steps, the page's own jobs and the software, in that order."""
    texts: dict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))
    texts[_SAMPLE_HEADING] = defaultdict(str)
    jobs = sorted(chapters, key=_position)
    of_subjects = {}
    with suppress(InputError):  # the group's folder may have been passed on without the subjects'
        of_subjects = _subjects_methods(jobs)
    texts |= of_subjects
    for job in jobs:
        if not of_subjects and (recorded := job.provenance.get("first_level_methods")):
            texts["First level"][labels[job]] = current_wording(recorded)
    for job in jobs:
        heading = _SAMPLE_HEADING if job.step == _SAMPLE else get_step(job.step).title
        texts[heading][labels[job]] += f" {chapters[job].methods}"
    texts["Software"][""] = " ".join(dict.fromkeys(map(_software, jobs)))
    return merge_methods(texts)


def _subjects_methods(jobs: Sequence[Saved]) -> dict[str, dict[str, str]]:
    """By title and task, how the subjects' results that a group's `jobs` read were made."""
    # An overview also reads results that the page's tests do not rest on.
    tests = [job for job in jobs if not REGISTRY[job.step].is_overview]
    read = _sources([job for job in tests if REGISTRY[job.step].level == "group"], set())
    own = sorted((job for job in read if REGISTRY[job.step].level == "participant"), key=_position)
    texts = {}
    for name, of_step in grouped((job.step, job) for job in own).items():
        step, scopes = get_step(name), grouped((_unit(j.entities, *POOLED), j) for j in of_step)
        labels = _telling(scopes)
        texts[step.title] = {labels[k]: step.methods(_of_one_side(scopes[k])) for k in scopes}
    return texts


def _of_one_side(jobs: Sequence[Saved]) -> list[Saved]:
    """Both hemispheres come from the same runs, so one describes them."""
    return [job for job in jobs if job.entities.get("hemi") == jobs[0].entities.get("hemi")]


def _sources(jobs: Sequence[Saved], seen: set[Path]) -> Iterator[Saved]:
    """The jobs of a study that these `jobs` read, and those that they read in turn, each once."""
    for job in jobs:
        for path in ((job.folder / name).resolve() for name in job.study.sources):
            if path not in seen:
                seen.add(path)
                yield (source := read_manifest(path))
                yield from _sources([source], seen)


def _software(job: Saved) -> str:
    record = job.record(Provenance)
    named = (f"{_SPELLINGS.get(name, name)} {v}" for name, v in record.libraries.items())
    return f"Analyses used glmfmri {record.version}, with {joined(named)}."


def page_figures(page: Page) -> dict[str, Figure]:
    """Each figure, under its section's title and its own name, as in "Run 1/design"."""
    figures: dict[str, Figure] = {}
    for chapter in page.chapters:
        start = f"{chapter.title}/" if len(page.chapters) > 1 else ""
        for section in chapter.sections:
            plots = (block for block in section.blocks() if isinstance(block, Plot))
            figures |= {f"{start}{section.title}/{plot.name}": plot.draw() for plot in plots}
    return figures
