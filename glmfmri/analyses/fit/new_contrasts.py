"""Test new contrasts of saved fits, into a folder of their own. No series is needed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from glmfmri.analyses.fit.saved import ESTIMATES, SavedFit
from glmfmri.engine.contrasts import SavedContrasts
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import Flag
from glmfmri.errors import ContrastError, InputError
from glmfmri.glm import Contrast
from glmfmri.glm.across_runs import why_not_estimable
from glmfmri.glm.expressions import Weights
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.notices import Notice, merge_notices
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import write_outputs
from glmfmri.results.saved import Saved, read_manifest
from glmfmri.runs.contrasts import named_specs, share_contrasts
from glmfmri.thresholds.batch import Key, check_conjunctions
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

    job: Saved
    weights: Weights


@dataclass(frozen=True)
class ContrastPlan(ThresholdPlan):
    notices: Sequence[str]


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

    def plan(self, inputs: Any, keywords: Any) -> ContrastPlan:
        """A fit that lacks a contrast's conditions is left out of it, unless every fit does."""
        specs, jobs = named_specs(inputs.contrast), _fits_in(inputs.fits)
        check_conjunctions(keywords.threshold, specs)
        root = Path(os.path.commonpath([job.folder for job in jobs]))
        wanted, lacking = list[GivenMap](), dict[str, list[str]]()
        for job in jobs:
            fit, labels = SavedFit(job), file_labels(specs)
            request, runs = (
                share_contrasts(specs, fit.designs),
                [*map(FactoredDesign.of, fit.designs)],
            )
            reasons = {name: why for name, (_, why) in request.unreadable.items()}
            start = (job.folder / f"{fit.record.prefix}_").relative_to(root).as_posix()[:-1]
            file = job.folder / (fit.record.prefix + ESTIMATES)
            for name, weights in request.weights.items():
                if reason := why_not_estimable(runs, weights):
                    reasons[name] = reason
                else:
                    source = file if job.has(file.name) else job.manifest
                    wanted.append(NewContrast(source, Key(start, name), labels[name], job, weights))
            lacking[start or job.job] = [
                Notice("missing_contrast", f"{name!r} gets no map. {why}")
                for name, why in reasons.items()
            ]
        notices = merge_notices(lacking)
        if specs.keys() - {given.key.name for given in wanted}:
            raise ContrastError("\n".join(notices))
        options, atlas = InferenceOptions.of(keywords.threshold), Regions.of(inputs.atlas) or None
        mask = resolve_mask(inputs.mask, atlas)
        return ContrastPlan(wanted, root, options, mask, atlas, StatisticOptions(), notices)

    def compute(self, plan: Any, progress: Progress = no_progress) -> Iterator[Contrast]:
        fit = None
        for done, given in enumerate(plan.maps):
            progress("Testing contrasts", done, len(plan.maps))
            fit = fit if fit and fit.saved is given.job else SavedFit(given.job)
            yield fit.fit_for(given.weights).test(given.weights)

    def write(
        self, plan: Any, result: Iterator[Contrast], out: Transaction, progress: Progress
    ) -> ThresholdRecord:
        notices = list(plan.notices)

        def written(given: NewContrast, contrast: Any) -> Contrast:
            about = {"Weights": given.weights.named_rows, "Runs": [k + 1 for k in contrast.runs]}
            maps = contrast_maps(contrast, given.key.name, given.label, given.key.prefix, **about)
            write_outputs(out, contrast.space, maps)
            notices.extend(contrast.notices)
            return contrast

        record = super().write(plan, map(written, plan.maps, result), out, progress)
        return record.model_copy(update={"notices": (*dict.fromkeys([*notices, *record.notices]),)})

    def load(self, saved: SavedResult) -> SavedContrasts:
        return SavedContrasts(saved.saved)


def _fits_in(paths: Sequence[Path]) -> list[Saved]:
    """The finished fits in or below these folders, each once and in the order of their paths."""
    fits: dict[Path, Saved] = {}
    for path in (user_path(path).resolve() for path in paths):
        manifests = map(read_manifest, path.rglob("glmfmri-*fit.json"))
        if not (jobs := [job for job in manifests if job.step == "fit"]):
            raise InputError(f"{path} holds no fit. Give the output folder of glmfmri fit or run.")
        fits |= {job.manifest: job for job in jobs}
    if not fits:
        raise InputError("Give the output folder of glmfmri fit or run, before the options.")
    return [fits[manifest] for manifest in sorted(fits)]


STEP = ContrastStep()
