"""Time the report of the reference run beside nilearn's `generate_report`.

    python benchmarks/report.py [--repeats N] [--no-nilearn] [--tiny]

glmfmri's time is the whole process of `glmfmri report`: starting, reading the saved maps, drawing
and writing. nilearn's is `generate_report` and `save_as_html` alone, on a model already in memory.
It is spared the clusters under 10 voxels, which would take it minutes to list, and is timed once.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from first_level import CONTRAST_FLAGS, TINY
from harness import compile_bytecode, conditions, measure, python, report_seconds, table
from reference_run import CONTRASTS, DEFAULT_CACHE, REFERENCE, RunFiles, build


def nilearn_report(files: RunFiles, page: Path) -> None:
    """The same contrasts and threshold. The fit is not timed, so it is the quick one."""
    import nilearn.plotting
    import nilearn.reporting  # noqa: F401  (so that the clock does not count imports)
    import pandas as pd
    from nilearn.glm.first_level import FirstLevelModel

    options = {"hrf_model": "spm", "high_pass": 1 / 128, "noise_model": "ols"}
    model = FirstLevelModel(t_r=REFERENCE.tr, mask_img=files.mask, **options)
    model.fit(files.bold, *(pd.read_csv(f, sep="\t") for f in (files.events, files.confounds)))
    start = time.perf_counter()
    threshold = {"height_control": "fdr", "alpha": 0.05, "two_sided": True}
    report = model.generate_report(CONTRASTS, cluster_threshold=10, **threshold)
    report.save_as_html(page)
    report_seconds(time.perf_counter() - start)


def compare(files: RunFiles, folder: Path, peer: list[object] | None, repeats: int) -> str:
    inputs = ["--events", files.events, "--confounds", files.confounds, "--mask", files.mask]
    fit = python("-m", "glmfmri", "fit", files.bold, *inputs, *CONTRAST_FLAGS, "-o", folder)
    subprocess.run([*map(str, fit)], check=True, capture_output=True)
    pages = {"glmfmri": folder / "report.html", "nilearn": folder / "nilearn.html"}
    results = measure({"glmfmri": python("-m", "glmfmri", "report", folder)}, repeats)
    if peer is not None:
        command = python(__file__, *peer, "--nilearn-page", pages["nilearn"])
        results |= measure({"nilearn": command}, repeats=1)
    rows = [
        [name, result.time_text, f"{pages[name].stat().st_size / 1e6:.1f} MB"]
        for name, result in results.items()
    ]
    return table(["Report", "Time", "Size"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-nilearn", action="store_true", help="time glmfmri alone")
    parser.add_argument("--tiny", action="store_true", help="only check that the benchmark runs")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where runs are kept")
    parser.add_argument("--nilearn-page", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    files = build(TINY if asked.tiny else REFERENCE, asked.cache)
    if asked.nilearn_page:
        nilearn_report(files, asked.nilearn_page)
        return
    compile_bytecode()
    peer = None if asked.no_nilearn else ["--cache", asked.cache, *["--tiny"] * asked.tiny]
    with tempfile.TemporaryDirectory() as folder:
        print(conditions(asked.repeats), "nilearn is timed once.\n" * (peer is not None))
        print(compare(files, Path(folder), peer, asked.repeats))


if __name__ == "__main__":
    main()
