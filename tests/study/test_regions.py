import shutil
import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import GlmfmriError
from glmfmri.runs.plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")

AFFINE, SHAPE = np.diag([3.0, 3, 3, 1]), (5, 4, 3)
SUBJECTS = ("01", "02", "03")


def save_slabs(path, *labels):
    path.parent.mkdir(exist_ok=True)
    values = np.broadcast_to(np.array(labels, np.int16)[:, None, None], SHAPE)
    nib.Nifti1Image(values, AFFINE).to_filename(path)


def own_mask(study, subject, space="MNI"):
    return study.derivatives / f"sub-{subject}/anat/sub-{subject}_space-{space}_desc-x_mask.nii.gz"


def read(folder, pattern):
    (path,) = folder.glob(pattern)
    return pd.read_csv(path, sep="\t")


@pytest.fixture(scope="module")
def done(make_study, tmp_path_factory):
    study = make_study(folder := tmp_path_factory.mktemp("regions"))
    for subject in SUBJECTS:
        study.add(subject, 1), study.add(subject, 2)
        save_slabs(own_mask(study, subject), *np.eye(5)[int(subject) - 1])
    save_slabs(folder / "atlas.nii.gz", 1, 2, 2, 0, 0)
    (folder / "atlas.tsv").write_text("index\tname\n1\tslab\n2\trest\n")
    study.model = {
        "contrasts": {"faces": "face - house"},
        "regions": {
            "atlas": str(folder / "atlas.nii.gz"),
            "masks": {"own": "desc-x_mask"},
            "spheres": {"ball": [0, 3, 3, 3]},
            "functional": {"best": {"parcel": "ball", "contrast": "faces", "best": 3}},
        },
        "group": {"method": "mixed"},
        "groups": {"h1": {"mask": "slab", "sided": "positive"}},
    }
    with warnings.catch_warnings(action="ignore"):
        assert not study.run(study.model).failed
        study.run(study.model, level="group")
    return study


def test_the_group_has_every_subjects_values_and_tests_them(done):
    values = read(done.out, "group/regions.tsv").set_index(["region", "participant_id"])["effect"]
    effect = gf.load_contrast(done.out / "sub-02", "faces").image("effect").get_fdata()
    assert values["own", "sub-02"] == pytest.approx(effect[1].mean(), abs=1e-6)
    assert values["best"].mean() == pytest.approx(2, abs=0.3)
    tests = read(done.out, "group/*desc-tests_regions.tsv").set_index("region")
    assert list(tests.index) == ["slab", "rest", "own", "ball", "best"]
    directed = read(done.out, "group/h1/*desc-tests_regions.tsv").set_index("region")
    assert directed["p_fwe"].to_dict() == {"slab": pytest.approx(tests["p"]["slab"] / 2)}


def test_time_courses_show_the_planted_response(done):
    courses = read(done.out, "group/desc-timeCourses_regions.tsv")
    means = courses.groupby(["region", "condition", "lag"])["signal"].mean()
    events = pd.DataFrame({"onset": [0], "duration": 6, "trial_type": "a"})
    planted = 2 * gf.design_matrix(events, 2.0 * np.arange(40)).frame["a"].iloc[:7]
    np.testing.assert_allclose(means["slab", "face"].loc[0:12], planted, atol=0.35)
    assert means["slab", "house"].abs().max() < 0.25


def test_clusters_are_named_at_both_levels_and_a_mask_is_a_region(done):
    assert read(done.out, "sub-01/func/*_clusters.tsv")["region"][0] == "slab"
    assert read(done.out, "group/h1/*_shares.tsv")["voxels"].tolist() == [12]


def test_both_pages_draw_the_regions(done):
    assert "Regions/faces/points" in "".join(gf.report_figures(done.out))
    assert "Regions/time courses" in gf.report_figures(done.out, "01")


def test_a_changed_file_of_regions_or_names_is_noticed(done):
    shutil.copytree(done.out, out := done.out.with_name("copy"))
    save_slabs(own_mask(done, "02"), 0, 0, 0, 0, 1)
    with pytest.raises(GlmfmriError, match="'sub-02': their regions changed"):
        done.run(done.model, out, level="group")
    assert [each.status for each in done.run(done.model, out).outcomes].count("done") == 1
    (done.root.parent / "atlas.tsv").write_text("index\tname\n1\trest\n2\tslab\n")
    with pytest.raises(GlmfmriError, match="their atlas changed"):
        done.run(done.model, out, level="group")
    assert done.run(done.model, out).tally == "3 done"


def test_subjects_in_their_own_spaces_meet_in_their_own_regions(study):
    for subject in SUBJECTS:
        files = study.add(subject, 1), study.add(subject, 2)
        for path in (path for each in files for path in (each.bold, each.mask)):
            path.rename(path.with_name(path.name.replace("MNI", "T1w")))
        save_slabs(own_mask(study, subject, "T1w"), 1, 0, 0, 0, 0)
    model = {"regions": {"masks": {"own": "desc-x_mask"}}, "decoding": {"regions": True}}
    assert not study.run(model).failed
    study.run(model, level="group")
    tests = read(study.out, "group/*desc-tests_regions.tsv").set_index("contrast")
    assert tests["effect"]["face"] == pytest.approx(2, abs=0.2)
    decoded = read(study.out, "sub-01/func/*desc-decoding_regions.tsv")
    assert decoded[["region", "voxels"]].values.tolist() == [["own", 12]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"groups": {"h": {"mask": "bal"}}}, "Did you mean 'ball'"),
        ({"threshold": {"mask": "bal"}}, "Did you mean 'ball'"),
        ({"group": {"mask": "desc-x_mask"}}, "differs between subjects"),
        ({"regions": {"functional": {"f": {"parcel": [0, 0, 0, 5], "contrast": "fce"}}}}, "fce"),
    ],
)
def test_slips_stop_a_study_before_any_work(study, model, message):
    study.add("01", 1), study.add("01", 2)
    with pytest.raises(GlmfmriError, match=message):
        study.run({"regions": {"spheres": {"ball": [0, 3, 3, 3]}}} | model)
    assert not study.maps()


@pytest.mark.parametrize("extra", [{}, {"hrf": "auto"}], ids=["fixed", "learnt"])
def test_smoothing_neither_shrinks_a_region_nor_spreads_it(study, tmp_path, monkeypatch, extra):
    study.add("01", 1), study.add("01", 2)
    save_slabs(tmp_path / "atlas.nii.gz", 1, 2, 0, 0, 0)
    regions = {"atlas": str(tmp_path / "atlas.nii.gz")}
    if not extra:
        regions["functional"] = {"best": {"parcel": [0, 3, 3, 3], "contrast": "faces", "best": 3}}
    contrasts = {"faces": "face - house", "both": ["face", "house"]}
    reads, read_run = [], Plan._same_series
    monkeypatch.setattr(Plan, "_same_series", lambda *a, **k: reads.append(1) or read_run(*a, **k))
    model = {"model": {"smooth": 6} | extra, "contrasts": contrasts}
    study.run(model)
    without_regions = len(reads)
    assert not study.run(model | {"regions": regions}).failed
    assert len(reads) == 2 * without_regions
    table = read(study.out, "sub-01/**/*space-MNI_regions.tsv")
    responds = (table["region"].astype(str) != "2") & (table["row"] == 1)
    assert len(table) == 9 * (len(regions) + 1)
    np.testing.assert_allclose(table["effect"], 2 * responds, atol=0.35)
    courses = read(study.out, "sub-01/**/*timeCourses_regions.tsv")
    assert courses.loc[courses["region"].astype(str) == "2", "signal"].abs().max() < 0.3


def test_a_smoothed_fit_gives_unsmoothed_regions_and_its_maps_do_not(study, tmp_path):
    files = study.add("01")
    data = nib.load(files.bold).get_fdata()
    data[0, 0, 0], data[..., 9] = np.nan, np.nan
    fit = gf.fit_glm(
        gf.Run(nib.Nifti1Image(data, AFFINE), files.events, tr=2, censor=[9]), smooth=6
    )
    save_slabs(atlas := tmp_path / "atlas.nii.gz", 1, 2, 0, 0, 0)
    folder = fit.save(tmp_path / "fit", "face - house", regions=atlas, report=False)
    table = read(folder, "regions.tsv").query("run == 'combined'")
    assert table["voxels"].tolist() == [11, 12]
    np.testing.assert_allclose(table["effect"], [2, 0], atol=0.35)
    measured = gf.region_table(fit, atlas, "face - house")
    np.testing.assert_allclose(measured["effect"], table["effect"], rtol=1e-6)
    contrast, loaded = fit.contrast("face - house"), gf.load(folder)
    alone = gf.load_contrast(contrast.save(tmp_path / "alone", report=False))
    for given in (contrast, [contrast], alone, loaded.contrast(), loaded.contrast("face")):
        with pytest.warns(gf.GlmfmriWarning, match="maps were smoothed by 6 mm"):
            assert gf.region_table(given, atlas)["effect"][1] > 0.35


def test_only_smoothed_contrasts_and_ppis_warn(study, recwarn):
    warnings.simplefilter("always")
    files, ball = study.add("01"), (0, 3, 3, 3)
    run = gf.Run(files.bold, files.events, tr=2)
    for smooth in (None, 6):
        fit, ppi = (gf.fit_glm(run, smooth=smooth, ppi=seed) for seed in (None, (12, 9, 6, 2)))
        contrast = fit.contrast("face")
        for given in (contrast, contrast.image("effect"), ppi.contrast("face:ppi"), ppi):
            recwarn.clear()
            gf.region_table(given, ball)
            assert any("smoothed" in str(said.message) for said in recwarn) == bool(smooth)


@pytest.fixture
def smoothed(study):
    for subject in SUBJECTS:
        study.add(subject)
    study.model = {
        "model": {"smooth": 5, "noise": "ols"},
        "contrasts": {"faces": "face - house"},
        "regions": {"spheres": {"ball": [0, 3, 3, 3]}},
    }
    assert not study.run(study.model).failed
    return study


def test_saved_results_warn_that_they_were_smoothed_and_strays_are_named(smoothed, tmp_path):
    folders, ball = sorted(smoothed.out.glob("sub-*/")), (0, 3, 3, 3)
    new = ["contrast", str(folders[0]), "--contrast", "x=face", "--no-report", "-o"]
    assert main([*new, str(tmp_path / "new")]) == 0
    loaded, files = [gf.load(folders[0])], sorted(smoothed.out.rglob("*stat-effect*.gz"))
    for given in (folders, loaded, files, tmp_path / "new"):
        with pytest.warns(gf.GlmfmriWarning, match="maps were smoothed by 5 mm"):
            gf.region_table(given, ball)
    with pytest.raises(GlmfmriError, match="gives all its saved contrasts"):
        gf.region_table(loaded, ball, "faces")
    (excluded := smoothed.out / "sub-04").mkdir()
    with pytest.raises(GlmfmriError, match=r"sub-04', which holds none"):
        gf.fit_group([*folders, excluded])


def test_region_tests_last_as_long_as_their_own_contrast(smoothed, monkeypatch):
    model, tests = smoothed.model, "group/*desc-tests_regions.tsv"
    smoothed.run(model, level="group")
    before, hypotheses = read(smoothed.out, tests), read(smoothed.out, "group/hypotheses.tsv")
    model["contrasts"]["other"] = "face"
    assert "The results of 'quality' in" in " ".join(smoothed.run(model).notices)
    assert read(smoothed.out, "group/hypotheses.tsv").equals(hypotheses)

    # A run with reports adds the new contrast's peak, and then has nothing more to do.
    monkeypatch.setattr("glmfmri.study.participant_level.update_pages", lambda *given: [])
    assert smoothed.run(model).tally == "3 unchanged"
    assert smoothed.run(model, report=True).tally == "3 done"
    assert len(list(smoothed.out.rglob("*other_desc-peak_timeseries.tsv"))) == 3
    assert smoothed.run(model, report=True).tally == "3 unchanged"
    assert read(smoothed.out, tests).equals(before)

    model["regions"]["spheres"] = {"renamed": [0, 3, 3, 3]}
    assert "The results of 'regions' in" in " ".join(smoothed.run(model).notices)
    assert not list(smoothed.out.glob(tests))
    named = smoothed.run(model | {"groups": {"h": {"maps": ["faces"]}}}, level="group")
    assert "Add that table, even empty" in " ".join(named.notices)
