"""Test new contrasts of saved fits, into a folder of their own. No series is needed."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from glmfmri.analyses.fit.saved import ESTIMATES, SavedFit
from glmfmri.analyses.fit.write import write_contrast
from glmfmri.engine.contrasts import SavedContrasts
from glmfmri.engine.layout import VARIANTS
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.engine.step import Flag
from glmfmri.errors import ContrastError, InputError
from glmfmri.glm import Contrast
from glmfmri.glm.expressions import Weights
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.notices import Notice, merge_notices
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.results.names import file_labels
from glmfmri.results.saved import Saved, read_manifest
from glmfmri.runs.contrasts import named_specs, share_contrasts
from glmfmri.thresholds.batch import Batch, Key, check_conjunctions
from glmfmri.thresholds.inputs import StatisticOptions
from glmfmri.thresholds.record import ThresholdRecord
from glmfmri.thresholds.step import GivenMap, ThresholdPlan, ThresholdStep


@dataclass(frozen=True)
class ContrastInputs:
    """Test new contrasts of saved fits, and threshold them."""

    fits: Sequence[Path]
    contrast: Sequence[str]
    mask: Any = None
    atlas: Any = None


class ContrastKeywords(NamedTuple):
    threshold: ThresholdOptions


@dataclass(frozen=True)
class NewContrast(GivenMap):
    """One contrast of one fit. Its `path` is the file that it is made from."""

    fit: SavedFit
    weights: Weights


class ContrastStep(ThresholdStep):
    title = "New contrasts"
    inputs: ClassVar[Any] = ContrastInputs
    keywords: ClassVar[Any] = ContrastKeywords
    flags: ClassVar = {
        "fits": Flag(list[Path], "Output folders of glmfmri fit or run.", is_positional=True),
        "contrast": Flag(
            list[str], "NAME=EXPRESSION, as in 'faces=face - house'; repeat it for more."
        ),
        **{name: ThresholdStep.flags[name] for name in ("mask", "atlas")},
    }

    def plan(self, inputs: Any, keywords: Any) -> ThresholdPlan:
        """A fit that lacks a contrast's conditions is left out of it, unless every fit does."""
        specs, jobs = named_specs(inputs.contrast), _fits_in(inputs.fits)
        check_conjunctions(keywords.threshold, specs)
        root = Path(os.path.commonpath([job.folder for job in jobs]))
        wanted, lacking = list[GivenMap](), dict[str, list[Notice]]()
        labels = file_labels(specs)
        for job in jobs:
            fit = SavedFit(job)
            start = (job.folder / f"{fit.record.prefix}_").relative_to(root).as_posix()[:-1]
            file = fit.record.prefix + ESTIMATES
            source = job.folder / file if job.has(file) else job.manifest
            request = share_contrasts(specs, fit.designs)
            estimable, lacking[start or job.job] = request.estimable(fit.designs)
            for name, weights in estimable.items():
                wanted.append(NewContrast(source, Key(start, name), labels[name], fit, weights))
        notices = merge_notices(lacking)
        if specs.keys() - {given.key.name for given in wanted}:
            raise ContrastError("\n".join(notices))
        options, atlas = InferenceOptions.of(keywords.threshold), Regions.of(inputs.atlas) or None
        mask = resolve_mask(inputs.mask, atlas)
        return ThresholdPlan(wanted, root, options, mask, atlas, StatisticOptions(), notices)

    def compute(self, plan: Any, progress: Progress = no_progress) -> Iterator[Contrast]:
        for fit, wanted in groupby(enumerate(plan.maps), lambda numbered: numbered[1].fit):
            with_estimates = copy(fit)  # the plan's own would keep every subject's in memory
            for done, given in wanted:
                progress("Testing contrasts", done, len(plan.maps))
                yield with_estimates.fit_for(given.weights).test(given.weights)

    def add(self, batch: Batch, given: NewContrast, contrast: Contrast) -> None:
        saved = write_contrast(batch.out, given.key, given.label, contrast, given.weights)
        batch.notices += contrast.notices
        super().add(batch, given, saved)

    def offers(self, saved: Saved) -> Iterator[Offer]:
        """Each fit's effects, for `glmfmri group`. A conjunction has no input, and is no effect."""
        for start, about in saved.record(ThresholdRecord).contrasts.items():
            if about.input is not None:
                stem = f"{start}_stat-effect_statmap"
                sidecar = saved.json(f"{stem}.json")
                yield Offer(sidecar["Contrast"], saved.image_name(stem), sidecar["Expression"])

    def load(self, saved: SavedResult) -> SavedContrasts:
        return SavedContrasts(saved.saved)


def _fits_in(paths: Sequence[Path]) -> list[Saved]:
    """The finished fits in or below these folders, each once and in the order of their paths.

    A study's variants are passed over, or each subject would have several.
    """
    fits: dict[Path, Saved] = {}
    for path in (user_path(path).resolve() for path in paths):
        files = path.rglob("glmfmri-*fit.json")
        manifests = (read_manifest(f) for f in files if not f.is_relative_to(path / VARIANTS))
        if not (jobs := [job for job in manifests if job.step == "fit"]):
            raise InputError(
                f"{path} holds no fit. Give the output folder of glmfmri fit or run, and leave out "
                "those of excluded subjects."
            )
        fits |= {job.manifest: job for job in jobs}
    if not fits:
        raise InputError("Give the output folder of glmfmri fit or run, before the options.")
    return [fits[manifest] for manifest in sorted(fits)]


STEP = ContrastStep()
