"""The one judge of whether a finished job is still what its inputs would give.

A job declares its inputs as `Facts`, and its manifest records them with a stamp for each file.
Files count by their content, so that moving a project changes nothing. Both levels of a study, the
reports, the group tests of saved folders and the export all ask here.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glmfmri.engine.facts import Fact, Facts, files_among
from glmfmri.engine.grouping import grouped
from glmfmri.engine.recorded import (
    UNKNOWN,
    File,
    Recorded,
    describe_file,
    recorded_facts,
)
from glmfmri.errors import InputError, listing
from glmfmri.io.stamps import digest, stamp
from glmfmri.notices import Notice
from glmfmri.options import Options
from glmfmri.results.aside import replaced_sources
from glmfmri.results.saved import Saved, find_manifest, read_manifest

_MOST_REASONS = 20


@dataclass
class Judge:
    """It looks at each file only once, so a new one is needed once files may have changed."""

    _stamps: dict[Path, str | None] = field(default_factory=dict)
    _of_sources: dict[Path, str | None] = field(default_factory=dict)

    def stamp(self, path: Path) -> str | None:
        """What identifies a file's content, or None if it cannot be read."""
        if path not in self._stamps:
            self._stamps[path] = stamp(path)
        return self._stamps[path]

    def record(self, declared: Facts, folder: Path | None) -> dict[str, Any]:
        """The `made_from` of a job's manifest in `folder`.

        Call this before the work. A file that changes meanwhile then makes the job out of date.
        """
        folder = folder and folder.resolve()
        files = {
            name: [describe_file(path, self.stamp(path), folder) for path in fact.paths]
            for name, fact in declared.items()
            if fact.paths
        }
        return {"values": {name: fact.value for name, fact in declared.items()}, "files": files}

    def is_current(self, saved: Saved | None, declared: Facts) -> bool:
        """Whether a job was made from exactly the `declared` facts, and need not be done again."""
        if saved is None or not (made_from := saved.made_from):
            return False
        if made_from["values"].keys() != declared.keys():
            return False
        for name, fact in declared.items():
            were_readable = [bool(file["stamp"]) for file in made_from["files"].get(name, ())]
            if were_readable != [bool(self.stamp(path)) for path in fact.paths]:
                return False
        return self.why_outdated(saved, declared) is None

    def why_outdated(self, saved: Saved, declared: Facts | None = None) -> str | None:
        """The first thing that is known to have changed since a job was done, as a clause.

        `declared` are those of its facts that the caller knows as they are now. For the others,
        the files that were read are looked at again. A file that is merely absent has not changed.
        If nothing is declared, the jobs whose results it read are judged too.
        """
        recorded = recorded_facts(saved)
        for name in {**(declared or {}), **recorded}:
            if name not in recorded:
                return f"{_label(name)} was not used"
            if reason := self._change(name, recorded[name], (declared or {}).get(name)):
                return reason
        if replaced_sources(saved, saved.sources):
            return "the results that they were made from have changed"
        return next(self._outdated_sources(saved, recorded), None) if declared is None else None

    def warnings(self, saved: Saved) -> list[Notice]:
        """What to tell someone who looks at a job's results: nothing, unless they are outdated."""
        reason = self.why_outdated(saved)
        text = f"These results are out of date: {reason}. Run the analysis again."
        return [Notice("outdated", text, "warning")] if reason else []

    def lost_files(self, saved: Saved, declared: Facts) -> dict[str, list[Path]]:
        """By fact, the files that a job read, that have gone, and that it would now do without.

        A file that has moved is not lost, nor is one whose place another has taken. Events are
        lost even then, since a file higher in the dataset stands in for them unasked.
        """
        lost = {}
        for name, was in recorded_facts(saved).items():
            now = declared.get(name, Fact(was.value))
            is_short = len(now.paths) < len(was.files) or name.endswith(".events")
            if was.files and now.value == was.value and is_short:
                names = {path.name for path in now.paths}
                # Runs may have equal masks, so a file is sought among all only if its run has gone.
                topic = name.partition(".")[0] + "." if name in declared else ""
                present = [p for k, f in declared.items() if k.startswith(topic) for p in f.paths]
                lost[name] = [
                    file.path
                    for file in was.files
                    if not (file.path.name in names or file.path.exists())
                    and not any(self.stamp(path) and self._is(path, file) for path in present)
                ]
        return {name: paths for name, paths in lost.items() if paths}

    def _change(self, name: str, was: Recorded, now: Fact | None) -> str | None:
        if now is not None and now.value != was.value:
            return f"{_label(name)} is {now.value!r}, but was {was.value!r}"
        if now is None or len(now.paths) < len(was.files):  # some are absent, so none can be paired
            changed = [file.path for file in was.files if not self._is(file.path, file)]
            paths = now.paths if now else ()
            changed += [p for p in paths if not any(self._is(p, file) for file in was.files)]
        else:
            pairs = zip(now.paths, was.files, strict=False)
            changed = [path for path, file in pairs if not self._is(path, file)]
            changed += filter(self.stamp, now.paths[len(was.files) :] if was.is_complete else ())
        if not changed:
            return None
        # Subjects share one sentence, which names the file only if that is shared too.
        which = "" if "sub-" in changed[0].name else f" ({changed[0].name})"
        return f"their {_label(name).replace('_', ' ')} changed{which}"

    def _is(self, path: Path, file: File) -> bool:
        """Whether `path` holds what `file` held, for all that can be known."""
        if self.stamp(path) in (None, file.stamp):
            return True
        if file.stamp == UNKNOWN:
            return path.name == file.path.name and file.size in (None, path.stat().st_size)
        return file.digest is not None and path.is_file() and digest(path) == file.digest

    def _outdated_sources(self, saved: Saved, recorded: Mapping[str, Recorded]) -> Iterator[str]:
        """A job that listed no sources, and read no runs, rests on whatever wrote its inputs."""
        files = [saved.folder / relative for relative in saved.sources]
        if not (files or isinstance(saved.provenance.get("runs"), list)):
            files = [file.path for fact in recorded.values() for file in fact.files]
        for file in (file.parent.resolve() / file.name for file in files):
            if file not in self._of_sources:
                self._of_sources[file] = None  # a job may have read its own earlier results
                for source in jobs_behind([file]).values():
                    reason = self.why_outdated(source)
                    self._of_sources[file] = reason and f"for {source.job}, {reason}"
            if reason := self._of_sources[file]:
                yield reason


def record_files(inputs: Any, options: Iterable[Options], folder: Path | None = None) -> Any:
    """The `made_from` of a single command or function: the files among its arguments.

    `inputs` is a step's dataclass of them. Without a `folder`, paths are recorded as absolute.
    """
    given = {key: value for some in (vars(inputs), *options) for key, value in dict(some).items()}
    paths = {f"files.{key}": tuple(files_among(value)) for key, value in given.items()}
    return Judge().record({name: Fact(None, some) for name, some in paths.items() if some}, folder)


def describe_sources(files: Iterable[tuple[Saved, str]], folder: Path) -> dict[str, dict[str, str]]:
    """The `sources` of a job in `folder` that reads these files of other jobs."""
    sources: dict[str, dict[str, str]] = {}
    for saved, name in files:
        manifest = Path(os.path.relpath(saved.manifest, folder)).as_posix()
        sources.setdefault(manifest, {})[name] = saved.checksums[name]
    return sources


def jobs_behind(paths: Iterable[Path | None]) -> dict[Path, Saved]:
    """For each of the files that a finished job wrote, its manifest included, that job."""
    jobs: dict[Path, Saved] = {}
    for path in filter(None, paths):
        with suppress(InputError):  # another program made it
            is_manifest = path.match("glmfmri-*.json")
            jobs[path] = read_manifest(path) if is_manifest else find_manifest(path)
    return jobs


def require_current(jobs: Mapping[str, Any]) -> None:
    """Refuse to pool saved jobs whose inputs have changed. `jobs` are by their subjects' names.

    Results that are held in memory are passed over.
    """
    judge = Judge()
    saved = {name: job for name, job in jobs.items() if isinstance(job, Saved)}
    reasons = ((name, judge.why_outdated(job)) for name, job in saved.items())
    refuse_outdated(reasons, "Analyse them again")


def outdated_files(paths: Iterable[Path | None]) -> list[Notice]:
    """A warning if the jobs that wrote these maps are outdated. Other programs' maps have none.

    Maps that are named one by one are not refused, since a script may have put each subject's
    inputs under the same names in turn.
    """
    judge, jobs = Judge(), {job.manifest: job for job in jobs_behind(paths).values()}
    reasons = {manifest: judge.why_outdated(job) for manifest, job in jobs.items()}
    by_reason = grouped((reason, manifest) for manifest, reason in reasons.items() if reason)
    text = "The results of {} are out of date: {}. Run their analysis again."
    return [
        Notice("outdated_maps", text.format(listing(manifests, 5), reason), "warning")
        for reason, manifests in [*by_reason.items()][:_MOST_REASONS]
    ]


def refuse_outdated(reasons: Iterable[tuple[str, str | None]], remedy: str) -> None:
    """Raise if any subject has a reason. The error names them all, and ends with the `remedy`."""
    named = dict.fromkeys((reason, subject) for subject, reason in reasons if reason)
    if by_reason := grouped(named):
        lines = [f"{listing(subjects, 50)}: {reason}." for reason, subjects in by_reason.items()]
        more = ["And so on."] if len(lines) > _MOST_REASONS else []
        start = "The results of these subjects are out of date."
        raise InputError("\n".join([start, *lines[:_MOST_REASONS], *more, f"{remedy}."]))


def _label(name: str) -> str:
    """What a message calls a fact."""
    key = name.partition(".")[2] or name
    return "series" if key == "bold" else key
