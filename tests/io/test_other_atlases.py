"""Atlases and their names, as other programs ship them."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis

from glmfmri.errors import InputError
from glmfmri.io.maps import read_maps
from glmfmri.io.regions import Regions

LABELS = np.repeat([1, 2], 32).reshape(4, 4, 4).astype(np.int16)
CORTEX = BrainModelAxis.from_surface(np.arange(4), 4, "CortexLeft")
CORTEX += BrainModelAxis.from_surface(np.arange(4), 4, "CortexRight")


def save(path, values=LABELS, code=2, mm=1):
    image = nib.Nifti1Image(values, None)
    image.set_sform(np.diag([mm, mm, mm, 1]), code)
    image.to_filename(path)
    return path


def columns(atlas, space):
    return {name: places.tolist() for name, places in Regions(atlas=atlas).on(space)}


def spm_xml(kind):
    labels = "".join(
        f"<label>\n<index>{k}</index><name>{name}</name></label>"
        for k, name in [(1, "Front_L"), (2, "Back_L")]
    )
    return f"<atlas><header><type>{kind}</type></header><data>{labels}</data></atlas>"


@pytest.mark.parametrize(
    "file, text",
    [
        (".xml", spm_xml("Label")),
        (".xml", spm_xml("Probabilistic")),
        (".nii.txt", "1 Front_L 3001\r\n2 Back_L 3002\r\n\r\n"),
        (".nii.txt", "0\tUnclassified\n1\tFront_L\n2\tBack_L\n"),
        (".tsv", "index\tlabel\tnetwork_label\n1\tFront_L\tVis\n2\tBack_L\tn/a\n"),
        (".csv", "label,name\n1,Front_L\n2,Back_L\n"),
        (".lut", "1 0.8 1.0 0 Front_L\n2 0.1 0.25 0.5 Back_L\n"),
        (".txt", '# ITK-SNAP\n 1 255 0 0 1 1 1 "Front_L"\n 2 0 9 0 1 1 1 "Back_L"\n'),
        (".ctab", "1 Front_L 1 2 3 0\n2 Back_L 1 2 3 0\n"),
    ],
)
def test_names_beside_an_atlas(file, text, tmp_path):
    (tmp_path / f"lobes{file}").write_text(text)
    atlas = save(tmp_path / "lobes.nii.gz")
    expected = {"Front_L": list(range(32)), "Back_L": list(range(32, 64))}
    assert columns(atlas, read_maps(atlas).space) == expected


def test_names_that_count_from_0_are_refused(tmp_path):
    atlas = save(tmp_path / "sides_dseg.nii")
    (tmp_path / "sides_dseg.tsv").write_text("index\tname\n0\tLeft pole\n1\tRight pole\n")
    with pytest.raises(InputError, match=r"count from 0: 'Left pole'.*2, has no name"):
        columns(atlas, read_maps(atlas).space)
    names = {0: "Left pole", 1: "Right pole", 2: "Stem"}  # the image lacks its top label, 3
    with pytest.raises(InputError, match="'Left pole' has the label 0"):
        Regions(atlas=atlas, names=names).on(read_maps(atlas).space)
    placed = Regions(atlas=atlas, names=names | {0: "background"}).on(read_maps(atlas).space)
    assert list(dict(iter(placed))) == ["Right pole", "Stem"]


def test_another_subjects_atlas_serves_only_in_a_template(tmp_path):
    def placed(atlas, data):
        space = read_maps(save(tmp_path / f"{data}_statmap.nii")).space
        return list(columns(save(tmp_path / f"{atlas}_dseg.nii"), space))

    for atlas in ("sub-01_space-T1w", "sub-01"):
        assert placed(atlas, "sub-01_space-T1w") == [1, 2]
        with pytest.raises(InputError, match="of sub-01, and the data are of sub-02"):
            placed(atlas, "sub-02_space-T1w")
    assert placed("sub-01_space-MNI152Lin", "sub-02_space-MNI152Lin") == [1, 2]


def test_a_file_of_names_that_gives_none_is_refused(tmp_path):
    (names := tmp_path / "names.json").write_text('{"1": "Left", "2": "Right"}')
    atlas = save(tmp_path / "sides.nii")
    with pytest.raises(InputError, match='no list "labels"'):
        Regions(atlas=atlas, names=names).on(read_maps(atlas).space)


@pytest.mark.parametrize("atlas_name", ["atlas", "tpl-MNI152NLin6Asym", "a_space-MNISym"])
@pytest.mark.parametrize("mm", [1, 2])
def test_an_adult_mni_atlas_serves_adult_mni_data_alone(atlas_name, mm, tmp_path):
    atlas = save(tmp_path / f"{atlas_name}.nii", code=4)

    def data_in(name, code=2):
        return read_maps(save(tmp_path / f"sub-1_{name}.nii", code=code, mm=mm)).space

    for space in data_in("space-MNI152NLin2009cAsym"), data_in("bold", 4), data_in("bold"):
        assert 1 in columns(atlas, space)
    others = [data_in(f"space-{space}") for space in ("fsnative", "ACPC")]
    if mm == 2:  # on the atlas's own grid, a header cannot tell one template from another
        others += [data_in("bold", 1), data_in("space-MNIInfant_cohort-2")]
        others += [data_in("space-MNIPediatricAsym+2"), data_in("space-dhcpAsym")]
    for space in others:
        with pytest.raises(InputError, match="wrong places"):
            columns(atlas, space)


def dlabel(path, rows, names):
    tables = [{k: (name, (0, 0, 0, 0)) for k, name in enumerate(["???", *n])} for n in names]
    axis = LabelAxis([f"map{k}" for k in range(len(rows))], tables)
    image = nib.Cifti2Image(np.array(rows, "f4"), (axis, CORTEX))
    image.nifti_header.set_intent("ConnDenseLabel")
    content = bytearray(image.to_bytes())
    content[104:168] = bytes(64)  # HCP's files have a pixdim of 0
    path.write_bytes(content)
    return path


def test_dlabels_of_one_hemisphere_or_of_several_maps(tmp_path):
    space = read_maps(nib.Cifti2Image(np.ones((1, 8), "f4"), (ScalarAxis(["a"]), CORTEX))).space
    left, right = [1, 1, 2, 2, 0, 0, 0, 0], [0, 0, 0, 0, 1, 2, 2, 2]
    sides = [dlabel(tmp_path / f"{k}.dlabel.nii", [r], ["ab"]) for k, r in enumerate([left, right])]
    expected = {"left a": [0, 1], "left b": [2, 3], "right a": [4], "right b": [5, 6, 7]}
    assert columns(sides, space) == expected
    both = dlabel(tmp_path / "both.dlabel.nii", [left, right], ["ab", "cd"])
    with pytest.raises(InputError, match=r"\[1\] map1"):
        columns(both, space)
    Regions(atlas=f"{both}[map1]", only=["d"]).check()
    assert columns(f"{both}[map1]", space) == {"c": [4], "d": [5, 6, 7]}


def test_a_probabilistic_atlas_is_refused_with_a_remedy(tmp_path):
    atlas = save(tmp_path / "prob.nii", np.full((4, 4, 4, 2), 0.5))
    with pytest.raises(InputError, match="maxprob"):
        columns(atlas, read_maps(save(tmp_path / "data.nii")).space)
