"""One subject's family-wise inference."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import fft, ndimage, signal, stats

import glmfmri as gf
from glmfmri.errors import InputError, OptionError
from glmfmri.inference.deviates import deviates
from glmfmri.inference.rotated import RotatedResiduals

VOLUMES, SHAPE = 120, (10, 10, 6)


def events(names="ab", gap=7.0):
    onsets = np.arange(4, 2 * VOLUMES - 16, gap)
    return pd.DataFrame(
        {"onset": onsets, "duration": 2.0, "trial_type": np.resize(list(names), len(onsets))}
    )


def noise(rng, *shape):
    return 100 + signal.lfilter([1], [1, -0.4], rng.normal(size=(VOLUMES, *shape)), axis=0)


def null_z(permutable, count):
    source = RotatedResiduals(permutable, 0, None)
    (tile,) = source.tiles(slice(0, count))
    return deviates(tile.partial, tile.dof, source.rows, source.signed)


@pytest.mark.parametrize("spec", ["a - b", ["a", "b"]])
def test_null_maps_are_standard_normal_in_a_voxel(spec, rng):
    fit = gf.fit_glm([gf.Run(noise(rng, 40), events(), tr=2) for _ in range(2)])
    assert stats.kstest(null_z(fit.permutable(spec), 1000)[:, 7], "norm").pvalue > 0.01


def test_null_maps_have_the_correlation_of_the_tasks_frequencies(rng):
    """Voxels share their slow noise and not their fast noise."""
    spectra = rng.normal(size=(2, 400, 100))
    spectra[1, :130] = spectra[0, :130]
    series = 100 + np.hstack(list(fft.idct(spectra, axis=1, norm="ortho")))
    waves = {"slow": np.sin(np.arange(400) * 0.25), "fast": np.sin(np.arange(400) * 2.6)}
    fit = gf.fit_glm(gf.Run(series, events(), pd.DataFrame(waves), tr=2))
    for name, expected in ("slow", 1), ("fast", 0):
        data = fit.permutable(name).data
        assert np.sum(data[:, :100] * data[:, 100:], axis=0).mean() == pytest.approx(
            expected, abs=0.15
        )


def test_a_noisy_run_counts_as_little_as_it_does_in_the_contrast(rng):
    shared = 30 * rng.normal(size=(VOLUMES, 1))
    runs = [gf.Run(noise(rng, 60) + extra, events(), tr=2) for extra in (0, shared)]
    z = null_z(gf.fit_glm(runs).permutable("a"), 300)
    assert abs(np.corrcoef(z.T)[np.triu_indices(60, 1)].mean()) < 0.05


def test_censored_volumes_and_the_task_do_not_reach_the_null_maps(rng):
    series, censor = noise(rng, 50), np.arange(VOLUMES) % 17 == 3
    plain = gf.fit_glm(gf.Run(series, events(), tr=2, censor=censor))
    task = plain.designs[0].frame["a"].to_numpy()[:, None]
    spoilt = np.where(censor[:, None], np.nan, series + 8 * task)
    other = gf.fit_glm(gf.Run(spoilt, events(), tr=2, censor=censor))
    assert np.allclose(plain.permutable("a").data, other.permutable("a").data, atol=0.01)


def test_two_contrasts_do_not_share_their_null_maps(rng):
    fit = gf.fit_glm(gf.Run(noise(rng, 20), events(), tr=2))
    first, second = (null_z(fit.permutable(name), 300)[:, 0] for name in "ab")
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def test_a_contrast_across_runs_has_null_maps(rng):
    fit = gf.fit_glm([gf.Run(noise(rng, 20), events(name, 19), tr=2) for name in "ab"])
    assert np.allclose(np.linalg.norm(fit.permutable("a - b").data, axis=0), 1)


def test_a_planted_cluster_is_found_alone(rng):
    series = ndimage.gaussian_filter(noise(rng, *SHAPE), 0.7, axes=(1, 2, 3))
    task = gf.fit_glm(gf.Run(noise(rng, 5), events(), tr=2)).designs[0].frame["a"].to_numpy()
    series[:, 2:6, 2:6, 1:4] += 1.2 * task[:, None, None, None]
    series[:, 9, 9, 5] = 100
    run = gf.Run(nib.Nifti1Image(np.moveaxis(series, 0, -1), np.eye(4)), events(), tr=2)
    fit = gf.fit_glm(run, np.ones(SHAPE, bool))
    contrast = fit.contrast("a")
    result = gf.threshold(contrast, permutable=fit.permutable("a"), permutations=99, fwe="cluster")
    assert result.clusters["p_fwe"].tolist() == [0.01]
    assert result.image().get_fdata()[2:6, 2:6, 1:4].astype(bool).mean() > 0.8
    assert np.isnan(result.image("cluster").get_fdata()[9, 9, 5])
    assert result.label.endswith("99 rotations of the residuals")
    with pytest.raises(InputError, match="not that of"):
        gf.threshold(contrast, permutable=fit.permutable("b"), permutations=9)


def test_noise_that_is_not_modelled_is_refused(rng):
    with pytest.raises(OptionError, match="OLS"):
        gf.fit_glm(gf.Run(noise(rng, 5), events(), tr=2), noise="ols").permutable("a")
