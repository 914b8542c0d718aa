"""Patterns open alike from memory, folders, images and arrays."""

import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.errors import InputError
from tests.analyses.test_trials_local import FAR, default, image, runs  # noqa: F401


@pytest.fixture
def folder(default, tmp_path):  # noqa: F811
    return default.save(tmp_path, report=False)


@pytest.mark.parametrize("mask", [None, FAR])
def test_every_source_gives_the_same_patterns(default, folder, mask):  # noqa: F811
    expected = default.data if mask is None else default.data[:, mask[default.space.mask]]
    for given in (default, folder, folder / "betas.nii.gz", default.image()):
        opened = gf.Patterns.open(given, default.table, None if mask is None else image(mask))
        assert opened.space.n_columns == expected.shape[1]
        np.testing.assert_array_equal(opened.data, expected)
        with pytest.raises(InputError, match="do not match"):
            gf.Patterns.open(given, default.table[1:])


def test_saved_data_is_read_on_use(default, folder):  # noqa: F811
    opened = gf.Patterns.open(gf.Patterns.open(folder), default.table.assign(extra=1))
    (folder / "betas.nii.gz").write_bytes(b"")
    with pytest.raises(InputError, match="has changed"):
        _ = opened.data
    with pytest.raises(InputError, match="out of order"):
        gf.Patterns.open(folder, default.table[::-1])


def _runs(folder, task, seed, count=2):
    rng, made = np.random.default_rng(seed), []
    for number in range(1, count + 1):
        events = pd.DataFrame({"onset": np.arange(4, 100, 8), "duration": 1})
        events["trial_type"] = rng.permutation([*"abc"] * 4)
        path = folder / f"sub-01_task-{task}_run-{number}_bold.nii"
        nib.Nifti1Image(rng.normal(100, 1, (3, 3, 2, 60)).astype("f4"), np.eye(4)).to_filename(path)
        made.append(gf.Run(path, events, tr=2))
    return made


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
def test_joined_patterns_are_those_of_one_fit_of_all_runs_also_once_saved(tmp_path):
    study, test = _runs(tmp_path, "study", 0), _runs(tmp_path, "test", 1)
    mask = np.ones((3, 3, 2), bool)
    smaller = mask & (np.arange(3) > 0)[:, None]
    whole = gf.fit_trials(study + test, smaller, "lsa")
    first = gf.fit_trials(study, mask, "lsa").save(tmp_path / "first", report=False)
    with pytest.warns(gf.GlmfmriWarning, match="6 voxels of the largest are left out"):
        joined = gf.Patterns.join([first, gf.fit_trials(test, smaller, "lsa")])
    assert whole.table["task"].tolist() == ["study"] * 24 + ["test"] * 24
    kept = whole.table["run"] != 2
    expected = gf.rsa(gf.fit_trials([study[0], *test], smaller, "lsa")).rdm
    for chosen in (joined[kept], gf.load(joined[kept].save(tmp_path / "joined"))):
        assert chosen.table["run"].tolist() == whole.table["run"][kept].tolist()
        assert set(chosen.table["subject"]) == {"01"}
        np.testing.assert_allclose(chosen.data, whole.data[kept], atol=1e-5)
        np.testing.assert_allclose(gf.rsa(chosen).rdm, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
def test_rows_of_one_run_keep_a_common_number_when_they_are_joined(tmp_path):
    files = _runs(tmp_path, "study", 0)
    arrays = [replace(run, bold=nib.load(run.bold).get_fdata().reshape(-1, 60).T) for run in files]
    a = gf.fit_trials(arrays, method="lsa", trials="a")
    b = gf.fit_trials(arrays[::-1], method="lsa", trials="b").save(tmp_path / "b", report=False)
    assert gf.Patterns.join([a, b]).table["run"].tolist() == np.repeat([1, 2, 2, 1], 4).tolist()
    assert gf.Patterns.join([a[4:], a[0], a[[1]]]).table["run"].tolist() == [2, 2, 2, 2, 1, 1]
    other = gf.Patterns.open(np.eye(8, 5), a.table)
    assert gf.load(other[::-1].save(tmp_path / "other", report=False)).data[-1, 0] == 1
    with pytest.raises(gf.GlmfmriError, match=r"Part 2 \(5 plain columns\) is not on the grid"):
        gf.Patterns.join([a, replace(other, unit=a.unit)])
    with pytest.raises(gf.GlmfmriError, match="Several parts have the trial at"):
        gf.Patterns.join([a, a[3]])
    people = [gf.Patterns.open(a, a.table.assign(subject=name)) for name in "xy"]
    with pytest.raises(gf.GlmfmriError, match="different subjects"):
        gf.Patterns.join(people)
    with pytest.raises(gf.GlmfmriError, match="Choose among the 8 patterns"):
        a["run"]


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
def test_a_run_keeps_its_number_after_its_file_has_moved(tmp_path):
    files, mask = _runs(tmp_path, "study", 0), np.ones((3, 3, 2), bool)
    a = gf.load(gf.fit_trials(files, mask, "lsa", trials="a").save(tmp_path / "a", report=False))
    (tmp_path / "moved").mkdir()
    moved = [replace(run, bold=shutil.move(run.bold, tmp_path / "moved")) for run in files]
    b = gf.fit_trials(moved[::-1], mask, "lsa", trials="b")
    assert gf.Patterns.join([a, b]).table["run"].tolist() == np.repeat([1, 2, 2, 1], 4).tolist()


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
def test_patterns_that_were_smoothed_differently_are_not_pooled(tmp_path):
    study, mask = _runs(tmp_path, "study", 0), np.ones((3, 3, 2), bool)
    plain = gf.fit_trials(study[0], mask, "lsa")
    folder = gf.fit_trials(study[1], mask, "lsa", smooth=4).save(tmp_path / "smooth", report=False)
    for smoothed in (folder, gf.Patterns.open(folder, mask=mask)):
        with pytest.raises(
            gf.GlmfmriError, match="smoothed differently: Part 1 by 0 mm, Part 2 by 4"
        ):
            gf.Patterns.join([plain, smoothed])
    with pytest.raises(gf.GlmfmriError, match="smoothed differently"):
        gf.decode({"one": plain, "other": folder})
    assert gf.Patterns.join([gf.load(folder)[:4], gf.load(folder)[4:]]).smooth == 4


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
@pytest.mark.parametrize(
    ("analyse", "options", "output"),
    [
        (gf.decode, {"model": "ridge", "alpha": 1}, "regions"),
        (gf.rsa, {"noise": "none"}, "scores"),
        (gf.item_similarity, {"first": "run=1"}, "similarity"),
    ],
)
def test_regions_atlas_and_mask_mean_the_same_in_each_analysis(rng, analyse, options, output):
    table = pd.DataFrame({"item": [*range(16), *rng.permutation(16)], "run": np.repeat([1, 2], 16)})
    table["trial_type"] = table["item"] % 2
    image = nib.Nifti1Image(rng.normal(size=(4, 3, 2, 32)), np.eye(4))
    labels = np.indices((4, 3, 2))[0] // 2 + 1
    atlas, low = nib.Nifti1Image(labels.astype(np.int16), np.eye(4)), np.indices((4, 3, 2))[2] == 0

    def voxels(**places):
        rows = analyse(image, table=table, **options, **places).output(output)
        return dict(zip(rows["region"].astype(str), rows["voxels"], strict=True))

    assert voxels(atlas=atlas) == voxels(regions=atlas) == {"1": 12, "2": 12}
    assert voxels(atlas=atlas, mask=low) == {"1": 6, "2": 6}
    assert voxels(regions={"low": low}, atlas=atlas, mask="2") == {"low": 6}
    assert voxels(regions={"low": low}, mask=(0, 0, 0, 1)) == {"low": 3}
    with pytest.raises(gf.GlmfmriError, match="atlas serves only to name the mask"):
        voxels(regions={"low": low}, atlas=atlas)
    assert gf.Patterns.open(image, mask=(0, 0, 0, 1)).data.shape == (32, 4)
