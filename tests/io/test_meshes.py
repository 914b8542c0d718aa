import nibabel as nib
import numpy as np
import pytest
from nibabel.gifti import GiftiDataArray, GiftiImage

from glmfmri.errors import InputError
from glmfmri.io.meshes import read_mesh

POINTS = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]], np.float32)
FACES = np.array([[0, 1, 2], [0, 1, 3], [1, 2, 3]], np.int32)


def gifti(points=POINTS, faces=FACES):
    return GiftiImage(
        darrays=[GiftiDataArray(faces, "triangle"), GiftiDataArray(points, "pointset")]
    )


def test_gifti_and_freesurfer_meshes_read_alike(tmp_path):
    gifti().to_filename(tmp_path / "lh.surf.gii")
    nib.freesurfer.write_geometry(tmp_path / "lh.white", POINTS, FACES)
    for source in (tmp_path / "lh.surf.gii", tmp_path / "lh.white"):
        coordinates, faces = read_mesh(source)
        np.testing.assert_array_equal(coordinates, POINTS)
        np.testing.assert_array_equal(faces, FACES)


def test_what_is_no_mesh_is_refused(tmp_path):
    nib.freesurfer.write_geometry(tmp_path / "cut", POINTS, FACES)
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-8])
    (tmp_path / "text").write_text("vertices")
    gifti(faces=FACES + 1).to_filename(tmp_path / "from_one.gii")
    GiftiImage(darrays=[GiftiDataArray(POINTS[:, 0])]).to_filename(tmp_path / "values.gii")
    for source, message in [
        (tmp_path / "from_one.gii", "vertices 1 to 4"),
        (tmp_path / "values.gii", "not a mesh"),
        (tmp_path / "cut", "damaged"),
        (tmp_path / "text", "not a mesh"),
        (tmp_path / "absent", "Cannot read"),
    ]:
        with pytest.raises(InputError, match=message):
            read_mesh(source)
