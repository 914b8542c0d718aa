import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, ScalarAxis
from nibabel.gifti import GiftiDataArray, GiftiImage

import glmfmri as gf
from glmfmri.errors import InputError, OptionError
from glmfmri.io.maps import read_maps
from glmfmri.io.space import Space
from glmfmri.io.surface import Surface


def strip(path, x, vertices=12):
    """A ladder of triangles of 1 mm², in which vertex k touches k ± 1 and k ± 2."""
    k = np.arange(vertices)
    points = np.column_stack([0 * k + x, k // 2, 2 * (k % 2)]).astype(np.float32)
    faces = (k[:-2, None] + [0, 1, 2]).astype(np.int32)
    arrays = [GiftiDataArray(points, "pointset"), GiftiDataArray(faces, "triangle")]
    GiftiImage(darrays=arrays).to_filename(path)
    return path


@pytest.fixture
def meshes(tmp_path):
    return strip(tmp_path / "a.L.surf.gii", -30), strip(tmp_path / "hemi-R_pial.surf.gii", 30)


def contrast_in(space, t):
    t = np.array(t, float)
    return gf.Contrast("a", "t", t, t**0, t, 0 * t + 50, space, "%")


@pytest.fixture
def right():
    """Vertices 5 and 6 are outside the mask, which cuts the strip in two."""
    space = Space(~np.isin(range(12), [5, 6]), Surface(12, "CortexRight"))
    return contrast_in(space, [0, 0, 6, 7, 6, 9, 0, 6, 0, 0])


def test_surface_clusters_follow_the_mesh(right, meshes):
    for mesh in meshes[1], meshes, meshes[::-1]:
        table = gf.threshold(right, mesh=mesh).clusters
        found = table[["size", "area_mm2", "vertex", "x_mm", "y_mm", "z_mm"]].to_numpy(float)
        assert found.tolist() == [[2, 2, 7, 30, 3, 2], [3, 3, 3, 30, 1, 2]]


def test_without_a_mesh_there_is_a_map_but_no_table(right):
    result = gf.threshold(right)
    assert result.clusters is None
    assert "--mesh" in result.notices[0]
    assert np.flatnonzero(result.image().agg_data() > 0).tolist() == [2, 3, 4, 7, 9]
    with pytest.raises(OptionError, match="--mesh"):
        gf.threshold(right, min_cluster_size=2)


def test_the_wrong_mesh_is_refused(right, meshes, tmp_path):
    with pytest.raises(InputError, match="CortexRight"):
        gf.threshold(right, mesh=meshes[0])
    with pytest.raises(InputError, match="20 vertices"):
        gf.threshold(right, mesh=strip(tmp_path / "other.surf.gii", 0, 20))


def test_cifti_clusters_stay_within_their_structure(meshes, rng):
    column = np.zeros((2, 1, 1, 4), bool)
    column[0, ..., :2] = column[1, ..., 2:] = True
    axis = BrainModelAxis.from_surface(np.arange(8, 12), 12, "CortexLeft")
    axis += BrainModelAxis.from_surface(np.arange(3), 12, "CortexRight")
    for mask, name in zip(column, ("ThalamusLeft", "PutamenLeft"), strict=True):
        axis += BrainModelAxis.from_mask(mask, name, np.diag([2, 2, 2, 1]))
    images = [
        nib.Cifti2Image(row[None], (ScalarAxis(["effect"]), axis))
        for row in rng.normal(9, size=(8, 11))
    ]
    contrast = contrast_in(read_maps(images[0]).space, np.arange(6, 17))
    table = gf.threshold(contrast, mesh=meshes).clusters
    assert table[["structure", "size", "x_mm", "z_mm"]].to_numpy().tolist() == [
        ["PutamenLeft", 2, 0, 6],
        ["ThalamusLeft", 2, 0, 2],
        ["CortexRight", 3, 30, 0],
        ["CortexLeft", 4, -30, 2],
    ]
    assert table["vertex"].fillna(-1).tolist() == [-1, -1, 2, 11]
    with pytest.raises(InputError, match="CortexRight"):
        gf.threshold(contrast, mesh=meshes[0])

    fit = gf.fit_group(images)
    result = gf.threshold(fit.contrast(), permutable=fit.permutable("mean"), mesh=meshes, tfce=True)
    assert sorted(result.clusters["size"]) == [2, 2, 3, 4]
    assert result.image("tfce").get_fdata().min() == 2 / 256
