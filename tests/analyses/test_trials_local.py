"""Removing shared noise spreads a weak network's response. The default must not."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.datasets.response import event_responses
from glmfmri.errors import InputError
from glmfmri.patterns.options import TrialOptions
from glmfmri.patterns.patterns import DENOISED, SPREAD
from glmfmri.patterns.tables import join_subjects
from glmfmri.results.saved import digest

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

SHAPE, TIMES, SIGNS = (10, 6, 6), 2.0 * np.arange(150), np.resize([1.0, -1.0], 30)
NETWORK = np.broadcast_to(np.arange(10)[:, None, None] < 5, SHAPE)
FAR = np.broadcast_to(np.arange(10)[:, None, None] >= 7, SHAPE)


def image(values):
    return nib.Nifti1Image(np.asarray(values, np.float32), np.diag([3.0, 3, 3, 1]))


@pytest.fixture(scope="module")
def runs():
    rng, found = np.random.default_rng(0), []
    loadings = np.where(NETWORK, 1.5, 1)[..., None]
    for _ in range(4):
        onsets, signs = 8 + 9 * np.arange(30) + rng.uniform(0, 5, 30), rng.permutation(SIGNS)
        signal = event_responses(onsets, np.ones(30), TIMES) @ signs
        bold = rng.normal(100, 1, (*SHAPE, 150)) + 0.5 * loadings * rng.normal(size=150)
        bold += NETWORK[..., None] * 0.2 * signal / signal.std()
        labels = np.where(signs > 0, "a", "b")
        events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
        found.append(gf.Run(image(bold), events, tr=2.0))
    return found


@pytest.fixture(scope="module")
def default(runs):
    return gf.fit_trials(runs)


@pytest.fixture(scope="module")
def denoised(runs):
    return gf.fit_trials(runs, hrf="spm", denoise="auto")


def test_default_estimates_keep_an_effect_in_its_place(default, denoised):
    assert not default.denoised and denoised.denoised
    assert gf.decode(denoised, mask=image(FAR)).accuracy > 0.8
    assert gf.decode(default, mask=image(FAR)).accuracy < 0.6


def test_the_fits_own_mask_changes_no_decoding(default):
    whole, masked = gf.decode(default), gf.decode(default, mask=default.space.mask_image())
    np.testing.assert_array_equal(whole.weights, masked.weights)


def test_analyses_that_localise_warn_of_denoising(default, denoised):
    for patterns in (default, denoised):
        results = [
            gf.decode(patterns, mask=image(FAR)),
            gf.decode(patterns, atlas=image(NETWORK + 2 * FAR)),
            gf.searchlight(patterns, radius=4),
            gf.rsa(patterns),
        ]
        assert [SPREAD in result.notices for result in results] == [patterns.denoised] * 4
        codes = [notice.code for notice in gf.beta_series(patterns, image(FAR)).notices]
        assert ("denoised_series" in codes) == patterns.denoised
    assert SPREAD not in gf.decode(denoised).notices
    assert join_subjects([default, denoised]).denoised


def as_saved_earlier(folder, local=None):
    """Make a folder of denoised estimates as the release did, with its second set if given."""
    sidecar = json.loads((folder / "betas.json").read_text())
    del sidecar[DENOISED]
    (folder / "betas.json").write_text(json.dumps(sidecar | {"HasLocalEstimates": bool(local)}))
    manifest = json.loads((folder / "glmfmri-betas.json").read_text())
    if local:
        nib.save(local.image(), folder / "betasLocal.nii.gz")
        (folder / "betasLocal.json").write_text(json.dumps(sidecar))
        manifest["provenance"]["has_local"] = True
    for path in folder.glob("betas*"):
        manifest["files"][path.name] = {"bytes": path.stat().st_size, "sha256": digest(path)}
    (folder / "glmfmri-betas.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("is_earlier", [False, True])
def test_saved_estimates_are_known_to_be_denoised(denoised, tmp_path, is_earlier):
    denoised.save(tmp_path, report=False)
    if is_earlier:
        as_saved_earlier(tmp_path)
    result = gf.decode(tmp_path / "betas.nii.gz", table=tmp_path / "trials.tsv", mask=image(FAR))
    assert SPREAD in result.notices and SPREAD in gf.rsa(tmp_path, noise="none").notices


def test_a_folder_with_two_sets_gives_its_local_estimates(default, denoised, tmp_path):
    denoised.save(tmp_path, report=False)
    as_saved_earlier(tmp_path, default)
    read = gf.Patterns.open(tmp_path / "betas.nii.gz", default.table)
    np.testing.assert_array_equal(read.data, default.data)
    saved, direct = (gf.rsa(source, noise="none") for source in (tmp_path, default))
    np.testing.assert_allclose(saved.rdm, direct.rdm, rtol=1e-5)
    assert not read.denoised and SPREAD not in saved.notices
    (tmp_path / "betasLocal.nii.gz").unlink()
    with pytest.raises(InputError, match=r"betasLocal\.nii\.gz is missing"):
        gf.rsa(tmp_path, noise="none")


def test_a_model_file_may_still_name_the_default():
    assert TrialOptions(denoise="default").denoise == "none"
