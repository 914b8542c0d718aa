"""GIFTI and CIFTI. nibabel writes every input and reads every output, as the independent side."""

import gzip
import pickle

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ParcelsAxis, ScalarAxis, SeriesAxis
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData

from glmfmri.errors import InputError, OptionError
from glmfmri.io.maps import read_maps
from glmfmri.io.masks import read_labels, resolve_space
from glmfmri.io.series import open_series
from glmfmri.io.timing import resolve_timing

AFFINE = nib.affines.from_matvec(np.diag([-2.0, 2.0, 2.0]), [90, -126, -72])


def brain(left=(0, 2, 3, 7), right=(1, 2, 5), n_vertices=8, affine=AFFINE):
    voxels = np.zeros((3, 4, 5), bool)
    voxels[1, 2, 3] = voxels[2, 0, 1] = True
    return (
        BrainModelAxis.from_surface(np.array(left), n_vertices, "CortexLeft")
        + BrainModelAxis.from_surface(np.array(right), n_vertices, "CortexRight")
        + BrainModelAxis.from_mask(voxels, "ThalamusLeft", affine)
    )


def cifti(data, columns=None, rows=None):
    rows = SeriesAxis(0, 0.72, len(data)) if rows is None else rows
    return nib.Cifti2Image(data, (rows, brain() if columns is None else columns))


def gifti(arrays, structure=None, intent="time series", **options):
    meta = GiftiMetaData({"AnatomicalStructurePrimary": structure} if structure else {})
    return GiftiImage(darrays=[GiftiDataArray(a, intent, **options) for a in arrays], meta=meta)


def saved(image, path, **options):
    image.to_filename(path, **options)
    return path


def space_of(*runs, mask=None):
    return resolve_space([open_series(run) for run in runs], mask)[0]


@pytest.fixture
def data(rng):
    return (rng.normal(size=(70, 9)) + rng.uniform(500, 900, 9)).astype(np.float32)


@pytest.mark.parametrize("encoding", ["B64GZ", "B64BIN", "ASCII"])
@pytest.mark.parametrize("ending", [".func.gii", ".gii.gz"])
def test_gifti_series_read_back(read_back, data, tmp_path, encoding, ending):
    image = gifti(data, encoding=encoding)
    for bold in (image, saved(image, tmp_path / f"run{ending}")):
        np.testing.assert_allclose(read_back(bold), data, rtol=1e-7)


@pytest.mark.parametrize("time_first", [True, False])
def test_one_2d_array_is_read_either_way_round(read_back, data, tmp_path, time_first):
    large = np.ones((3, 5001), "f4")
    for series, is_noticed in [(data, True), (large, False)]:
        path = saved(gifti([series if time_first else series.T]), tmp_path / "run.gii")
        np.testing.assert_array_equal(read_back(path), series)
        assert bool(open_series(path).notices) == is_noticed
    with pytest.raises(InputError, match="either axis could be time"):
        open_series(gifti([data - data.mean(axis=0)]))


@pytest.mark.parametrize("dtype", ["f4", "i2", ">f8"])
def test_cifti_series_read_back_with_their_scale_factor(read_back, data, tmp_path, dtype):
    path = saved(cifti(data), tmp_path / "run.dtseries.nii", dtype=dtype)
    kept = np.arange(70) > 2
    for bold in (path, nib.load(path)):
        expected = nib.load(path).get_fdata()
        np.testing.assert_allclose(read_back(bold, kept=kept)[kept], expected[kept], rtol=1e-7)
    np.testing.assert_array_equal(read_back(cifti(data)), data)


def test_the_tr_comes_from_the_series_axis_or_the_sidecar(data, tmp_path):
    dense = saved(cifti(data), tmp_path / "a_bold.dtseries.nii")
    surface = saved(gifti(data), tmp_path / "a_bold.func.gii")
    assert resolve_timing(open_series(dense)).tr == 0.72
    for unknown in (surface, cifti(data, rows=SeriesAxis(0, 2, 70, "HERTZ"))):
        with pytest.raises(InputError, match="is unknown"):
            resolve_timing(open_series(unknown))
    (tmp_path / "a_bold.json").write_text('{"RepetitionTime": 2, "StartTime": 0.9}')
    assert resolve_timing(open_series(surface)).frame_times[1] == 2.9
    with pytest.raises(InputError, match=r"0\.72 s, but"):
        resolve_timing(open_series(dense))


def test_the_series_axis_has_an_exponent_and_a_start(data):
    image = cifti(data, rows=SeriesAxis(4000, 800, 70))
    image.header.get_index_map(0).series_exponent = -3
    timing = resolve_timing(open_series(image))
    assert (timing.tr, timing.start_time) == (0.8, 0)
    assert "starts the series at 4 s" in timing.notices[0]


def test_gifti_maps_keep_their_structure(data, rng):
    mask = np.arange(9) != 4
    space, values = space_of(gifti(data, "CortexRight"), mask=mask), rng.normal(size=(2, 8))
    image = GiftiImage.from_bytes(space.encode(space.to_image(values, "t", (12,))))
    assert (space.extension, space.noun) == (".func.gii", "vertices")
    assert image.meta["AnatomicalStructurePrimary"] == "CortexRight"
    assert (image.darrays[1].intent, image.darrays[1].meta["intent_p1"]) == (3, "12")
    np.testing.assert_array_equal(
        image.darrays[1].data, np.insert(values[1], 4, np.nan).astype("f4")
    )
    np.testing.assert_array_equal(space.to_columns(image), values.astype("f4"))
    np.testing.assert_array_equal(space.mask_image().agg_data(), mask)
    assert (space.place(4), space.coordinates(4)) == ("vertex 5 of CortexRight", None)


def test_cifti_maps_keep_their_structures(data, rng, tmp_path):
    mask = np.arange(9) != 1
    space, values = space_of(cifti(data), mask=mask), rng.normal(size=(2, 8))
    image = pickle.loads(pickle.dumps(space)).to_image(values, "F", (2, 30))
    path = tmp_path / f"map{space.extension}"
    path.write_bytes(space.encode(image))
    assert path.name == "map.dscalar.nii"
    assert nib.load(path).nifti_header["intent_code"] == 3006
    assert image.header.get_axis(0).name[1] == "f test (2, 30 dof) 2"
    for found in (nib.load(path), image, nib.load(saved(image, tmp_path / "b.dscalar.nii"))):
        assert found.header.get_axis(1) == brain()
        np.testing.assert_array_equal(found.dataobj, np.insert(values, 1, np.nan, 1).astype("f4"))
        np.testing.assert_array_equal(space.to_columns(found), values.astype("f4"))
    assert (space.place(5), space.coordinates(5)) == ("vertex 5 of CortexRight", None)
    assert (space.place(6), space.coordinates(6)) == (
        "88, -122, -66 mm in ThalamusLeft",
        (88, -122, -66),
    )


def test_structures_number_the_columns_in_the_mask(data):
    mask = np.arange(9) % 3 != 1
    left, right, thalamus = space_of(cifti(data), mask=mask).structures
    assert (left.columns.tolist(), left.places.tolist()) == ([0, 1, 2], [0, 3, 7])
    assert (right.columns.tolist(), right.places.tolist(), right.n_vertices) == ([3, 4], [2, 5], 8)
    assert (thalamus.columns.tolist(), thalamus.places.tolist()) == ([5], [2 + 3 * 4 * 1])
    (surface,) = space_of(gifti(data), mask=mask).structures
    assert (surface.places.tolist(), surface.n_vertices) == ([0, 2, 3, 5, 6, 8], 9)


def test_parcel_series_give_parcel_maps(data):
    parcels = ParcelsAxis.from_brain_models([("V1", brain()[:3]), ("MT", brain()[3:])])
    space = space_of(cifti(data[:, :2], parcels))
    image = nib.Cifti2Image.from_bytes(space.encode(space.to_image([1, 2])))
    assert (space.extension, space.place(1)) == (".pscalar.nii", "MT")
    assert image.header.get_axis(1) == parcels
    assert image.nifti_header["intent_code"] == 3008


def test_runs_of_two_hemispheres_are_not_combined(data, tmp_path):
    unnamed, left = gifti(data), gifti(data, "CortexLeft")
    space_of(unnamed, left)
    for name in ("sub-1_hemi-R_bold.func.gii", "rh.run.gii", "run.R.func.gii"):
        with pytest.raises(InputError, match=r"CortexLeft.*CortexRight.*each hemisphere"):
            space_of(unnamed, left, saved(gifti(data), tmp_path / name))


@pytest.mark.parametrize(
    "other", [brain(left=(0, 2, 3, 6)), brain(n_vertices=9), brain(affine=np.eye(4))]
)
def test_equally_many_but_other_grayordinates_are_not_combined(data, other):
    with pytest.raises(InputError, match="different grids"):
        read_maps([cifti(data[:1]), cifti(data[:1], other)])


@given(st.permutations(range(8)), st.integers(1, 8))
def test_an_atlas_is_matched_by_vertex(order, count):
    vertices = np.array([7, *(vertex for vertex in order[:count] if vertex != 7)])
    table = {int(key): (f"area {key}", (0, 0, 0, 1)) for key in vertices + 1}
    axis = BrainModelAxis.from_surface(vertices, 8, "CortexLeft")
    atlas = cifti(vertices[None] + 1.0, axis, LabelAxis(["areas"], table))
    labels, _, notices = read_labels(atlas, space_of(cifti(np.ones((2, 9)))))
    assert labels.tolist() == [(v + 1) * (v in vertices) for v in (0, 2, 3, 7)] + [0] * 5
    assert "matched by vertex and voxel" in notices[0]


def test_masks_must_fit_the_data(data, nifti):
    ones = np.ones((1, 9), "f4")
    for bold, mask in [
        (gifti(data, "CortexLeft"), gifti(ones, "CortexRight")),
        (gifti(data), gifti(ones[:, 1:])),
        (gifti(data), nifti(ones.reshape(9, 1, 1))),
        (nifti(data.T.reshape(9, 1, 1, 70)), gifti(ones)),
        (cifti(data), gifti(ones)),
        (cifti(data), cifti(ones, brain(n_vertices=9), ScalarAxis(["mask"]))),
    ]:
        with pytest.raises(InputError, match="does not fit the data"):
            space_of(bold, mask=mask)


def test_smoothing_needs_a_mesh(read_back, data):
    for bold in (gifti(data), cifti(data)):
        with pytest.raises(OptionError, match=r"shape of the surface.*--mesh"):
            read_back(bold, smooth=4)


def test_unusable_files_are_named(read_back, data, tmp_path):
    whole, dense = gifti(data).to_bytes(), cifti(data).to_bytes()
    connectome = nib.Cifti2Image(data[:9], (brain(), brain())).to_bytes()
    for name, content, message in [
        ("cut.gii", whole[:-900], "truncated"),
        ("short.gii", whole.replace(b'Arrays="70"', b'Arrays="71"'), "declares 71"),
        ("long.gii", whole.replace(b'Arrays="70"', b'Arrays="69"'), "declares 69"),
        ("bits.gii", whole.replace(b"<Data>e", b"<Data>A"), "damaged"),
        ("ragged.gii", gifti([data[0], data[1, 1:]]).to_bytes(), "Array 2"),
        ("one.gii", gifti(data[:1]).to_bytes(), "single map"),
        ("empty.gii", gifti([]).to_bytes(), "no data"),
        ("mesh.gii", gifti([data[:, :3]], intent="pointset").to_bytes(), "a mesh"),
        ("cut.dtseries.nii", dense[:-4], "truncated"),
        ("head.dtseries.nii", dense[:700], "damaged"),
        ("xml.dtseries.nii", dense.replace(b"<Matrix>", b"<Matrax>"), "damaged"),
        ("count.dtseries.nii", dense.replace(b'Count="4"', b'Count="5"'), "damaged"),
        ("zip.dtseries.nii.gz", gzip.compress(dense), "Unzip"),
        ("all.dconn.nii", connectome, "not a series"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"(?=.*{name}).*{message}"):
            read_back(tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        "cifti/ones.dscalar.nii",
        "cifti/Conte69.MyelinAndCorrThickness.32k_fs_LR.dtseries.nii",
        "cifti/Conte69.MyelinAndCorrThickness.32k_fs_LR.ptseries.nii",
    ],
)
def test_workbench_files_survive_a_round_trip(real_data, name):
    original, maps = nib.load(real_data / "formats" / name), read_maps(real_data / "formats" / name)
    image = nib.Cifti2Image.from_bytes(maps.space.encode(maps.space.to_image(maps.values)))
    np.testing.assert_array_equal(np.nan_to_num(image.get_fdata()), original.get_fdata())
    assert image.header.get_index_map(1).to_xml() == original.header.get_index_map(1).to_xml()


def test_a_freesurfer_series_reads_as_in_nibabel(real_data, read_back):
    path = real_data / "formats/gifti/task.func.gii"
    np.testing.assert_allclose(read_back(path), nib.load(path).agg_data().T, atol=1e-4)
