import itertools
import json
from copy import copy

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.analyses.decoding.group import STEP
from glmfmri.cli import main
from glmfmri.decoding.group import prevalence, run_group_test
from glmfmri.group.places.step import PlacesPlan

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
SHAPE = (4, 2, 2)
ATLAS = nib.Nifti1Image(
    np.repeat([1, 2], 8).reshape(SHAPE).astype(np.int16), np.diag([3.0, 3, 3, 1])
)


def test_the_draws_agree_with_every_combination():
    rng = np.random.default_rng(0)
    scores = rng.integers(-4, 5, (4, 7, 3)) / 16
    scores[:, 0, 0] = [0.5, 0.5, 0.25, 0.5]
    scores[0, :, 2] = np.nan
    found = run_group_test(scores[:, None], 100_000, 0.05)
    every = np.array([*itertools.product(*scores)])
    counts = np.array([4, 4, 3])
    total, least = np.nansum(every, axis=1) / np.sqrt(counts), np.nanmin(every, axis=1)
    assert found.p == pytest.approx((total >= total[0]).mean(axis=0), abs=0.005)
    assert found.p_fwe == pytest.approx((total.max(1)[:, None] >= total[0]).mean(0), abs=0.005)
    p, corrected = (least >= least[0]).mean(0), (least.max(1)[:, None] >= least[0]).mean(0)
    majority = corrected + (1 - corrected) * (0.5 * p ** (1 / counts) + 0.5) ** counts
    assert found.p_majority_fwe == pytest.approx(majority, abs=0.005)
    assert found.prevalence[0] > 0 and not found.prevalence[1:].any()


def test_the_bound_is_the_prevalence_whose_p_is_alpha():
    typical, corrected, count = np.array([0.01, 0.2]), np.array([1e-4, 0.02]), np.array([12, 20])
    bound = prevalence(typical, corrected, count, 0.05)[0]
    p = corrected + (1 - corrected) * ((1 - bound) * typical + bound) ** count
    assert p == pytest.approx(0.05)


def test_cross_decoding_must_stand_out_against_both_sides():
    rng = np.random.default_rng(0)
    nulls = rng.standard_normal((6, 2, 50, 1)) * [[[0.5]], [[0.01]]]
    subjects = np.insert(nulls, 0, 0.1, axis=2)
    assert run_group_test(subjects, 999, 0.05).p > 0.1


def subject(make, as_image, seed):
    """Everyone has information in region 1, and half have it in region 2."""
    x, y, runs = make(runs=4, voxels=16, seed=seed)
    x += np.outer(y, np.repeat([1.5, 1.5 * (seed % 2)], 8))
    return as_image(x, SHAPE), y, runs


def test_prevalence_tells_most_subjects_from_some(make, as_image):
    data = {f"s{seed}": subject(make, as_image, seed) for seed in range(8)}
    results = {k: gf.decode(*v, atlas=ATLAS, alpha=8, permutations=39) for k, v in data.items()}
    group = gf.decode_group(results)
    assert group.accuracies.loc["s3", "2"] == results["s3"].regions["balanced_accuracy"][1]
    regions = group.regions.set_index("region")
    assert (regions["p_fwe"] < 0.01).all()
    assert regions["prevalence"]["1"] > 0.5 > regions["prevalence"]["2"]
    assert list(regions["prevalence_estimate"][1:]) == pytest.approx([1, 0.5], abs=0.15)
    spheres = [gf.searchlight(*each, radius=3, permutations=39) for each in data.values()]
    most = gf.decode_group(spheres).image("p_majority_fwe").get_fdata() <= 0.05
    assert most[0].all() and not most[3].any()
    for given, message in (
        ([spheres[0]], "at least two"),
        ([spheres[0], spheres[0]], "Give each once"),
        ([spheres[0], copy(spheres[0])], "same result"),
        ([spheres[0], results["s1"]], "Decode all of them alike"),
    ):
        with pytest.raises(gf.GlmfmriError, match=message):
            gf.decode_group(given)


def test_the_commands_give_what_python_gives(make, as_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ATLAS.to_filename("atlas.nii")
    results, options = {}, "--atlas atlas.nii --alpha 8 --permutations 19 --searchlight 3"
    for seed, name in enumerate("abc"):
        image, y, runs = subject(make, as_image, seed)
        image.to_filename(f"{name}.nii")
        pd.DataFrame({"trial_type": y, "run": runs}).to_csv(f"{name}.tsv", sep="\t", index=False)
        command = f"decode {name}.nii --table {name}.tsv -o {name} --no-report {options}"
        assert main(command.split()) == 0
        results[name] = gf.decode(image, y, runs, atlas=ATLAS, alpha=8, permutations=19)
    assert list(gf.load_decoder("c").predict(image, runs)) == [
        str(label) for label in results["c"].predict(image, runs)
    ]
    assert main(["decode-group", "a", "b", "c", "-o", "group", "--no-report"]) == 0
    table = pd.read_csv("group/desc-groupDecoding_regions.tsv", sep="\t")
    pd.testing.assert_frame_equal(table, gf.decode_group(results).regions, check_dtype=False)
    assert list(pd.read_csv("group/accuracies.tsv", sep="\t")["participant_id"]) == ["a", "b", "c"]
    maps = [f"{name}/desc-searchlight_stat-aboveChance_statmap.nii.gz" for name in "abc"]
    for given, side in ((maps, "positive"), ("abc", "positive"), ([*maps, "--sided=two"], "two")):
        assert main(["group", *given, "-o", side, "--no-report"]) == 0
        manifest = json.loads((tmp_path / side / "glmfmri-group.json").read_text())
        assert manifest["provenance"]["options"]["sided"] == side
    assert {"Regions/subjects", "Searchlight/mean"} <= set(gf.report_figures("group"))


def test_both_hemispheres_are_one_family_and_a_subject_may_lack_a_region(make, as_image):
    def decoded(seed, regions):
        x, y, runs = make(runs=3, voxels=16, signal=0.4, seed=seed)
        options = {"model": "ridge", "alpha": 5, "permutations": 9, "regions": regions}
        return gf.decode(as_image(x, SHAPE), y, runs, **options)

    first = nib.Nifti1Image(np.int16(ATLAS.get_fdata() == 1), ATLAS.affine)
    sides = {f"s{k}": {"L": decoded(k, ATLAS), "R": decoded(9 + k, ATLAS)} for k in range(3)}
    sides["s0"]["R"] = decoded(9, first)
    tables = [
        STEP.read(result)["accuracy"].assign(participant_id=name, hemi=side)
        for name, of_subject in sides.items()
        for side, result in of_subject.items()
    ]
    group = STEP.compute(PlacesPlan(pd.concat(tables), gf.GroupOptions(), results=sides))
    names = [f"{side} {region}" for side in "LR" for region in ("whole mask", 1, 2)]
    assert group.accuracies.columns.tolist() == names
    assert group.accuracies.loc["s2", "R whole mask"] == sides["s2"]["R"].score
    assert group.regions["subjects"].tolist() == [3, 3, 3, 3, 3, 2]
    left = gf.decode_group([of_subject["L"] for of_subject in sides.values()]).regions
    np.testing.assert_allclose(group.regions["p"][:3], left["p"])
    assert (group.regions["p_fwe"][:3] >= left["p_fwe"]).all()
