"""Reliability and tests of a size, from the model file."""

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf

MODEL = {
    "model": {"noise": "ols"},
    "contrasts": {"faces": "face - house", "any": ["face", "house"]},
    "regions": {"spheres": {"ball": [0, 3, 3, 3], "voxel": [12, 3, 3, 1]}},
    "groups": {"absent": {"within": 1, "maps": ["faces"]}},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory, make_study):
    """The first subject lacks a first run, and the last a second session."""
    study = make_study(tmp_path_factory.mktemp("reliability"))
    for subject, session, run in np.ndindex(4, 2, 2):
        if (subject, session, run) != (0, 0, 0) and (subject, session) != (3, 1):
            study.add(f"0{subject + 1}", run + 1, str(session + 1))
    assert not study.run(MODEL).failed
    return study


def test_sessions_are_as_in_python(study):
    study.run(MODEL | {"reliability": {"kind": "agreement"}}, level="group")
    folder = study.out / "group" / "reliability"
    maps = sorted(study.out.glob("sub-*/*/func/*contrast-faces_stat-effect_statmap.nii.gz"))
    saved = gf.load(next(folder.glob("*contrast-faces_stat-icc_statmap.nii.gz")))
    np.testing.assert_allclose(saved.icc, gf.reliability(maps, kind="agreement").icc, rtol=1e-5)
    regions = gf.reliability(maps, regions=gf.Regions(**MODEL["regions"]), kind="agreement")
    table = pd.read_table(next(folder.glob("*_regions.tsv")))
    np.testing.assert_allclose(table["icc"], regions.icc, atol=1e-3)
    assert set(table["contrast"]) == {"faces"} and set(table["subjects"]) == {3}

    tests = pd.read_table(next((study.out / "group" / "absent").glob("*desc-tests_regions.tsv")))
    assert (tests["p_fwe"] < 0.05).tolist() == [False, True]
    assert list((study.out / "group" / "absent").glob("*fdrWithin_thresholded.nii.gz"))


def test_runs_go_by_their_own_labels(study):
    asked = {"across": "run", "maps": ["faces"], "subjects": "session == '1'"}
    study.run(MODEL | {"reliability": asked}, level="group")
    values = pd.concat(
        pd.read_table(path, dtype={"run": str}).assign(participant_id=path.name[:6])
        for path in study.out.glob("sub-*/ses-1/func/*MNI_regions.tsv")
    ).query("contrast == 'faces' and run != 'combined'")
    values.loc[values["participant_id"] == "sub-01", "run"] = "2"
    table = pd.read_table(next((study.out / "group" / "reliability").glob("*_regions.tsv")))
    np.testing.assert_allclose(table["icc"], gf.reliability(values, across="run").icc, rtol=1e-4)

    # A region of one voxel has the reliability of that voxel in the map.
    saved = gf.load(next((study.out / "group" / "reliability").glob("*stat-icc_statmap.nii.gz")))
    voxel = table.loc[table["region"] == "voxel", "icc"].item()
    assert saved.image().get_fdata()[4, 1, 1] == pytest.approx(voxel, abs=1e-3)
