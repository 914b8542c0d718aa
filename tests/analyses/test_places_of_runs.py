"""`regions`, `atlas` and `mask` mean the same in the analyses of runs as in those of patterns."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import OptionError

LABELS = np.repeat([1, 2, 0], 4).reshape(3, 2, 2)
ATLAS = nib.Nifti1Image(LABELS.astype(np.int16), np.eye(4))
EVENTS = pd.DataFrame({"onset": range(4, 130, 12), "duration": 1, "trial_type": "face"})
MODELS = {"long": {"duration": 6}, "brief": {}}


@pytest.fixture(scope="module")
def runs():
    data = np.random.default_rng(0).normal(100, 1, (2, *LABELS.shape, 70))
    return [gf.Run(nib.Nifti1Image(bold, np.eye(4)), EVENTS, tr=2) for bold in data]


def test_an_atlas_alone_gives_the_regions(runs):
    patterns = gf.fit_trials(runs, method="lsa")
    maps = [run.bold.slicer[..., volume] for run in runs for volume in range(4)]
    table = {"participant_id": [*"abcdabcd"], "session": [1] * 4 + [2] * 4}
    for analyse in (
        lambda **places: gf.reliability(maps, table, **places).regions,
        lambda **places: gf.beta_series(patterns, **places).matrix("face"),
        lambda **places: gf.fit_ppi(runs, noise="ols", **places).matrix(),
        lambda **places: gf.compare_models(runs, MODELS, noise="ols", **places).regions,
    ):
        pd.testing.assert_frame_equal(analyse(atlas=ATLAS), analyse(regions=ATLAS))


def test_a_mask_may_name_a_region_of_the_atlas(runs, tmp_path):
    places, seed = {"atlas": ATLAS, "mask": "2"}, (1, 0, 0, 0.5)
    series = gf.beta_series(gf.fit_trials(runs, method="lsa"), seed, **places)
    expected = LABELS == 2
    for result in (
        gf.encode(runs, columns="trial_type", **places),
        gf.compare_models(runs, MODELS, noise="ols", **places),
        gf.fit_ppi(runs, seed, noise="ols", **places).contrast(),
    ):
        assert np.array_equal(result.space.mask, expected)
    expected[1, 0, 0] = False
    assert np.array_equal(np.isfinite(series.contrast("face").z), expected[series.space.mask])
    with pytest.raises(OptionError, match="masked estimates"):
        series.save(tmp_path)


def test_the_command_takes_a_region_as_its_mask(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in {"a": runs[0].bold, "b": runs[1].bold, "atlas": ATLAS}.items():
        image.to_filename(f"{name}.nii")
    EVENTS.to_csv("events.tsv", sep="\t", index=False)
    flags = "--events events.tsv events.tsv --tr 2 --columns trial_type --no-report -o out"
    assert main(f"encode a.nii b.nii --atlas atlas.nii --mask 2 {flags}".split()) == 0
    assert np.array_equal(gf.load("out").space.mask, LABELS == 2)


def test_a_sphere_is_a_mask_for_any_fit(runs):
    assert gf.fit_glm(runs, (1, 0, 0, 1), noise="ols").space.n_columns == 5
