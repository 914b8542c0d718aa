"""The jobs of `survey.py`. Each makes its inputs, and returns the work that is to be timed.

A job's keyword arguments are the dimensions in which it is grown, and their small sizes. Jobs whose
names start with `command_` read files, and write their results and reports.
"""

import itertools
import shutil
import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

import glmfmri as gf
from glmfmri.cli import main

AFFINE = nib.affines.from_matvec(3 * np.eye(3), [-24, -24, -18])
VOXELS = 2600
JOBS = {}
_RNG, _NAMES = np.random.default_rng(0), itertools.count()


def job(function):
    JOBS[function.__name__] = function
    return function


def fresh(ending=""):
    """A new path in the folder that the survey clears after each job."""
    return Path(tempfile.gettempdir(), f"sub-{next(_NAMES):05}{ending}")


def shape_of(voxels):
    side = round(voxels ** (1 / 3))
    return side, side, round(voxels / side**2)


def noise(voxels, *count, mean=0.0):
    values = _RNG.standard_normal((*shape_of(voxels), *count), np.float32)
    values = ndimage.gaussian_filter(values, 0.8, axes=(0, 1, 2))
    return nib.Nifti1Image(np.asfortranarray(mean + values / values.std()), AFFINE)


def parcels(voxels, count):
    shape = shape_of(voxels)
    labels = 1 + np.arange(np.prod(shape)) * count // np.prod(shape)
    return nib.Nifti1Image(labels.reshape(shape).astype(np.int16), AFFINE)


def saved(item):
    if isinstance(item, pd.DataFrame):
        item.to_csv(path := fresh(".tsv"), sep="\t", index=False)
    else:
        item.to_filename(path := fresh("_map.nii"))
    return path


def events(volumes, conditions=3):
    onsets = np.arange(6, 2 * volumes - 20, 7.0)
    labels = _RNG.permutation([f"c{k % conditions}" for k in range(len(onsets))])
    jitter = _RNG.uniform(0, 2, len(onsets))
    return pd.DataFrame({"onset": onsets + jitter, "duration": 1.5, "trial_type": labels})


def bold_runs(voxels=VOXELS, volumes=130, runs=3, conditions=3):
    bolds = [noise(voxels, volumes, mean=100) for _ in range(runs)]
    return [gf.Run(bold, events(volumes, conditions), tr=2) for bold in bolds], parcels(voxels, 1)


def run_files(**sizes):
    runs, mask = bold_runs(**sizes)
    tables = ["--events", *(saved(run.events) for run in runs)]
    return [*(saved(run.bold) for run in runs), *tables, "--mask", saved(mask), "--tr", 2]


def trials(voxels=VOXELS, runs=5, classes=2, repeats=6):
    rows = np.arange(runs * classes * repeats)
    labels = {"trial_type": [f"c{k % classes}" for k in rows], "run": rows // (classes * repeats)}
    return noise(voxels, len(rows)), pd.DataFrame(labels)


def subject_maps(voxels=VOXELS, subjects=14):
    return [noise(voxels, mean=0.5) for _ in range(subjects)]


def people(subjects):
    return pd.DataFrame({"group": np.resize(["a", "b"], subjects), "age": _RNG.random(subjects)})


def command(*words):
    """The work gives the folder that it wrote."""

    def work():
        if main([*map(str, words), "-o", str(folder := fresh())]):
            raise RuntimeError(f"glmfmri {words[0]} failed.")
        return folder

    return work


def fit_and_test(runs, mask, **options):
    return gf.fit_glm(runs, mask, **options).contrast("c0 - c1").z


@job
def design_matrix(volumes=450, conditions=6):
    return partial(gf.design_matrix, events(volumes, conditions), 2.0 * np.arange(volumes))


@job
def fit_glm(voxels=VOXELS, volumes=130, runs=3, conditions=3):
    return partial(fit_and_test, *bold_runs(voxels, volumes, runs, conditions))


@job
def fit_glm_learnt(voxels=VOXELS, volumes=130, runs=3, conditions=3):
    return partial(fit_and_test, *bold_runs(voxels, volumes, runs, conditions), hrf="auto")


@job
def fit_glm_ridge(volumes=130, runs=3, conditions=3):
    return partial(fit_and_test, *bold_runs(VOXELS, volumes, runs, conditions), ridge="auto")


@job
def fit_glm_ppi(voxels=VOXELS, volumes=130, runs=3):
    seed = gf.Regions(spheres={"seed": [0, 0, 0, 6]})
    return partial(fit_and_test, *bold_runs(voxels, volumes, runs), ppi=seed)


@job
def fit_trials(voxels=VOXELS, volumes=130, runs=3):
    return partial(gf.fit_trials, *bold_runs(voxels, volumes, runs))


@job
def fit_trials_lss(volumes=130, runs=3):
    return partial(gf.fit_trials, *bold_runs(VOXELS, volumes, runs), "lss")


@job
def beta_series(voxels=VOXELS, runs=3, regions=12):
    patterns = gf.fit_trials(*bold_runs(voxels, runs=runs), hrf="spm", denoise="none")
    atlas = gf.Regions(atlas=parcels(voxels, regions))
    return lambda: gf.beta_series(patterns, atlas).between("c0 - c1").z


@job
def encode(voxels=VOXELS, volumes=130, runs=3, features=20):
    given, mask = bold_runs(voxels, volumes, runs)
    tables = _RNG.standard_normal((runs, volumes, features))
    return partial(gf.encode, [gf.Run(run.bold, None, tr=2) for run in given], tables, mask)


@job
def decode(voxels=VOXELS, runs=5, classes=3, repeats=6):
    image, table = trials(voxels, runs, classes, repeats)
    return partial(gf.decode, image, table=table)


@job
def decode_permuted(permutations=30, runs=5):
    image, table = trials(runs=runs)
    return partial(gf.decode, image, table=table, permutations=permutations)


@job
def decode_regions(regions=12):
    image, table = trials()
    return partial(gf.decode, image, table=table, atlas=parcels(VOXELS, regions))


@job
def decode_subjects(voxels=VOXELS, subjects=24):
    image, table = noise(voxels, subjects), people(subjects)
    return partial(gf.decode, image, table["group"], subjects=np.arange(subjects))


@job
def searchlight(voxels=700, runs=5, classes=3, repeats=4, permutations=20):
    image, table = trials(voxels, runs, classes, repeats)
    return partial(gf.searchlight, image, table=table, permutations=permutations)


@job
def decode_group(voxels=700, subjects=8):
    given = (trials(voxels) for _ in range(subjects))
    results = [gf.searchlight(x, table=table, radius=4, permutations=20) for x, table in given]
    return partial(gf.decode_group, results, draws=2000)


def rsa_work(voxels, runs=5, conditions=5, **options):
    image, table = trials(voxels, runs, conditions, 1)
    names, places = table["trial_type"].unique(), np.sqrt(np.arange(conditions))
    model = pd.DataFrame(np.abs(places - places[:, None]), names, names)
    residuals = _RNG.standard_normal((100 * runs, np.prod(image.shape[:3])), np.float32)
    return partial(gf.rsa, image, {"line": model}, table=table, residuals=residuals, **options)


@job
def rsa(voxels=VOXELS, runs=5, conditions=9, regions=12):
    return rsa_work(voxels, runs, conditions, regions=gf.Regions(atlas=parcels(voxels, regions)))


@job
def rsa_searchlight(voxels=700, runs=5, conditions=5):
    return rsa_work(voxels, runs, conditions, searchlight=9)


@job
def rsa_group(subjects=14, conditions=9, regions=12):
    atlas = gf.Regions(atlas=parcels(700, regions))
    results = [rsa_work(700, 3, conditions, regions=atlas)() for _ in range(subjects)]
    return partial(gf.rsa_group, results)


@job
def fit_group(voxels=VOXELS, subjects=14):
    maps, table = subject_maps(voxels, subjects), people(subjects)
    return lambda: gf.fit_group(maps, table, "group + age", in_order=True).contrast("a - b").z


@job
def fit_group_mixed(voxels=VOXELS, subjects=14):
    maps, variances = subject_maps(voxels, subjects), [noise(voxels, mean=8)] * subjects
    return lambda: gf.fit_group(maps, method="mixed", variances=variances).contrast("mean").z


@job
def threshold(voxels=10 * VOXELS, regions=12):
    fit, atlas = gf.fit_group(subject_maps(voxels)), parcels(voxels, regions)
    return lambda: gf.threshold(fit.contrast("mean"), atlas=atlas)


@job
def threshold_tfce(voxels=VOXELS, subjects=14, permutations=150):
    fit = gf.fit_group(subject_maps(voxels, subjects))
    options = {"permutable": fit.permutable("mean"), "permutations": permutations, "tfce": True}
    return partial(gf.threshold, fit.contrast("mean"), **options)


@job
def threshold_two_groups(voxels=VOXELS, subjects=14):
    maps, table = subject_maps(voxels, subjects), people(subjects)
    fit = gf.fit_group(maps, table, "group + age", in_order=True)
    options = {"permutable": fit.permutable("a - b"), "permutations": 150}
    return partial(gf.threshold, fit.contrast("a - b"), **options)


@job
def threshold_subject(volumes=130, runs=3, permutations=150):
    fit = gf.fit_glm(*bold_runs(VOXELS, volumes, runs))
    test = partial(gf.threshold, fit.contrast("c0"), permutations=permutations)
    return lambda: test(permutable=fit.permutable("c0"))


@job
def conjunction(voxels=10 * VOXELS, contrasts=3):
    fits = [gf.fit_group(subject_maps(voxels, 5)) for _ in range(contrasts)]
    return lambda: gf.conjunction([fit.contrast("mean") for fit in fits]).z


@job
def region_table(voxels=10 * VOXELS, subjects=14, regions=12):
    return partial(gf.region_table, subject_maps(voxels, subjects), parcels(voxels, regions))


@job
def region_tests(subjects=14, regions=35):
    values = gf.region_table(subject_maps(VOXELS, subjects), parcels(VOXELS, regions))
    return partial(gf.region_tests, values)


@job
def load_contrast(voxels=VOXELS, conditions=3):
    folder = command("fit", *run_files(voxels=voxels, conditions=conditions), "--no-report")()
    return partial(gf.load_contrast, folder, "c0")


@job
def load_decoder(voxels=VOXELS, classes=3):
    image, table = trials(voxels, classes=classes)
    result = gf.decode(image, table=table, alpha=100)

    def work():
        gf.save_decoder(result, folder := fresh())
        return gf.load_decoder(folder).predict(image)

    return work


def visits(subjects):
    table = people(subjects).loc[np.repeat(range(subjects), 3)]
    return table.assign(participant_id=table.index, session=[0, 1, 2] * subjects)


@job
def random_slopes(voxels=VOXELS, subjects=14):
    maps, table = subject_maps(voxels, 3 * subjects), visits(subjects)
    formula = "group * slope(session) + (1 + session | participant_id)"
    return lambda: gf.fit_group(maps, table, formula, in_order=True).contrast("a - b").z


@job
def reliability(voxels=VOXELS, subjects=14):
    maps, table = subject_maps(voxels, 3 * subjects), visits(subjects)
    return lambda: gf.reliability(maps, table).icc


@job
def sample_size(subjects=14):
    return partial(gf.sample_size, 2.8 / subjects**0.5)


@job
def threshold_beyond(voxels=10 * VOXELS):
    return partial(gf.threshold, gf.fit_group(subject_maps(voxels)).contrast("mean"), beyond=0.1)


@job
def compare_models(voxels=VOXELS, volumes=130, runs=3, models=2):
    bolds, mask = bold_runs(voxels, volumes, runs)
    rivals = {f"m{k}": {"onset_shift": k / 10} for k in range(models)}
    return partial(gf.compare_models, bolds, rivals, mask=mask)


@job
def fit_ppi(runs=2, regions=3):
    bolds = [gf.Run(_RNG.normal(100, 1, (130, regions)), events(130), tr=2) for _ in range(runs)]
    return lambda: gf.fit_ppi(bolds, 1 + np.arange(regions), "c0 - c1", seeds="*").pairs


@job
def decode_lags(voxels=VOXELS, runs=3, lags=3):
    bolds, mask = bold_runs(voxels, runs=runs)
    return lambda: gf.decode(gf.fit_trials(bolds, mask, lags=np.linspace(0, 12, lags))).by_lag


@job
def item_similarity(voxels=VOXELS, items=40):
    table = pd.DataFrame({"item": [*range(items), *_RNG.permutation(items)]})
    table["run"] = np.repeat([1, 2], items)
    return partial(gf.item_similarity, noise(voxels, 2 * items), table=table, first="run=1")


@job
def command_contrast(voxels=VOXELS, runs=2):
    folder = command("fit", *run_files(voxels=voxels, runs=runs), "--no-report")()
    return command("contrast", folder, "--contrast", "c0 - c1")


@job
def command_design(volumes=450, conditions=6):
    return command("design", saved(events(volumes, conditions)), "--tr", 2, "--volumes", volumes)


@job
def command_fit(voxels=VOXELS, volumes=130, runs=2, conditions=2):
    sizes = {"voxels": voxels, "volumes": volumes, "runs": runs, "conditions": conditions}
    return command("fit", *run_files(**sizes))


@job
def command_report(voxels=VOXELS):
    return partial(gf.write_report, command("fit", *run_files(voxels=voxels))())


@job
def command_threshold(voxels=10 * VOXELS):
    return command("threshold", saved(noise(voxels, mean=2)), "--statistic", "z")


@job
def command_betas(voxels=VOXELS, runs=2):
    return command("betas", *run_files(voxels=voxels, runs=runs))


@job
def command_connectivity(voxels=VOXELS, runs=2, seeds=1):
    spheres = [f"--sphere=s{k}={3 * k - 15},0,0,6" for k in range(seeds)]
    files = run_files(voxels=voxels, runs=runs)
    return command("connectivity", *files, *spheres, "--contrast", "d=c0 - c1")


@job
def command_encode(voxels=VOXELS, features=20):
    runs, mask = bold_runs(voxels)
    tables = [pd.DataFrame(_RNG.random((130, features))).add_prefix("f") for _ in runs]
    bolds, given = [saved(run.bold) for run in runs], ["--mask", saved(mask), "--tr", 2]
    return command("encode", *bolds, "--features", *map(saved, tables), *given)


@job
def command_decode(voxels=VOXELS, classes=3, regions=4):
    image, table = trials(voxels, classes=classes)
    atlas = saved(parcels(voxels, regions))
    return command("decode", saved(image), "--table", saved(table), "--atlas", atlas)


@job
def command_decode_group(subjects=6):
    flags = "--searchlight", 6, "--permutations", 20, "--no-report"
    given = (map(saved, trials(700)) for _ in range(subjects))
    folders = [command("decode", image, "--table", table, *flags)() for image, table in given]
    return command("decode-group", *folders)


@job
def command_rsa(conditions=3, regions=4):
    betas = command("betas", *run_files(conditions=conditions), "--no-report")()
    return command("rsa", betas, "--atlas", saved(parcels(VOXELS, regions)))


@job
def command_rsa_group(subjects=6):
    flags = "--atlas", saved(parcels(700, 4)), "--no-report"
    quick = "--hrf", "spm", "--denoise", "none", "--no-report"
    betas = [command("betas", *run_files(voxels=700, runs=2), *quick)() for _ in range(subjects)]
    return command("rsa-group", *(command("rsa", each, *flags)() for each in betas))


@job
def command_group(voxels=VOXELS, subjects=14):
    return command("group", *map(saved, subject_maps(voxels, subjects)))


@job
def command_regions(subjects=14, regions=35):
    maps = map(saved, subject_maps(VOXELS, subjects))
    return command("regions", *maps, "--atlas", saved(parcels(VOXELS, regions)))


@job
def command_simulate(subjects=3, runs=2, volumes=70):
    sizes = "--subjects", subjects, "--runs", runs, "--volumes", volumes
    return command("simulate", *sizes, "--voxel-size", 10)


def study_work(subjects, runs, *flags):
    study, out = command_simulate(subjects, runs)(), fresh()

    def work():
        shutil.rmtree(out, ignore_errors=True)
        for level in ("participant", "group"):
            if main(["run", str(study), str(out), level, "--contrast", "d=face - house", *flags]):
                raise RuntimeError("glmfmri run failed.")

    return work


@job
def command_run(subjects=4, runs=1):
    return study_work(subjects, runs, "--no-report")


@job
def command_init(subjects=4):
    return command("init", command_simulate(subjects)())
