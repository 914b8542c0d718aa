"""From runs to a fit, reading one run at a time."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal

from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.glm import Fit, Noise, RunFit, assemble_fit, fit_run
from glmfmri.glm.checks.response import check_fixed_response, check_learnt_response, undone_shift
from glmfmri.glm.checks.scan import Scan, scan_run
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.null_directions import MOST_DOF
from glmfmri.glm.response.learnt import ResponseLearner
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.io.memory import require_memory
from glmfmri.io.stream import Columns
from glmfmri.notices import Notice
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.runs.learning import bytes_per_column, learn_subject
from glmfmri.runs.model import Model
from glmfmri.runs.motion import check_runs
from glmfmri.runs.opening import open_plan
from glmfmri.runs.plan import Plan, censors_empty_volumes
from glmfmri.runs.reading import RunReader
from glmfmri.runs.run import Run, by_run
from glmfmri.saving import with_origin

Keep = Callable[[int, RunFit, Columns], None]
"""Called with a run's index, its fit and its data, before the data are let go."""


_BYTES_PER_COLUMN = 400  # a run's estimates and noise model stay until the maps are written


def fit_memory(plan: Plan, is_permuted: bool = False) -> float:
    """The bytes that a fit holds at its peak. One run's masked series are held at a time."""
    volumes = [len(design.kept) for design in plan.designs]
    series = 6 * max(volumes)
    if is_permuted:  # a run is read again in float64, beside the directions
        series = 12 * max(volumes) + 4 * min(sum(volumes), MOST_DOF)
    kept = _BYTES_PER_COLUMN * len(volumes) + bytes_per_column(plan.designs)
    return plan.space.n_columns * (series + kept)


@censors_empty_volumes
def fit_plan(
    plan: Plan,
    progress: Progress = no_progress,
    keep: Keep | None = None,
    reader: RunReader | None = None,
) -> Fit:
    """Fit every run of a plan, and check the result. A `reader` may hold the runs for later."""
    reader = reader or RunReader(plan, progress)
    learner = learn_subject(plan, reader) if plan.designs[0].response.is_learnt else None
    results = [_fit_one(plan, index, reader, learner, keep) for index in range(len(plan.runs))]
    fits, scans = [fit for fit, _ in results], [scan for _, scan in results]
    checks = check_timing(scans, plan.model.onset_shift).plus(check_runs(fits, plan.motion))
    response = None
    if learner is None:
        checks = check_fixed_response(checks, scans, plan.designs[0].response)
    else:
        fits, response = learner.finish(fits)
        checks = check_learnt_response(checks, response.subject)
    fit = assemble_fit(fits, plan.space, plan.model.scale, plan.model.ridge)
    notices = (
        *plan.notices,
        *by_run([_notices_of(run, plan.space.noun) for run in fits]),
        *fit.notices,
        *undone_shift(response.subject if response else None, plan.model.onset_shift),
    )
    return replace(fit, notices=notices, reread=plan.reread, checks=checks, response=response)


def _fit_one(
    plan: Plan, index: int, reader: RunReader, learner: ResponseLearner | None, keep: Keep | None
) -> tuple[RunFit, Scan | None]:
    run, columns = plan.runs[index], reader.read(index)
    design = run.design if learner is None else learner.designs[index]
    fit = fit_run(columns.values, columns.offset, design, plan.model.noise, reader.progress(index))
    if not fit.tested.any():
        raise InputError(
            f"Every voxel of {run.series.name} in the mask is constant or not finite, so there is "
            "nothing to fit. Check the mask, and censor any volume that holds NaN."
        )
    if learner is not None:
        learner.add(index, fit, columns.values)
    if keep is not None:
        keep(index, fit, columns)
    # The timing is judged against the response that was asked for, and not one fitted to it.
    as_given = FactoredDesign(run.design, fit.factors)
    return fit, scan_run(as_given, reader.sample(columns), plan.model.amplitude_column)


def _notices_of(run: RunFit, noun: str) -> list[str]:
    notices: list[str] = []
    if untested := int((~run.tested).sum()):
        counts = f"{untested:,} of {len(run.tested):,} {noun}"
        text = f"{counts} are constant or not finite, and were left out."
        notices.append(Notice("untested_voxels", text))
    return notices if run.noise is None else notices + run.noise.notices


@takes(Model)
def fit_glm(
    runs: Run | Iterable[Run],
    mask: Any = None,
    hrf: Any = "spm",
    high_pass: float | None = 128,
    noise: Noise = "auto",
    smooth: float | None = None,
    ridge: float | Literal["auto"] | None = None,
    *,
    ppi: Any = None,
    interaction: Literal["neural", "bold"] | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Fit:
    """Fit a GLM to every voxel of one or more `runs`; then call `.contrast("face - house")`.

    `runs` are a `glmfmri.Run` or a list of them, all of one subject. `mask` is a path, an image or
    a boolean array, and is computed if not given. `noise` names the noise model, and `ridge` adds
    estimates with that penalty. `high_pass` is in seconds and `smooth` in mm.
    `hrf="auto"` learns the response, and keeps it in `.response`.
    `glmfmri.Model` describes these and the other `options`. Whatever was decided or left out is
    raised as a `GlmfmriWarning` and kept in `.notices`. So are the checks that need attention,
    which are kept with the others in `.checks`.

    `ppi` is a seed region, as `Regions.of` takes it. The model then has its series, "seed", and
    its interaction with each condition, as in "face:ppi". Those are formed after deconvolution,
    or from the series itself if `interaction` is "bold".

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70, 130], "duration": 20, "trial_type": "tap"})
    >>> series = np.random.default_rng(0).normal(100, 1, (90, 50))
    >>> series[:, 7] += 5 * gf.design_matrix(events, 2 * np.arange(90)).frame["tap"]
    >>> gf.fit_glm(gf.Run(series, events, tr=2)).contrast("tap").peak
    7
    """
    model = Model(hrf=hrf, high_pass=high_pass, noise=noise, smooth=smooth, ridge=ridge, **options)
    if interaction is not None and ppi is None:
        raise OptionError("The option interaction belongs to a PPI. Give a seed as ppi.")
    plan = open_plan(runs, mask, model)
    if ppi is None:
        # These are the step's own check and work. It is slow to load, and so waits for a save.
        require_memory(fit_memory(plan), "The first-level fit", "Use a smaller mask or fewer runs.")
        fit = with_origin(fit_plan(plan, progress), "fit", plan)
    else:
        from glmfmri.runs.ppi import fit_one_seed  # regions are slow to load

        fit = fit_one_seed(plan, ppi, interaction or "neural", progress)
        with_origin(fit, "connectivity", (plan, ppi, interaction or "neural"))
    warn_of((*fit.notices, *fit.checks.warnings))
    return fit
