import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis
from nilearn.maskers import NiftiLabelsMasker, NiftiSpheresMasker

from glmfmri.errors import InputError, OptionError
from glmfmri.io.maps import read_maps
from glmfmri.io.regions import Regions
from glmfmri.io.regions.atlas import open_atlases
from glmfmri.io.regions.published import PUBLISHED, folder_of
from glmfmri.io.surface import Surface

AFFINE = np.array([[3.0, 0, 0, -9], [0, 3, 0, -6], [0, 0, 3, -6], [0, 0, 0, 1]])
LABELS = np.broadcast_to(np.array([0, 1, 1, 2, 2, 7])[:, None, None], (6, 5, 4)).astype(np.int16)
NAMES = ("front lobe", "back", "deep")


@pytest.fixture
def maps(rng):
    return nib.Nifti1Image(rng.normal(size=(6, 5, 4, 3)).astype(np.float32), AFFINE)


def save(path, data=LABELS):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(data, AFFINE), path)
    return path


@pytest.mark.filterwarnings("ignore")
def test_means_equal_nilearns_maskers(maps):
    read, atlas = read_maps(maps), nib.Nifti1Image(LABELS, AFFINE)
    regions = Regions(atlas=atlas, spheres={"ball": (1, 0.5, -1, 5), "dot": (0.9, 0, 0, 0.5)})
    placed = regions.on(read.space)
    expected = [
        NiftiLabelsMasker(atlas).fit_transform(maps),
        NiftiSpheresMasker([(1, 0.5, -1)], 5).fit_transform(maps),
        maps.get_fdata()[3, 2, 2][:, None],
    ]
    assert placed.names == (1, 2, 7, "ball", "dot")
    np.testing.assert_allclose(placed.means(read.values)[0], np.hstack(expected), atol=1e-6)


def test_missing_values_are_left_out_of_a_mean_and_of_its_count():
    placed = Regions.of(np.array([1, 1, 2, 0])).on(read_maps(np.ones((1, 4))).space)
    means, counts = placed.means(np.array([np.nan, 3, np.nan, 9]))
    np.testing.assert_array_equal([means, counts], [[3, np.nan], [1, 0]])


FSL = """<atlas><header><type>{}</type><images><summaryimagefile>/A/parts-maxprob-thr0-1mm
</summaryimagefile></images></header><data><label index="{}">front lobe </label>
<label index="{}">back</label><label index="{}">deep</label></data></atlas>"""


@pytest.mark.parametrize(
    ("image", "file", "text"),
    [
        ("a_dseg.nii.gz", "a_dseg.tsv", "index\tname\n1\tfront lobe\n2\tback\n7\tdeep\n"),
        ("a.nii", "a.csv", "My atlas\n\nName;Index\nfront lobe;1\nback;2\ndeep;7\n"),
        (
            "sub-1/anat/sub-1_desc-a_dseg.nii",
            "desc-a_dseg.tsv",
            "index\tname\n1\tfront lobe\n2\tback\n7\tdeep\n",
        ),
        (
            "a.nii",
            "a.txt",
            "#No. Name\n0 Unknown 0 0 0 0\n1 front lobe 1 2 3 0\n2 back 4 5 6 0\n7 deep 7 8 9 0\n",
        ),
        ("A/parts-maxprob-thr25-2mm.nii.gz", "Parts.xml", FSL.format("Probabilistic", 0, 1, 6)),
        ("A/parts-maxprob-thr25-2mm.nii.gz", "Parts.xml", FSL.format("Label", 1, 2, 7)),
        ("a.nii", "a.json", '{"labels": ["Air", "front lobe", "back", "", "", "", "", "deep"]}'),
    ],
)
def test_names_are_found_where_each_tool_keeps_them(tmp_path, maps, image, file, text):
    path = save(tmp_path / image)
    (tmp_path / file).write_text(text)
    regions, space = Regions(atlas=str(path)), read_maps(maps).space
    assert regions.on(space).names == NAMES and regions.files == [path, tmp_path / file]
    assert regions.named("deep").on(space).union.sum() == 20
    with pytest.raises(OptionError, match="Did you mean 'back'"):
        regions.named("bakc").on(space)


def test_what_nilearns_fetchers_return_is_accepted(tmp_path, maps):
    lut = pd.DataFrame({"index": [0, 1, 2, 7], "name": ["Background", *NAMES]})
    fetched = {"maps": str(save(tmp_path / "a.nii")), "labels": list(lut["name"]), "lut": lut}
    assert Regions.of(fetched).on(read_maps(maps).space).names == NAMES
    with pytest.raises(InputError, match="probabilities"):
        Regions.of(fetched | {"atlas_type": "probabilistic"}).on(read_maps(maps).space)


def test_an_atlas_in_memory_outlives_the_file_that_it_was_saved_to(tmp_path):
    image = nib.Nifti1Image(np.ones((2, 2, 2), np.int16), np.eye(4))
    image.to_filename(tmp_path / "atlas.nii")
    (tmp_path / "atlas.nii").unlink()
    assert [atlas.title for atlas in open_atlases(image, None)] == ["atlas"]


def test_an_empty_region_is_named_and_none_at_all_is_an_error(maps):
    space = read_maps(maps, LABELS != 7).space
    placed = Regions(atlas=LABELS, spheres={"far": (90, 0, 0, 4)}).on(space)
    assert placed.names == (1, 2) and "'7', 'far'" in placed.notices[0]
    with pytest.raises(InputError, match="No region lies in the mask: 'sphere'"):
        Regions.of((90, 0, 0, 4)).on(space)


def test_an_atlas_for_another_space_is_refused(tmp_path):
    atlas = Regions(atlas=save(tmp_path / "tpl-MNI152NLin6Asym_dseg.nii"))

    def data_in(space):
        return read_maps(save(tmp_path / f"sub-1_space-{space}_stat.nii", LABELS + 1)).space

    assert not atlas.on(data_in("MNI152NLin6Asym")).notices
    assert "a few mm" in atlas.on(data_in("MNI152NLin2009cAsym")).notices[0]
    for space in ("T1w", "MNIPediatricAsym+2"):
        with pytest.raises(InputError, match="wrong places"):
            atlas.on(data_in(space))


def test_a_pattern_finds_each_subjects_own_image(tmp_path, maps):
    for subject in (1, 2):
        name = f"sub-{subject}/anat/sub-{subject}_space-MNI_desc-ffa_mask.nii.gz"
        save(tmp_path / name, (subject == LABELS).astype(np.uint8))
    regions, space = Regions(masks={"ffa": "desc-ffa_mask"}), read_maps(maps).space
    own = regions.for_series(tmp_path / "sub-2/func/sub-2_task-t_space-MNI_bold.nii.gz")
    np.testing.assert_array_equal(own.on(space).union, (LABELS == 2).ravel())
    with pytest.raises(InputError, match=r"no image \*desc-ffa_mask"):
        regions.for_series(tmp_path / "sub-2/func/sub-2_task-t_space-T1w_bold.nii.gz")


def test_surface_and_volume_atlases_serve_the_parts_of_cifti_data():
    def hemisphere(side):
        image = Surface(4, f"Cortex{side}").map_image(np.array([0, 1, 1, 2]), "none", ())
        for key, name in enumerate(["???", "upper", "lower"]):
            image.labeltable.labels.append(label := nib.gifti.GiftiLabel(key))
            label.label = name
        return image

    axis = BrainModelAxis.from_surface([1, 3], 4, "CortexLeft")
    axis += BrainModelAxis.from_surface([0, 2], 4, "CortexRight")
    axis += BrainModelAxis.from_mask(LABELS == 7, "ThalamusLeft", AFFINE)
    space = read_maps(nib.Cifti2Image(np.ones((1, 24), "f4"), (ScalarAxis(["a"]), axis))).space
    both = Regions(atlas=[hemisphere("Left"), hemisphere("Right")])
    found = {name: columns.tolist() for name, columns in both.on(space)}
    assert found == {"left upper": [0], "left lower": [1], "right upper": [3]}
    right = read_maps(Surface(4, "CortexRight").map_image(np.ones(4), "none", ())).space
    assert both.on(right).names == ("right upper", "right lower")
    assert Regions(atlas=nib.Nifti1Image(LABELS, AFFINE)).on(space).union.sum() == 20
    table = LabelAxis(["a"], {0: ("???", (0, 0, 0, 0)), 5: ("all", (1, 1, 1, 1))})
    assert Regions(atlas=nib.Cifti2Image(np.full((1, 24), 5.0), (table, axis))).on(space).names == (
        "all",
    )


PLACES = {
    "harvard-oxford": {
        (-24, -4, -18): "Left Amygdala",
        (24, -4, -18): "Right Amygdala",
        (26, 2, 2): "Right Putamen",
        (-44, -20, 8): "Heschl's Gyrus (includes H1 and H2)",
        (40, -54, -18): "Temporal Occipital Fusiform Cortex",
    },
    "allen": {(26, 2, 2): "Pu", (-12, 14, 8): "CaH"},
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_known_places_get_their_names_however_the_data_are_stored(
    real_data, tmp_path, monkeypatch, name
):
    monkeypatch.setenv("GLMFMRI_CACHE", str(tmp_path))
    affine = np.array([[2.0, 0, 0, -50], [0, 2, 0, -60], [0, 0, 2, -20], [0, 0, 0, 1]])
    image = nib.Nifti1Image(np.ones((50, 40, 20), np.uint8), affine)
    with pytest.raises(InputError, match=f"glmfmri fetch {name}"):
        Regions(atlas=name).on(read_maps(image).space)
    shutil.copytree(real_data / "atlases", folder_of(name))
    assert Regions.from_cache(read_maps(image).space) is None
    for stored in (image, image.as_reoriented([[0, -1], [2, 1], [1, -1]])):
        stored.header["sform_code"] = 4
        space = read_maps(stored).space
        voxels = nib.affines.apply_affine(np.linalg.inv(stored.affine), list(PLACES[name]))
        columns = np.ravel_multi_index(np.rint(voxels).astype(int).T, stored.shape)
        assert list(Regions.from_cache(space).on(space).names_at(columns)) == [
            *PLACES[name].values()
        ]


def test_a_damaged_annotation_is_named(tmp_path):
    (path := tmp_path / "lh.aparc.annot").write_bytes(b"\0\0\0\5cut")
    with pytest.raises(InputError, match=r"aparc\.annot is truncated, damaged or not an annot"):
        list(open_atlases(path))
