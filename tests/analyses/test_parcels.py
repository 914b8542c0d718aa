"""Data in parcels: made from an atlas or given as .ptseries.nii, named, paired and drawn."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import InputError, OptionError
from glmfmri.io.parcels import as_read_in
from glmfmri.io.regions import Regions
from glmfmri.io.series import open_series
from glmfmri.io.space import Space
from glmfmri.report import plot_map
from glmfmri.report.brains import Scene

AFFINE = np.diag([3.0, 3, 3, 1])
EVENTS = pd.DataFrame({"onset": range(8, 190, 24), "duration": 12, "trial_type": [*"abbaabab"]})
DENSE = cifti2.BrainModelAxis.from_surface(np.arange(2, 42), 50, "CortexLeft") + (
    cifti2.BrainModelAxis.from_mask(np.ones((2, 3, 2)), "ThalamusLeft", AFFINE)
)
LABELS = np.r_[np.arange(40) % 22 + 1, [23] * 5, [24] * 7]
NAMES = [f"L_{k}" for k in range(1, 25)]


def dlabel(path, labels, names):
    table = {k: (name, (1, 1, 1, 1)) for k, name in enumerate(["???", *names])}
    image = nib.Cifti2Image(labels[None].astype("f4"), (cifti2.LabelAxis(["atlas"], table), DENSE))
    image.to_filename(path)
    return path


def series(seed):
    """A dense run, and its parcels as nibabel makes them."""
    data = np.random.default_rng(seed).normal(100, 1, (100, len(LABELS))).astype("f4")
    parts = [(name, DENSE[k == LABELS]) for k, name in enumerate(NAMES, 1)]
    means = np.transpose([data[:, k == LABELS].mean(axis=1, dtype=float) for k in range(1, 25)])
    times, parcels = cifti2.SeriesAxis(0, 2, 100), cifti2.ParcelsAxis.from_brain_models(parts)
    return nib.Cifti2Image(data, (times, DENSE)), nib.Cifti2Image(means, (times, parcels))


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    return dlabel(tmp_path_factory.mktemp("atlas") / "areas.dlabel.nii", LABELS, NAMES)


@pytest.fixture(scope="module")
def runs():
    return [gf.Run(series(seed)[1], EVENTS) for seed in (0, 1)]


def test_parcellating_equals_giving_the_parcels(atlas, runs, tmp_path):
    ours = gf.fit_glm(gf.Run(series(0)[0], EVENTS), parcels=atlas).contrast("a - b")
    np.testing.assert_allclose(ours.z, gf.fit_glm(runs[0]).contrast("a - b").z, atol=1e-3)
    ours.image("z").to_filename(tmp_path / "z.pscalar.nii")
    assert nib.load(tmp_path / "z.pscalar.nii").header.get_axis(1) == runs[0].bold.header.get_axis(
        1
    )
    with pytest.raises(OptionError, match="parcels already"):
        gf.fit_glm(runs, parcels=atlas)


def test_means_equal_workbenchs(real_data):
    stem = real_data / "formats/cifti/Conte69.MyelinAndCorrThickness.32k_fs_LR"
    dense, theirs = (open_series(f"{stem}.{kind}tseries.nii") for kind in "dp")
    ours = as_read_in(dense, Space(np.ones(theirs.shape, bool), theirs.layout))
    np.testing.assert_allclose(ours.scaled(), theirs.scaled(), atol=1e-6)


def test_a_volumes_parcels_keep_to_the_mask_and_are_drawn_in_place(tmp_path):
    data = np.random.default_rng(0).normal(100, 1, (4, 3, 2, 100))
    labels, mask = np.repeat([1, 2, 3, 0], 6).reshape(4, 3, 2), np.ones((4, 3, 2), bool)
    data[0, 0, 0], mask[1, 0], mask[2] = np.nan, False, False
    nib.Nifti1Image(labels.astype("u1"), AFFINE).to_filename(atlas := tmp_path / "atlas.nii")
    with pytest.warns(gf.GlmfmriWarning, match="left out: '3'|left out: 3"):
        fit = gf.fit_glm(gf.Run(nib.Nifti1Image(data, AFFINE), EVENTS, tr=2), mask, parcels=atlas)
    means = [np.nanmean(data[0], axis=(0, 1)), data[1, 1:].mean(axis=(0, 1))]
    np.testing.assert_allclose(fit.fitted() + fit.residuals(), np.transpose(means), atol=1e-4)
    drawn = Scene(fit.space).volume.fill(np.array([1.0, 2.0]))
    np.testing.assert_array_equal(drawn, np.where(mask, labels, np.nan)[:2])
    assert plot_map({1: 0.5, 3: 0.7}, parcels=atlas).axes
    with pytest.raises(InputError, match="no parcel"):
        plot_map({"whole mask": 0.5}, parcels=atlas)


def test_parcels_are_regions_by_name_or_by_a_dense_atlas(atlas, runs, tmp_path):
    space = gf.fit_glm(runs[0], noise="ols").space

    def members(regions):
        return {name: columns.tolist() for name, columns in Regions.of(regions).on(space)}

    assert members(["L_3", "l_2?"]) == {f"L_{k}": [k - 1] for k in (3, 20, 21, 22, 23, 24)}
    assert members(atlas) == members("*")
    networks = dlabel(tmp_path / "two.dlabel.nii", 1 + (np.arange(52) > 41), ["cortex", "deep"])
    assert members(networks) == {"cortex": [*range(22)], "deep": [22, 23]}
    assert "cut across" in Regions.of(networks).on(space).notices[0]
    with pytest.raises(OptionError, match="no region 'L_FFC'"):
        members("L_FFC")


def test_all_pairs_equal_a_seed_at_a_time(runs, tmp_path):
    ppi = gf.fit_ppi(runs, contrasts="d=a - b")
    single = gf.fit_glm(runs, ppi="L_7").contrast("a:ppi - b:ppi")
    np.testing.assert_array_equal(ppi.matrix().loc["L_7", NAMES], single.effect)
    np.testing.assert_array_equal(ppi.matrix("a - b", "z").loc["L_7", NAMES], single.z)
    saved = gf.load(ppi.save(tmp_path, report=False))
    np.testing.assert_allclose(saved.matrix("d"), ppi.matrix(), rtol=1e-4)
    assert len(ppi.pairs) == len(saved.pairs) == 24 * 23 and not saved.record.maps
    with pytest.raises(OptionError, match="No seed has a map"):
        ppi.contrast(seed="L_7")
    assert gf.beta_series(gf.fit_trials(runs, method="lsa")).matrix("a - b").shape == (24, 24)
    named = gf.fit_ppi(runs, contrasts="a - b", seeds=["L_2", "L_7"])
    np.testing.assert_array_equal(named.contrast(seed="L_7").z, single.z)


def test_regions_accuracies_are_painted_on_their_columns(tmp_path):
    labels, rng = np.repeat([1, 2, 0], 4).reshape(3, 2, 2), np.random.default_rng(0)
    atlas, kinds = nib.Nifti1Image(labels.astype("u1"), AFFINE), np.tile([0, 1], 12)
    images = [nib.Nifti1Image(data, AFFINE) for data in rng.normal(size=(3, 3, 2, 2, 24))]
    runs = np.repeat([1, 2, 3], 8)
    results = [gf.decode(image, kinds, runs, regions=atlas, alpha=1) for image in images]
    scores = np.array([[np.nan, *result.regions["balanced_accuracy"]] for result in results]) - 0.5
    group = gf.decode_group(results)
    for result, expected in (results[0], scores[0]), (group, scores.mean(axis=0)):
        loaded = gf.load(result.save(tmp_path / type(result).__name__, report=False))
        np.testing.assert_allclose(
            loaded.image("region_map").get_fdata(), expected[labels], 0, 1e-6
        )
    assert group.plot("region_map").axes


@pytest.mark.parametrize("is_given", [True, False])
def test_a_study_in_parcels(atlas, tmp_path, is_given):
    root, out = tmp_path / "bids", tmp_path / "out"
    for subject in range(3):
        stem = f"sub-{subject}/func/sub-{subject}_task-t"
        for folder in (root, root / "derivatives/fmriprep"):
            (folder / stem).parent.mkdir(parents=True)
        EVENTS.to_csv(root / f"{stem}_events.tsv", sep="\t", index=False)
        dense, parcels = series(subject)
        start = root / f"derivatives/fmriprep/{stem}_space-fsLR"
        dense.to_filename(f"{start}_bold.dtseries.nii")
        parcels.to_filename(f"{start}_seg-Areas_stat-mean_timeseries.ptseries.nii")
    where = "input.seg = 'Areas'" if is_given else f"model.parcels = '{atlas}'"
    (model := tmp_path / "model.toml").write_text(
        f"{where}\nconfounds.motion = 0\ncontrasts.d = 'a - b'\nregions.only = 'L_1*'\n"
        "connectivity.seeds = 'L_10'"
    )
    for level in ("participant", "group"):
        assert main(["run", str(root), str(out), level, "--model", str(model), "--no-report"]) == 0
    fits = [gf.fit_glm(gf.Run(series(k)[1], EVENTS)).contrast("a - b").effect for k in range(3)]
    (t,) = out.glob("group/*contrast-d_*stat-t_statmap.pscalar.nii")
    np.testing.assert_allclose(nib.load(t).get_fdata()[0], stats.ttest_1samp(fits, 0)[0], 0.02)
    pairs = pd.read_table(next(out.glob("group/*Tests_pairs.tsv")))
    assert set(pairs["other"]) == {"L_1", *NAMES[10:19]}
