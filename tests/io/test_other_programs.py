"""Maps and tables that other programs wrote."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import BrainModelAxis, ScalarAxis
from scipy import stats

import glmfmri as gf
from glmfmri.analyses.encoding.features import _as_numbers, read_features
from glmfmri.cli import main
from glmfmri.design import DesignOptions
from glmfmri.design.strategies import MOTION, Strategy
from glmfmri.engine.facts import fact_of
from glmfmri.errors import InputError, OptionError
from glmfmri.io.images import load_file
from glmfmri.io.surface import Surface
from glmfmri.runs.confounds import choose_confounds

VALUES = np.random.default_rng(0).normal(0, 3, (6, 6, 6)).astype(np.float32)


def save(path, values=VALUES, description="", intent=("none",), afni=None):
    image = nib.Nifti1Image(values, np.eye(4))
    image.header["descrip"] = description
    image.header.set_intent(*intent)
    if afni:
        atoms = (f'<AFNI_atr atr_name="BRICK_{k}" >\n "{v}"\n</AFNI_atr>' for k, v in afni.items())
        image.header.extensions.append(nib.nifti1.Nifti1Extension(4, "".join(atoms).encode()))
    image.to_filename(path)
    return path


def assert_thresholded_by(result, p):
    """The z is that of these upper-tail p-values."""
    np.testing.assert_allclose(result.member.z, stats.norm.isf(p).ravel(), atol=1e-3)


@pytest.mark.parametrize(
    "header, options",
    [
        ({"description": "SPM{T_[9.0]} - contrast 1: reward"}, {}),
        ({"intent": ("t test", (9,))}, {}),
        ({"afni": {"LABS": "a#0_Tstat", "STATSYM": "Ttest(9)"}}, {}),
        ({"afni": {"LABS": "a#0_Tstat", "STATAUX": "0 3 1 9"}}, {}),
        ({"intent": ("t test",)}, {"statistic": "t", "dof": 9}),
        ({}, {"statistic": "t", "dof": 9}),
    ],
)
def test_a_t_map_is_thresholded_as_t(header, options, tmp_path):
    result = gf.threshold(save(tmp_path / "reward.nii", **header), "bonferroni", **options)
    assert_thresholded_by(result, stats.t.sf(VALUES, 9))
    passing = abs(VALUES) > stats.t.isf(0.025 / VALUES.size, 9)
    assert result.clusters["size"].sum() == passing.sum() > 0
    assert result.peaks["t"].abs().max() == pytest.approx(abs(VALUES).max())


def test_an_f_map_and_a_surface_t_map_keep_their_degrees_of_freedom(tmp_path):
    path = save(tmp_path / "any.nii", VALUES**2, "SPM{F_[2.0,40.0]} - contrast 2")
    assert_thresholded_by(gf.threshold(path), stats.f.sf(VALUES.astype(float) ** 2, 2, 40))
    Surface(216).map_image(VALUES.ravel(), "t test", (9,)).to_filename(tmp_path / "a.func.gii")
    with pytest.warns(gf.GlmfmriWarning, match="mesh"):
        assert_thresholded_by(gf.threshold(tmp_path / "a.func.gii"), stats.t.sf(VALUES, 9))


@pytest.mark.parametrize(
    "name", ["study_tstat1", "study_tfce_tstat", "tfce_zstat1", "my_cope1", "x_fstat1", "a_stat-p"]
)
def test_a_map_that_does_not_say_what_it_is_is_asked_about(name, tmp_path):
    with pytest.raises(InputError, match="--statistic z"):
        gf.threshold(save(tmp_path / f"{name}.nii"))


def test_a_map_is_z_by_its_name_header_or_sidecar_or_by_the_users_word(tmp_path):
    (tmp_path / "shared.json").write_text(json.dumps({"map_type": "Z map"}))
    paths = [save(tmp_path / f"{n}.nii") for n in ("a_zstat1", "sub-01_z", "a_stat-z_x", "shared")]
    paths.append(save(tmp_path / "a.nii", description="z_score of contrast faces"))
    results = [*map(gf.threshold, paths), gf.threshold(save(tmp_path / "b.nii"), statistic="z")]
    for result in results:
        np.testing.assert_allclose(result.member.z, VALUES.ravel())


def test_contradictions_and_missing_degrees_of_freedom_are_asked_about(tmp_path):
    path = save(tmp_path / "converted_z.nii", description="SPM{T_[9.0]}")
    with pytest.raises(InputError, match="header says 't' and its name says 'z'"):
        gf.threshold(path)
    np.testing.assert_allclose(gf.threshold(path, statistic="z").member.z, VALUES.ravel())
    path = save(tmp_path / "a.nii", intent=("t test",))
    with pytest.raises(InputError, match="degrees of freedom"):
        gf.threshold(path)
    with pytest.raises(InputError, match="header says 't'"):
        gf.threshold(path, statistic="z")
    with pytest.raises(OptionError, match="two for F"):
        gf.threshold(path, statistic="F", dof=9)


def test_an_older_bucket_gives_its_statistics_as_numbers(tmp_path):
    image = nib.Nifti1Image(np.stack([VALUES**2, VALUES + 1, VALUES], -1), np.eye(4))
    text = (
        '<a atr_name="BRICK_LABS" >"F~b~t"</a><a atr_name="BRICK_STATAUX" >0 4 2 2 40\n2 3 1 9</a>'
    )
    image.header.extensions.append(nib.nifti1.Nifti1Extension(4, text.encode()))
    image.to_filename(path := tmp_path / "stats.nii")
    assert_thresholded_by(gf.threshold(f"{path}[F]"), stats.f.sf(VALUES.astype(float) ** 2, 2, 40))
    assert_thresholded_by(gf.threshold(f"{path}[t]"), stats.t.sf(VALUES, 9))
    with pytest.raises(InputError, match="does not say"):
        gf.threshold(f"{path}[b]")


def test_an_spm_effect_is_not_z_whatever_its_name(tmp_path):
    with pytest.raises(InputError, match="header says 'effect'"):
        gf.threshold(save(tmp_path / "rot_z.nii", description="spm_spm:beta (0006) - Sn(1) R6"))


@pytest.mark.parametrize(
    "usual, odd",
    [
        ({"Expression": "a - b", "Weights": [{"a": 1, "b": -1}]}, {"Expression": "b - a"}),
        ({"Classes": ["a", "b"]}, {"Classes": ["a", "c"]}),
    ],
)
def test_maps_of_one_name_and_two_meanings_get_a_warning(usual, odd, tmp_path):
    paths = []
    for k, fields in enumerate([usual, usual, usual, odd]):
        paths.append(save(tmp_path / f"sub-{k}_contrast-x.nii", np.roll(VALUES, k)))
        paths[-1].with_suffix(".json").write_text(json.dumps(fields))
    assert "meaning" not in " ".join(gf.fit_group(paths[:3]).notices)
    with pytest.warns(gf.GlmfmriWarning, match="differ in meaning.*sub-3"):
        gf.fit_group(paths)


@pytest.mark.parametrize("odd", [{"a": -1, "b": 1}, {"a": 0.5, "b": -0.5}, {"a": 1, "c": -1}])
def test_maps_of_one_name_and_other_weights_are_refused(odd, tmp_path):
    paths, rows = [], [{"a": 1, "b": -1}, {"c": 0, "b": -1.0, "a": 1.0}, odd]
    for k, (text, row) in enumerate(zip(["a - b", "-b + a", "a - b"], rows, strict=True)):
        paths.append(save(tmp_path / f"sub-{k}_contrast-x.nii", np.roll(VALUES, k)))
        fields = {"Expression": text, "Weights": [row]}
        paths[-1].with_suffix(".json").write_text(json.dumps(fields))
    assert "meaning" not in " ".join(gf.fit_group(paths[:2]).notices)
    with pytest.raises(InputError, match=r"\+1 a -1 b in .*sub-0.* but .*sub-2"):
        gf.fit_group(paths)


def bucket(path, shift=0, symbols="none;Ttest(90);none"):
    values = np.stack([VALUES + 1, VALUES, VALUES * shift + shift**2], -1)[:, :, :, None]
    return save(path, values, afni={"LABS": "a#0_Coef~a#0_Tstat~b#0_Coef", "STATSYM": symbols})


@pytest.mark.parametrize("symbols", ["none;Ttest(90);none", ""])
def test_a_buckets_maps_are_not_subjects(symbols, tmp_path):
    with pytest.raises(InputError, match=r"\[1\] a#0_Tstat.*stats.nii\[0\]"):
        gf.fit_group(bucket(tmp_path / "stats.nii", 1, symbols))


def test_a_map_of_a_bucket_is_chosen_by_name_or_number(tmp_path):
    paths = [bucket(tmp_path / f"sub-{k}_stats.nii.gz", k) for k in (1, 2, 3)]
    fit = gf.fit_group([f"{path}[b#0_Coef]" for path in paths], equal_variances=True)
    np.testing.assert_allclose(fit.contrast("mean").effect, 2 * VALUES.ravel() + 14 / 3, atol=1e-4)
    assert_thresholded_by(gf.threshold(f"{paths[0]}[1]"), stats.t.sf(VALUES.astype(float), 90))
    with pytest.raises(InputError, match="no single map '3'"):
        gf.threshold(f"{paths[0]}[3]")
    first, second = (fact_of(tmp_path / f"{paths[0].name}[{k}]") for k in (0, 2))
    assert first.paths == (paths[0],) and first.value != second.value


def test_the_commands_take_a_chosen_map_and_a_stated_statistic(tmp_path):
    paths = [bucket(tmp_path / f"sub-{k}_stats.nii", k) for k in (1, 2, 3)]
    for arguments in (
        ["threshold", f"{paths[0]}[1]"],
        ["threshold", save(tmp_path / "f.nii", VALUES**2), "--statistic", "F", "--dof", 2, 40],
        ["group", *(f"{path}[2]" for path in paths)],
    ):
        out = tmp_path / f"out{len(arguments)}"
        assert not main([*map(str, arguments), "--no-report", "-o", str(out)])
    peaks = pd.read_csv(next((tmp_path / "out2").glob("*peaks.tsv")), sep="\t")
    assert peaks["t"].abs().max() == pytest.approx(abs(VALUES).max(), 1e-3)


def test_cifti_with_no_voxel_size_is_read_on_every_path(tmp_path):
    axis = BrainModelAxis.from_surface(np.arange(216), 216, "CortexLeft")
    path = tmp_path / "sub-01_z.dscalar.nii"
    image = nib.Cifti2Image(VALUES.reshape(1, -1), (ScalarAxis(["a"]), axis))
    image.nifti_header.set_intent("ConnDenseScalar")
    content = bytearray(image.to_bytes())
    content[104:168] = bytes(64)  # pixdim
    path.write_bytes(content)
    np.testing.assert_array_equal(load_file(path, "map").get_fdata()[0], VALUES.ravel())
    with pytest.warns(gf.GlmfmriWarning, match="mesh"):
        np.testing.assert_allclose(gf.threshold(path).member.z, VALUES.ravel())


@pytest.mark.parametrize("with_fmriprep", [True, False])
def test_a_table_that_only_shares_fmripreps_name_is_fitted(with_fmriprep, tmp_path, rng):
    paths = [tmp_path / f"{k}_desc-confounds_timeseries.tsv" for k in ("fmriprep", "tedana")]
    for path, names in zip(paths, [[*MOTION, "csf"], ["ICA_00", "ICA_01"]], strict=True):
        table = pd.DataFrame(rng.normal(size=(20, len(names))), columns=names)
        table.to_csv(path, sep="\t", index=False)
    given = paths if with_fmriprep else paths[1:]
    chosen = choose_confounds(given, Strategy(), DesignOptions(), 20).table
    assert list(chosen) == [*(MOTION if with_fmriprep else ()), "ICA_00", "ICA_01"]


def test_a_files_column_of_words_gives_a_feature_for_each(tmp_path):
    (tmp_path / "features.tsv").write_text("size\tkind\n1\tcat\n2\tdog\n3\tcat\n")
    table, _ = _as_numbers(read_features(tmp_path / "features.tsv"), ())
    assert table.to_dict("list") == {
        "size": [1, 2, 3],
        "kind=cat": [1, 0, 1],
        "kind=dog": [0, 1, 0],
    }
