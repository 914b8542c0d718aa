"""A dry run: what would be analysed and all that stands in the way, with no series read."""

from pathlib import Path
from typing import NamedTuple

from glmfmri.analyses.fit.contrasts import share_contrasts
from glmfmri.design.cells import counted
from glmfmri.errors import ContrastError, GlmfmriError, InputError, listing
from glmfmri.glm.across_runs import check_estimable
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.runs.run import OpenRun
from glmfmri.study.checks import check_model
from glmfmri.study.driver import Study
from glmfmri.study.prepare import Prepared, prepare
from glmfmri.study.results import short_names


class Preview(NamedTuple):
    lines: list[str]
    notices: dict[str, list[str]]
    """By unit."""
    problems: list[str]


def preview(study: Study) -> Preview:
    problems = [f"{spell(entities)}: {why}" for entities, why in study.work.problems]
    shown = Preview([], {}, problems)
    names = short_names([unit.entities for unit in study.work.units])
    for short, unit in zip(names, study.work.units, strict=True):
        shown.lines.append(unit.name if unit.runs else f"{unit.name}: excluded")
        if not unit.runs:
            continue
        prepared = prepare(unit, study.settings)
        for name, files, run in zip(unit.run_names, unit.runs, prepared.runs, strict=True):
            shown.lines.extend([f"  {name}", *_describe(files, run, study.layout.raw.root)])
        try:
            shown.notices[short] = _check_together(prepared, study)
        except GlmfmriError as error:
            problems += [f"{short}: {line}" for line in str(error).splitlines()]
    try:
        check_model(study.layout, study.work.units, study.settings)
    except ContrastError as error:
        problems += str(error).splitlines()
    except InputError:
        pass  # each subject's reason is listed already
    return shown


def _describe(files: RunFiles, run: OpenRun | str, root: Path) -> list[str]:
    def shown(path: Path | None, otherwise: str = "none") -> str:
        inside = path is not None and path.is_relative_to(root)
        return str(path.relative_to(root) if path and inside else path or otherwise)

    rows = {
        "series": shown(files.bold),
        "events": shown(files.events),
        "confounds": shown(files.confounds),
        "mask": shown(files.mask, "none, so it is computed" if files.is_volume else "none"),
    }
    if isinstance(run, OpenRun):
        timing, design = run.timing, run.design
        rows["timing"] = (
            f"{run.series.n_volumes} volumes, TR {timing.tr:g} s ({timing.source}), the first at "
            f"{timing.frame_times[0]:g} s; {(~design.kept).sum()} censored"
        )
        rows["design"] = (
            f"{listing(design.terms, 8)}; {counted(len(design.confound_columns), 'confound')}, "
            f"{counted(len(design.drift_columns), 'drift term')}"
        )
    return [f"    {label:<10} {text}" for label, text in rows.items()]


def _check_together(prepared: Prepared, study: Study) -> list[str]:
    """The notices of a unit whose runs agree in their grid and masks."""
    plan = prepared.rehearse()
    request = share_contrasts(study.settings.contrasts, plan.designs)
    missing = {name: why for name, (_, why) in request.unreadable.items()}
    for name, weights in request.weights.items():
        try:
            check_estimable(plan.designs, weights)
        except ContrastError as error:
            missing[name] = str(error)
    return [*plan.notices, *(f"{name!r} will be missing. {why}" for name, why in missing.items())]
