import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from glmfmri.errors import InputError
from glmfmri.io.maps import read_maps


@given(arrays(np.float32, (3, 2, 4, 3), elements=st.sampled_from([0, np.nan, 1.5, -2])))
def test_the_space_is_where_any_map_has_a_value_and_zeros_stay(nifti, data):
    data[0, 0, 0, 0] = 1
    covered = (np.nan_to_num(data) != 0).any(axis=3)
    for sources in (nifti(data), [nifti(data[..., k]) for k in range(3)]):
        maps = read_maps(sources)
        np.testing.assert_array_equal(maps.space.mask, covered)
        np.testing.assert_array_equal(maps.values, data[covered].T, strict=True)
        assert len(set(maps.names)) == 3


def test_files_keep_their_scale_factors_and_sidecars(nifti, rng, tmp_path):
    data, paths = rng.normal(50, 1, (2, 4, 3, 2)), [tmp_path / "a.nii.gz", tmp_path / "b.nii"]
    for volume, path in zip(data, paths, strict=True):
        nifti(volume).to_filename(path, dtype=np.int16)
    (tmp_path / "a.json").write_text('{"Units": "percent"}')
    mask = rng.random((4, 3, 2)) > 0.5
    maps = read_maps(iter(paths), mask)
    np.testing.assert_allclose(maps.values, data[:, mask], atol=1e-3)
    assert maps.sidecars == ({"Units": "percent"}, {})
    assert maps.names == tuple(map(str, paths))


def test_arrays_keep_every_column_and_infinity_is_missing():
    rows = np.array([[0, 1, np.inf], [0, 2, 3]])
    for sources in (rows, list(rows)):
        maps = read_maps(sources)
        np.testing.assert_array_equal(maps.values, [[0, 1, np.nan], [0, 2, 3]])
        assert "Infinite" in maps.notices[0]


def test_unusable_maps_are_named(nifti, tmp_path):
    ones = np.ones((2, 2, 2))
    nifti(ones).to_filename(tmp_path / "a.nii")
    nifti(ones, np.eye(4)).to_filename(tmp_path / "b.nii")
    for sources, message in [
        (sorted(tmp_path.iterdir()), r"different grids.*a\.nii.*b\.nii"),
        ([nifti(ones), nifti(np.ones((2, 2, 2, 3)))], "holds 3 maps"),
        (nifti(0 * ones), "0 or missing"),
        ([], "no maps"),
        (None, "NoneType"),
    ]:
        with pytest.raises(InputError, match=message):
            read_maps(sources)


def test_whole_volumes_are_not_kept(nifti, tmp_path):
    volume = np.zeros((64, 64, 64), np.float32)
    volume[3, 4] = 1
    nifti(volume).to_filename(tmp_path / "map.nii")
    tracemalloc.start()
    maps = read_maps([tmp_path / "map.nii"] * 40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert maps.values.shape == (40, 64)
    assert peak < 8 * volume.nbytes


def test_big_endian_analyze_maps_give_the_published_peak(real_data):
    paths = sorted((real_data / "group-wager2008").glob("*.img"))
    maps = read_maps(paths)
    np.testing.assert_array_equal(
        maps.values[7], nib.load(paths[7]).get_fdata()[..., 0][maps.space.mask]
    )
    whole = maps.values[:, np.isfinite(maps.values).all(axis=0)]
    assert np.nanmax(stats.ttest_1samp(whole, 0).statistic) == pytest.approx(7.2547, abs=1e-4)
