"""Regions, pairs, RSA scores and accuracies all follow a study's group analyses."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")]

SUBJECTS = [f"sub-0{number}" for number in range(1, 7)]
ARMS = pd.Series(["patient", "control"] * 3, SUBJECTS)
NAMES = ["face", "house", "tool", "word"]
TESTS = {
    "regions": "desc-tests_regions.tsv",
    "pairs": "desc-connectivityTests_pairs.tsv",
    "rsa": "desc-rsa_tests.tsv",
    "decoding": "desc-decodingTests_regions.tsv",
}


def read(folder, ending):
    (path,) = folder.glob(f"*{ending}")
    return pd.read_csv(path, sep="\t")


@pytest.fixture(scope="module")
def done(make_study, tmp_path_factory):
    study = make_study(folder := tmp_path_factory.mktemp("levels"))
    for subject in SUBJECTS:
        for run in (1, 2):
            study.add(subject[4:], run, conditions=NAMES)
    people = pd.DataFrame({"participant_id": SUBJECTS, "arm": ARMS, "age": range(20, 26)})
    people[::-1].to_csv(study.root / "participants.tsv", sep="\t", index=False)
    models = {}
    for name, values in (("faces", [1, 0, 0, 0]), ("rank", [0, 1, 3, 7])):
        models[name] = str(folder / f"{name}.tsv")
        matrix = pd.DataFrame(np.abs(np.subtract.outer(values, values)), NAMES, NAMES)
        matrix.to_csv(models[name], sep="\t")
    study.model = {
        "contrasts": {"face": "face", "house": "house"},
        "regions": {"spheres": {"slab": [0, 3, 3, 4], "far": [12, 3, 3, 4]}},
        "rsa": {"models": models, "compare": "whitened-cosine"},
        "decoding": {"regions": True, "alpha": 8, "permutations": 19},
        "connectivity": {"method": "ppi"},
        "group": {"subjects": "age >= 22"},
        "groups": {
            "arms": {"formula": "arm", "contrasts": {"disease": "patient - control"}},
            "cells": {"within": {"kind": ["face", "house"]}, "contrasts": "face - house"},
            "slab": {"maps": "accuracy", "mask": "slab", "equal_variances": True},
        },
    }
    with warnings.catch_warnings(action="ignore"):
        assert not study.run(study.model).failed
        study.notices = study.run(study.model, level="group").notices
    return study


@pytest.mark.parametrize("kind", TESTS)
def test_every_kind_has_the_subjects_of_its_analysis_and_the_same_columns(done, kind):
    folder = done.out / "group" / (kind if kind in ("rsa", "decoding") else "")
    tests, of_arms = read(folder, TESTS[kind]), read(done.out / "group/arms", TESTS[kind])
    assert set(tests["subjects"]) == {4} and set(of_arms["subjects"]) == {6}
    assert set(of_arms["test"]) == {"disease"}
    assert set(read(done.out / "group", TESTS["regions"])) <= set(tests)


def test_the_extras_have_those_subjects_too(done):
    for folder, ending in (
        ("rsa", "scores.tsv"),
        ("decoding", "accuracies.tsv"),
        ("", "y_pairs.tsv"),
    ):
        assert set(read(done.out / "group" / folder, ending)["participant_id"]) == set(SUBJECTS[2:])
    assert set(read(done.out / "group/decoding", "groupDecoding_regions.tsv")["subjects"]) == {4}


def test_scores_alone_are_one_sided_and_are_compared_between_groups(done):
    scores = read(done.out / "group/arms", "rsa_scores.tsv").query("region == 'far'")
    scores = scores.pivot(index="participant_id", columns="model", values="score")
    tests = read(done.out / "group/rsa", TESTS["rsa"]).set_index(["region", "model"])
    expected = stats.ttest_1samp(scores["rank"][2:], 0, alternative="greater")
    assert tests["p"]["far", "rank"] == pytest.approx(expected.pvalue)

    accuracies = read(done.out / "group/arms", "accuracies.tsv").set_index("participant_id")["far"]
    differences = scores["faces"] - scores["rank"]
    for ending, values in ((TESTS["decoding"], accuracies), ("differences.tsv", differences)):
        test = read(done.out / "group/arms", ending).set_index("region").loc["far"]
        patients, controls = values[ARMS == "patient"], values[ARMS == "control"]
        assert test["effect"] == pytest.approx(patients.mean() - controls.mean())
        assert test["subjects"] == len(values)


def test_pairs_follow_within_factors_and_skipped_scores_are_named(done):
    values = read(done.out / "group/cells", "y_pairs.tsv").query("region == 'slab'")
    values = values.pivot(index="participant_id", columns="contrast", values="effect")
    test = read(done.out / "group/cells", TESTS["pairs"]).set_index("region").loc["slab"]
    assert test["p"] == pytest.approx(stats.ttest_rel(values["face"], values["house"]).pvalue)
    assert any("[groups.cells]" in text and "'accuracy'" in text for text in done.notices)


def test_an_analysis_may_name_only_accuracies_and_one_region(done):
    folder = done.out / "group/slab"
    assert [path.name for path in folder.glob("glmfmri-*")] == ["glmfmri-groupdecode.json"]
    for ending in (TESTS["decoding"], "groupDecoding_regions.tsv"):
        assert list(read(folder, ending)["region"]) == ["slab"]


def test_python_gives_what_the_study_gives(done):
    files = {s: next(done.out.glob(f"{s}/func/*labellings.npz")) for s in SUBJECTS}
    table, contrasts = done.root / "participants.tsv", {"disease": "patient - control"}
    group = gf.decode_group(files, table, "arm", contrasts=contrasts)
    saved = read(done.out / "group/arms", TESTS["decoding"])
    np.testing.assert_allclose(group.tests[["effect", "p_fwe"]], saved[["effect", "p_fwe"]])
    files = [next(done.out.glob(f"{s}/func/*rsa_scores.tsv")) for s in SUBJECTS]
    group = gf.rsa_group(files, table, subjects="age >= 22")
    saved = read(done.out / "group/rsa", TESTS["rsa"])
    np.testing.assert_allclose(group.tests[["p", "p_fwe"]], saved[["p", "p_fwe"]])


def test_every_chapter_can_be_drawn(done):
    from glmfmri.engine.reports import of_group

    page, notices = of_group(done.out).page()
    chapters = [chapter for chapter in page.chapters if not chapter.title.startswith("Group anal")]
    assert not notices and len({chapter.title for chapter in chapters}) == len(chapters)
    for chapter in chapters:
        titles = {"", *(section.title for section in chapter.sections)}
        assert {finding.section for finding in chapter.findings} <= titles
    assert all(list(section.blocks()) for chapter in chapters for section in chapter.sections)


def test_sessions_are_joined_by_name_and_can_be_compared(study):
    for number, subject in enumerate(("01", "02", "03")):
        for session in ("pre", "post"):
            study.add(subject, 1, session), study.add(subject, 2, session)
        rows = f"session_id\tdose\nses-pre\t0\nses-post\t{1 + number}\n"
        (study.root / f"sub-{subject}/sub-{subject}_sessions.tsv").write_text(rows)
    model = {
        "contrasts": {"face": "face"},
        "regions": {"spheres": {"far": [12, 3, 3, 4]}},
        "rsa": {},
        "groups": {
            "change": {"formula": "session", "contrasts": "post - pre"},
            "dosed": {"subjects": "dose > 0"},
        },
    }
    assert not study.run(model).failed
    study.run(model, level="group")
    values = pd.read_csv(study.out / "group/regions.tsv", sep="\t")
    after = values.query("session == 'post'")["effect"].mean()
    assert read(study.out / "group/dosed", TESTS["regions"])["effect"].item() == pytest.approx(
        after
    )
    folder = study.out / "group/change"
    means = [read(folder, f"ses-{s}_*{TESTS['rsa']}")["mean"].item() for s in ("post", "pre")]
    change = pd.read_csv(folder / f"task-t_space-MNI_{TESTS['rsa']}", sep="\t")["effect"].item()
    assert change == pytest.approx(means[0] - means[1])


@pytest.mark.parametrize(("kind", "ending"), [("rsa", "scores.tsv"), ("decoding", "ies.tsv")])
def test_saved_tests_load_as_the_results_that_made_them(done, tmp_path, kind, ending):
    loaded = gf.load(folder := done.out / "group" / kind)
    assert isinstance(loaded, gf.GroupRsa | gf.GroupDecoding)
    loaded.save(tmp_path, report=False)
    for name in (ending, TESTS[kind]):
        pd.testing.assert_frame_equal(read(tmp_path, name), read(folder, name))


def test_fit_group_takes_subjects_folders_and_loaded_results(done):
    folders = [done.out / subject for subject in SUBJECTS]
    files = sorted(done.out.glob("sub-*/func/*contrast-house_stat-effect*.gz"))
    expected = gf.fit_group(files, done.root, "arm").contrast("patient - control").z
    loaded = {folder.name: gf.load(folder, "fit") for folder in folders[::-1]}
    for given in (folders, loaded):
        fit = gf.fit_group(given, done.root, "arm", map_name="house")
        np.testing.assert_allclose(fit.contrast("patient - control").z, expected, atol=1e-5)
    assert len(gf.fit_group(folders, within={"kind": ["face", "house"]}).effects) == 12
    values = gf.region_table(loaded, done.model["regions"]["spheres"]).query("contrast == 'house'")
    assert list(values["participant_id"][::2]) == SUBJECTS[::-1]
    for given, name, message in (
        (done.out, "house", "a study's folder"),
        (folders, None, "Choose one by map_name"),
        (folders, "hose", "Did you mean 'house'"),
        (files, "house", "no map_name"),
    ):
        with pytest.raises(gf.GlmfmriError, match=message):
            gf.fit_group(given, map_name=name)


def test_loaded_searchlights_keep_their_subjects(study):
    ages = {"01": 20, "02": 50, "03": 25, "04": 31}
    for subject in ages:
        study.add(subject, 1), study.add(subject, 2)
    assert not study.run({"decoding": {"searchlight": 4, "alpha": 8}}).failed
    people = pd.DataFrame({"participant_id": [*ages], "age": [*ages.values()]})
    loaded = [gf.load(study.out, "decode", subject=subject).searchlight for subject in ages]
    fit = gf.fit_group(loaded[::-1], people, "age", equal_variances=True)
    scores = [result.space.to_columns(result.image()) for result in loaded]
    slopes = np.polyfit(people["age"], scores, 1)[0]
    np.testing.assert_allclose(np.nan_to_num(fit.contrast("age").effect), slopes, atol=1e-6)
