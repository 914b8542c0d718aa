"""Threshold saved contrasts again, into a folder of their own."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from glmfmri.analyses.step import OnPage, Step
from glmfmri.analyses.threshold.apply import write_inference
from glmfmri.analyses.threshold.record import Rethresholded, ThresholdRecord
from glmfmri.errors import InputError, OptionError, OutputError
from glmfmri.glm import Contrast
from glmfmri.inference.options import ThresholdOptions
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.contrasts import ContrastFiles, contrast_of_map, load_contrast
from glmfmri.results.folder import Transaction
from glmfmri.results.provenance import describe_input, describe_software
from glmfmri.results.saved import Saved

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter


@dataclass(frozen=True)
class ThresholdPlan:
    maps: dict[Path, ContrastFiles]
    """One map of each contrast, and that contrast's files."""
    root: Path
    """The folder that holds them all. The folders below it are repeated in the output."""
    options: ThresholdOptions


def plan_threshold(sources: Sequence[Path], options: ThresholdOptions, out: Path) -> ThresholdPlan:
    """`sources` are maps or folders, and `out` is the folder for the results."""
    if not sources:
        raise OptionError("Give a contrast's map or an output folder, before the options.")
    paths = [path for source in sources for path in _maps_in(source.expanduser().absolute())]
    images = [path for path in paths if path.suffix != ".json"]  # a shell's * takes sidecars too
    found: dict[ContrastFiles, Path] = {}
    for path in (each.parent.resolve() / each.name for each in images or paths):
        found.setdefault(contrast_of_map(path), path)
    root = Path(os.path.commonpath([files.folder for files in found]))
    if out.resolve() == root:
        raise OutputError(
            f"{out} holds the maps themselves, and a later fit would leave these results looking "
            f"current. Choose another folder, such as {out / 'thresholded'}."
        )
    return ThresholdPlan({path: files for files, path in found.items()}, root, options)


def _maps_in(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    maps = [
        path
        for path in sorted(source.rglob("*contrast-*_stat-z_statmap.*"))
        if not any(part.startswith(".") for part in path.relative_to(source).parts)
    ]
    if not maps:
        raise InputError(f"{source} holds no z maps. Give the output folder of a fit.")
    return maps


class ThresholdStep(Step[ThresholdPlan, Iterator[Contrast], ThresholdRecord]):
    """In a study its table sets the thresholds of the subjects' maps, which the fit writes."""

    title = "Thresholded maps"
    options = ThresholdOptions
    record = ThresholdRecord

    def compute(self, plan: ThresholdPlan, progress: Progress = no_progress) -> Iterator[Contrast]:
        """The contrasts one at a time, since a study's would not fit in memory together."""
        for done, path in enumerate(plan.maps):
            progress("Thresholding", done, len(plan.maps))
            yield load_contrast(path)

    def write(
        self, plan: ThresholdPlan, result: Iterator[Contrast], out: Transaction, progress: Progress
    ) -> ThresholdRecord:
        contrasts = {}
        for (path, files), contrast in zip(plan.maps.items(), result, strict=True):
            prefix = path.relative_to(plan.root).as_posix().removesuffix(path.name) + files.prefix
            found = write_inference(out, contrast, files.name, files.label, prefix, plan.options)
            name = f"{prefix}contrast-{files.label}"
            contrasts[name] = Rethresholded(**found, input=describe_input(path))
        notices = dict.fromkeys(notice for each in contrasts.values() for notice in each.notices)
        return ThresholdRecord(
            **describe_software(), options=plan.options, contrasts=contrasts, notices=tuple(notices)
        )

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.threshold.chapter import threshold_chapter

        return threshold_chapter(saved, place)


STEP = ThresholdStep()
