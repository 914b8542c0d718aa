"""Time `glmfmri run` beside nilearn, and on more and more subjects, and print Markdown tables.

    python benchmarks/study.py [--cases reference again scaling waiting] [--repeats N]
        [--no-nilearn] [--tiny] [--release PYTHON] [--cache FOLDER]

The reference study has 4 subjects, who all have the same two reference runs, with 6 motion
parameters, 6 mm of smoothing, two contrasts and reports. nilearn fits two subjects at once, makes
its reports too, and is timed once. The runs are made once, and are kept in the cache.
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from harness import OUT, Command, as_released, compile_bytecode, conditions, measure, python, table
from reference_run import DEFAULT_CACHE, REFERENCE, Recipe, build

SMALL = Recipe(n_volumes=80, voxel_mm=8.0)
SUBJECTS, RUNS, TASK, SPACE = 4, 2, "objects", "MNI152NLin2009cAsym"
NILEARN_MAPS = ("effect_size", "effect_variance", "stat", "z_score", "p_value")
CONTRASTS = {"faceVsHouse": "face - house", "toolVsWord": "tool - word"}
REGION = "regions.spheres.fusiform = [40, -52, -18, 8]"
INFLATE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from isal import igzip

def inflate(path):
    with igzip.open(path) as file:
        while file.read(2**22):
            pass

list(ThreadPoolExecutor(2).map(inflate, sys.argv[1:]))
"""


def make_study(root: Path, recipe: Recipe, cache: Path, subjects: int) -> Path:
    runs = [build(replace(recipe, seed=seed), cache) for seed in range(RUNS)]
    derivatives = root / "derivatives" / "fmriprep"
    derivatives.mkdir(parents=True)
    for folder in (root, derivatives):
        description = {"Name": "Benchmark", "BIDSVersion": "1.10.0"}
        (folder / "dataset_description.json").write_text(json.dumps(description))
    timing = json.dumps({"RepetitionTime": recipe.tr, "StartTime": 0.0})
    for subject in range(1, subjects + 1):
        for run, files in enumerate(runs, 1):
            stem = f"sub-{subject:03}/func/sub-{subject:03}_task-{TASK}_run-{run}"
            links = {
                root / f"{stem}_events.tsv": files.events,
                derivatives / f"{stem}_desc-confounds_timeseries.tsv": files.confounds,
                derivatives / f"{stem}_space-{SPACE}_desc-preproc_bold.nii.gz": files.bold,
                derivatives / f"{stem}_space-{SPACE}_desc-brain_mask.nii.gz": files.mask,
            }
            for link, target in links.items():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(target)
            (derivatives / f"{stem}_space-{SPACE}_desc-preproc_bold.json").write_text(timing)
    return root


def ours(study: Path, *flags: object, out: object = OUT, report: bool = False) -> Command:
    contrasts = [word for pair in CONTRASTS.items() for word in ("--contrast", "=".join(pair))]
    model = ["--motion", 6, "--smooth", 6, *contrasts, *["--no-report"] * (not report)]
    return python("-m", "glmfmri", "run", study, out, "participant", *model, *flags)


def nilearn_subject(study: Path, out: Path, label: str) -> None:
    """The same design, masks, five maps per contrast and threshold; otherwise nilearn's defaults.

    It writes none of the maps of each run's fit that glmfmri and `save_glm_to_bids` add, and its
    report is spared the clusters under 10 voxels.
    """
    from nilearn.glm.first_level import first_level_from_bids

    (model,), (images,), (events,), (confounds,) = first_level_from_bids(
        study,
        TASK,
        SPACE,
        sub_labels=[label],
        derivatives_folder="derivatives/fmriprep",
        mask_img="derivatives",
        hrf_model="spm",
        high_pass=1 / 128,
        smoothing_fwhm=6,
        slice_time_ref=None,
        confounds_strategy=("motion",),
        confounds_motion="basic",
    )
    model.fit(images, events, confounds)
    for name, expression in CONTRASTS.items():
        maps = model.compute_contrast([expression] * RUNS, output_type="all")
        for kind in NILEARN_MAPS:
            maps[kind].to_filename(out / f"{label}_{name}_{kind}.nii.gz")
    threshold = {"height_control": "fdr", "alpha": 0.05, "two_sided": True}
    report = model.generate_report(CONTRASTS, cluster_threshold=10, **threshold)
    report.save_as_html(out / f"{label}.html")


def nilearn_study(study: Path, out: Path) -> None:
    from joblib import Parallel, delayed

    labels = (f"{subject:03}" for subject in range(1, SUBJECTS + 1))
    Parallel(2)(delayed(nilearn_subject)(study, out, label) for label in labels)


def _reference_study(scratch: Path, asked: argparse.Namespace) -> Path:
    if not (root := scratch / "reference").exists():
        make_study(root, SMALL if asked.tiny else REFERENCE, asked.cache, SUBJECTS)
    return root


def reference(scratch: Path, asked: argparse.Namespace) -> str:
    study, kept = _reference_study(scratch, asked), scratch / "kept"
    commands = {
        "glmfmri": ours(study, report=True),
        "Inflating alone, on two cores": python("-c", INFLATE, *study.rglob("*_bold.nii.gz")),
    }
    if asked.release:
        commands["The release"] = as_released(asked.release, commands["glmfmri"])
    results = measure(commands, asked.repeats, kept)
    if not asked.no_nilearn:
        results |= measure({"nilearn": python(__file__, "--as-nilearn", study, OUT)}, 1, kept)
    from first_level import z_agreement  # nilearn's process is spared these imports

    rows = [
        [
            name,
            result.time_text,
            result.memory_text,
            f"{result.seconds / results['glmfmri'].seconds:.2f}",
            z_agreement(kept / "glmfmri", kept / name),
        ]
        for name, result in results.items()
    ]
    title = f"{SUBJECTS} subjects × {RUNS} runs, with reports"
    return table([title, "Time", "Peak of one process", "Times ours", "z map beside ours"], rows)


def again(scratch: Path, asked: argparse.Namespace) -> str:
    """Each new question is put to the folder of the one before, without reports."""
    study, out = _reference_study(scratch, asked), scratch / "asked"
    commands, flags = {"The first run": ours(study, out=out)}, []
    (scratch / "region.toml").write_text(REGION)
    questions = {
        "Adding a contrast": ["--contrast", "face=face"],
        "Changing the threshold": ["--threshold", "bonferroni"],
        "Adding a region": ["--model", scratch / "region.toml"],
    }
    for question, more in questions.items():
        flags += more
        commands[question] = ours(study, *flags, out=out)
    emptying = python("-c", f"import shutil; shutil.rmtree({str(out)!r}, ignore_errors=True)")
    results = measure({"Emptying": emptying, **commands}, asked.repeats)
    first = results["The first run"].seconds
    rows = [[k, results[k].time_text, f"{results[k].seconds / first:.0%}"] for k in commands]

    fresh = scratch / "fresh"
    measure({"One subject afresh": ours(study, *flags, "--participant-label", "001", out=fresh)}, 1)
    files = [path for path in fresh.glob("sub-001/func/sub-*") if "desc-peak" not in path.name]
    same = sum(path.read_bytes() == (out / path.relative_to(fresh)).read_bytes() for path in files)
    megabytes = next(fresh.rglob("*_estimates.npz")).stat().st_size / RUNS / 1e6
    shutil.rmtree(out)
    return (
        f"{table(['Without reports', 'Time', 'Of the first run'], rows)}\n\n"
        f"{same} of a subject's {len(files)} files then have the same bytes as a fresh run's. "
        f"The saved fit takes {megabytes:.1f} MB for each run."
    )


def waiting(scratch: Path, asked: argparse.Namespace) -> str:
    """What a user waits for before any work is done."""
    count = 3 if asked.tiny else 1000
    study, usage = make_study(scratch / "many", SMALL, asked.cache, count), ["fit", "--help"]
    commands = {
        "`fit --help`": python("-m", "glmfmri", *usage),
        f"A dry run of {count:,} subjects": ours(study, "--dry-run"),
    }
    if asked.release:
        commands |= {
            f"{k}, the release": as_released(asked.release, c) for k, c in commands.items()
        }
    results = measure(commands, asked.repeats)
    return table(["Command", "Time"], [[name, r.time_text] for name, r in results.items()])


def scaling(scratch: Path, asked: argparse.Namespace) -> str:
    few, some, many = (2, 3, 4) if asked.tiny else (10, 20, 100)
    studies = {n: make_study(scratch / str(n), SMALL, asked.cache, n) for n in (few, some, many)}
    done = ours(studies[some], out=scratch / "done")
    measure({"Preparing": done}, 1)
    commands = {f"{n} subjects": ours(studies[n]) for n in (few, many)}
    for n in (few, many):
        commands[f"One subject of {n}"] = ours(studies[n], "--participant-label", "001")
    commands[f"{some} subjects, nothing to do"] = done
    results = measure(commands, asked.repeats)
    rows = [[name, result.time_text, result.memory_text] for name, result in results.items()]
    return table([f"{RUNS} runs each, of 80 volumes at 8 mm", "Time", "Peak memory"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = {"reference": reference, "again": again, "scaling": scaling, "waiting": waiting}
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-nilearn", action="store_true", help="time glmfmri alone")
    parser.add_argument("--tiny", action="store_true", help="only check that the benchmark runs")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where runs are kept")
    parser.add_argument("--release", help="the Python of another version, which is timed too")
    parser.add_argument("--as-nilearn", nargs=2, type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.as_nilearn:
        nilearn_study(*asked.as_nilearn)
        return
    compile_bytecode()
    print(conditions(asked.repeats))
    asked.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=asked.cache) as scratch:  # links need the same disk
        for case in asked.cases:
            print(f"\n{cases[case](Path(scratch), asked)}", flush=True)


if __name__ == "__main__":
    main()
