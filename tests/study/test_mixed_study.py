"""Mixed models in a study: sessions, families, trials as rows, scores, exclusions and reruns."""

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.engine.pages import make_page
from glmfmri.engine.step import Step
from glmfmri.errors import GlmfmriError

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")]
TRIALS = "trial_type + months + (1 | participant_id)"
MODEL = {
    "input": {"exclude": ["sub-06_ses-2"]},
    "model": {"noise": "ols"},
    "contrasts": {"faces": "face - house"},
    "trials": {"method": "lsa"},
    "regions": {"spheres": {"ball": [0, 3, 3, 2], "far": [12, 3, 3, 2]}},
    "rsa": {"noise": "none"},
    "between_subjects": {"alpha": 1},
    "group": {"formula": "months + (1 | family/participant_id)", "subjects": "age > 20"},
    "groups": {"single": {"rows": "trials", "formula": TRIALS, "subjects": "onset > 10"}},
}


def write_people(study, families):
    people = pd.DataFrame({"participant_id": [f"sub-0{k}" for k in range(1, 7)]})
    people.assign(age=range(20, 26), family=[*families]).to_csv(
        study.root / "participants.tsv", sep="\t", index=False
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory, make_study):
    study = make_study(tmp_path_factory.mktemp("mixed"))
    for number in range(1, 7):
        for session in ("1", "2"):
            study.add(f"0{number}", 1, session), study.add(f"0{number}", 2, session)
        sessions = pd.DataFrame({"session_id": ["ses-1", "ses-2"], "months": [0, 10.5 + number]})
        path = study.root / f"sub-0{number}" / f"sub-0{number}_sessions.tsv"
        sessions.to_csv(path, sep="\t", index=False)
    write_people(study, "aabbcc")
    assert not study.run(MODEL).failed
    study.run(MODEL, level="group")
    return study


def test_maps_regions_and_scores_have_the_same_model_and_subjects(study):
    group = study.out / "group"
    (model,) = gf.load(group, "group").record.models
    assert (model.maps, len(model.subjects)) == (9, 5)
    for pattern in ("*desc-tests_regions.tsv", "rsa/task-t_space-MNI_desc-rsa_tests.tsv"):
        tests = pd.read_table(next(group.glob(pattern)))
        assert (tests["subjects"] == 5).all() and tests["var(intercept | family)"].notna().all()
    assert gf.load(group / "between-subjects").scores["subjects"] == 5


def test_trials_as_rows_are_the_same_from_the_model_file_python_and_the_command(study, tmp_path):
    saved = gf.load(study.out / "group" / "single")
    tests = saved.tests.set_index(["test", "region"])
    assert tests.loc[("house - face", "ball"), "effect"] == pytest.approx(-2, abs=0.2)
    assert len(saved.tested) == 11 * 2 * 7 * 2 and {"months", "fitted"} <= set(saved.tested)

    folders = {}
    for manifest in study.out.glob("sub-*/ses-*/func/glmfmri-*betas.json"):
        folders.setdefault(manifest.parts[-4], []).append(gf.load(manifest))
    values = gf.region_table(folders, gf.Regions(**MODEL["regions"]))
    again = gf.region_tests(values, study.root, TRIALS, subjects="onset > 10")
    np.testing.assert_allclose(again["t"], tests["t"], 1e-4)

    for label, sessions in folders.items():
        sessions[0].save(tmp_path / label, report=False)
    flags = ["--sphere", "ball=0,3,3,2", "--formula", "trial_type + (1 | participant_id)"]
    given = [*map(str, sorted(tmp_path.glob("sub-*")))]
    assert main(["regions", *given, *flags, "--no-report", "-o", str(tmp_path / "out")]) == 0
    result = gf.load(tmp_path / "out")
    assert result.tests["effect"].iloc[-1] == pytest.approx(-2, abs=0.3)
    page, _ = make_page([gf.engine.loading.find_job(tmp_path / "out")], "", tmp_path)
    assert "one trial" in page.chapters[0].methods and "mixed model" in page.chapters[0].methods


def test_only_a_change_of_families_does_their_models_again(study, monkeypatch):
    done, run = [], Step.run

    def noted(step, *rest, **named):
        done.append(step.name)
        return run(step, *rest, **named)

    monkeypatch.setattr(Step, "run", noted)
    study.run(MODEL, level="group")
    assert not done
    write_people(study, "abbcca")
    study.run(MODEL, level="group")
    assert set(done) == {"group", "regions", "grouprsa"}


def test_a_model_of_the_mean_is_warned_of_families(study):
    model = {key: MODEL[key] for key in ("input", "model", "contrasts", "regions")}
    notices = study.run(model, level="group").notices
    assert any("1 + (1 | family)" in text for text in notices)


def test_a_model_of_trials_needs_trials_and_takes_no_option_for_maps(study, tmp_path):
    with pytest.raises(GlmfmriError, match=r"needs the tables \[trials\]"):
        study.run({"group": {"rows": "trials"}}, out=tmp_path)
    with pytest.raises(GlmfmriError, match="maps would have no effect"):
        study.run({"group": {"rows": "trials", "maps": ["faces"]}})
