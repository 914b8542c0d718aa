"""The processes that `first_level.py` times. Each imports only what its own job needs.

python benchmarks/first_level_jobs.py JOB RUN_FOLDER [options]
"""

import argparse
import timeit
from pathlib import Path

from harness import report_seconds

HIGH_PASS_SECONDS = 128
NILEARN_MAPS = ("effect_size", "effect_variance", "stat", "z_score", "p_value")


def nilearn_fit(job: argparse.Namespace) -> None:
    """The model and the five maps per contrast of `glmfmri fit`; otherwise nilearn's defaults."""
    import pandas as pd
    from nilearn.glm.first_level import FirstLevelModel

    model = FirstLevelModel(
        t_r=job.tr,
        hrf_model="spm",
        high_pass=1 / HIGH_PASS_SECONDS,
        mask_img=job.run / "mask.nii.gz",
        noise_model=job.noise,
        smoothing_fwhm=job.smooth,
    )
    model.fit(
        job.run / "bold.nii.gz",
        pd.read_csv(job.run / "events.tsv", sep="\t"),
        pd.read_csv(job.run / "confounds.tsv", sep="\t"),
    )
    for name, expression in (contrast.split("=") for contrast in job.contrast):
        maps = model.compute_contrast(expression, output_type="all")
        for kind in NILEARN_MAPS:
            maps[kind].to_filename(job.out / f"{name}_{kind}.nii.gz")


def glmfmri_solver(job: argparse.Namespace) -> None:
    from glmfmri.glm import fit_run

    columns, design = _columns(job), _design(job)
    _time_best(lambda: fit_run(columns.values, columns.offset, design, noise="ols"), job.calls)


def nilearn_solver(job: argparse.Namespace) -> None:
    """`run_glm` on the same design, and on the float32 data that nilearn's masker would give it."""
    from nilearn.glm.first_level import run_glm

    columns, matrix = _columns(job), _design(job).frame.to_numpy()
    data = columns.values
    data += columns.offset
    _time_best(lambda: run_glm(data, matrix, noise_model="ols"), job.calls)


def _time_best(call, calls: int) -> None:
    report_seconds(min(timeit.repeat(call, number=1, repeat=calls)))


def inflate(job: argparse.Namespace) -> None:
    """Inflate the file and keep nothing: the floor of any fit."""
    from glmfmri.io.series import open_series

    def discard_chunks() -> None:
        for _ in open_series(job.run / "bold.nii.gz").chunks():
            pass

    _time_best(discard_chunks, job.calls)


def read(job: argparse.Namespace) -> None:
    import glmfmri.io.masks
    import glmfmri.io.stream  # noqa: F401  (so that the clock does not count imports)

    _time_best(lambda: _columns(job), job.calls)


def _columns(job: argparse.Namespace):
    from glmfmri.io.masks import resolve_space
    from glmfmri.io.series import open_series
    from glmfmri.io.stream import read_columns

    series = open_series(job.run / "bold.nii.gz")
    space, _ = resolve_space([series], job.run / "mask.nii.gz")
    return read_columns(series, space, smooth=job.smooth)


def _design(job: argparse.Namespace):
    import numpy as np
    import pandas as pd

    from glmfmri.design import build_design

    events = pd.read_csv(job.run / "events.tsv", sep="\t")
    confounds = pd.read_csv(job.run / "confounds.tsv", sep="\t")
    return build_design(events, np.arange(len(confounds)) * job.tr, confounds=confounds)


JOBS = {job.__name__: job for job in (nilearn_fit, glmfmri_solver, nilearn_solver, inflate, read)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run one timed job.")
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("run", type=Path)
    parser.add_argument("--tr", type=float, required=True)
    parser.add_argument("--noise", default="ar1")
    parser.add_argument("--smooth", type=float)
    parser.add_argument("--calls", type=int, default=1)
    parser.add_argument("--contrast", action="append", default=[])
    parser.add_argument("-o", "--out", type=Path)
    arguments = parser.parse_args()
    JOBS[arguments.job](arguments)
