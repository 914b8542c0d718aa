"""A study's variants, each of which is a study of its own in a folder below the main one.

A job that a variant shares with the main model, or with an earlier variant, is taken over from
there. Its images are then one file under two names.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from glmfmri.engine.current import Judge
from glmfmri.engine.facts import Facts
from glmfmri.engine.layout import VARIANTS, group_manifests, subject_manifests
from glmfmri.engine.reports import find_reports
from glmfmri.notices import Notice, as_notice
from glmfmri.results.aside import Generation, ResultFolder
from glmfmri.results.provenance import StudyRecord
from glmfmri.results.saved import read_manifest
from glmfmri.study.displaced import set_aside
from glmfmri.study.model import StudyModel


def of_variant(variant: str, notices: Iterable[str], known: Sequence[str] = ()) -> list[str]:
    """A variant's notices with its name, less those that are `known` from the main model."""
    new = (as_notice(text) for text in notices if text not in known)
    return [Notice(n.code, f"In the variant {variant}: {n}", n.level) for n in new]


def take_over(
    folder: ResultFolder,
    others: Iterable[ResultFolder],
    facts: Facts,
    study: StudyRecord,
    judge: Judge,
) -> bool:
    """Fill `folder` from the first of the `others` that has these facts and sources, if any has."""
    for other in filter(None, map(ResultFolder.finished, others)):
        is_alike = judge.is_current(other, facts) and other.study.sources == study.sources
        if is_alike and other.is_intact(other.files):
            with folder.transaction() as out:
                for name in other.files:
                    out.take_over(other, name)
                study = study.model_copy(update={"censored": other.study.censored})
                out.provenance = other.provenance | {"study": study}
            return True
    return False


def set_aside_removed(out: Path, model: StudyModel, generation: Generation) -> Iterator[str]:
    """Set aside the results of the variants that the model no longer has."""
    for folder in sorted(out.glob(f"{VARIANTS}/[!.]*/")):
        manifests = [*subject_manifests(folder, "*"), *group_manifests(folder)]
        if manifests and folder.name not in model.changes:
            for page in find_reports(folder):
                yield from page.remove()
            for manifest in manifests:
                set_aside(read_manifest(manifest), generation)
            text = f"Set aside the results of the variant {folder.name}, which the model has lost."
            yield Notice("superseded", text)
