"""[exclude], and the overview of a study's runs."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.errors import ContrastError, InputError, OptionError

MODEL = {"model": {"noise": "ols"}, "contrasts": {"faces": "face - house", "face": "face"}}
MOTION = {("02", 2): 0.8, ("03", 1): 0.6, ("03", 2): 0.9}


def with_rules(**rules):
    return MODEL | {"exclude": rules}


@pytest.fixture
def study(study):
    """sub-02 moves in one run and sub-03 in both; sub-04 sees few houses, with a smaller mask."""
    for subject in ("01", "02", "03", "04", "05"):
        for run in (1, 2):
            conditions = ["house", *["face"] * 7] if subject == "04" else ["face", "house"]
            files = study.add(subject, run, conditions=conditions)
            table = pd.read_table(files.confounds)
            table.loc[1:, "framewise_displacement"] = MOTION.get((subject, run), 0.1)
            table.to_csv(files.confounds, sep="\t", index=False, na_rep="n/a")
            if subject == "04":
                mask = np.broadcast_to(np.arange(3) > 0, (5, 4, 3)).astype(np.uint8)
                nib.save(nib.Nifti1Image(mask, nib.load(files.mask).affine), files.mask)
    return study


def quality(study):
    return pd.read_table(study.out / "group/quality.tsv").set_index(["participant_id", "run"])


def subjects(result):
    return {name.split(": ")[1]: len(model.subjects) for name, model in result.models.items()}


def test_the_overview_has_each_runs_figures_before_any_group_test(study):
    study.run(MODEL)
    study.run(level="quality")
    table = quality(study)
    loaded = gf.load(study.out / "group", "quality").output("quality")
    assert loaded["run"].tolist() == [str(run) for _, run in table.index]
    assert not table["excluded"].any() and not list(study.out.glob("group/*statmap*"))
    assert table["mean_fd"].tolist() == [0.1] * 3 + [0.8, 0.6, 0.9] + [0.1] * 4
    np.testing.assert_allclose(table["censored"], 1 / 70, atol=1e-4)
    np.testing.assert_allclose(table["tsnr"], 1000 / 5, rtol=0.06)
    np.testing.assert_allclose(table["coverage"], [1] * 6 + [2 / 3] * 2 + [1] * 2, atol=1e-4)
    assert table["events_house"].tolist() == [4] * 6 + [1] * 2 + [4] * 2


def test_exclusions_reach_the_summary_the_table_and_the_methods(study):
    model = with_rules(max_mean_fd=0.5, min_events=3)
    result = study.run(model)
    assert [len(each.censored) for each in result.outcomes] == [2, 1, 0, 2, 2]
    assert "above 0.5 mm: 'sub-02_task-t_run-2', 'sub-03_task-t_run-1'" in " ".join(result.notices)
    shutil.rmtree(study.derivatives)
    group = study.run(model, level="group", report=True)
    assert (
        subjects(group)
        == {"faces": 3, "face": 4}
        == subjects(study.run(level="group", report=True))
    )
    assert gf.load(study.out / "group").saved.step == "group"  # and not the table of quality
    assert "min_events, for fewer than 3 events in a condition: 'sub-04'" in " ".join(group.notices)
    table = quality(study)
    assert table.index[table["excluded"]].tolist() == [("sub-02", 2), ("sub-03", 1), ("sub-03", 2)]
    assert table.loc[("sub-03", 2), ["mean_fd", "excluded_by"]].tolist() == [0.9, "max_mean_fd"]
    assert table.loc[("sub-04", 1), "too_few_events_for"] == "faces"
    page = (study.out / "group.html").read_text()
    assert "3 runs (sub-02 and sub-03) were excluded for a mean framewise" in page
    assert "The test of faces left out sub-04" in page and "The report lacks" not in page


def test_changing_a_rule_refits_only_those_whom_it_affects(study):
    def statuses(**rules):
        return [each.status[0] for each in study.run(with_rules(**rules)).outcomes]

    assert statuses() == list("ddddd")
    with pytest.raises(InputError, match=r"(\n'sub-0[23]': .*left out by max_mean_fd.*){2}"):
        study.run(with_rules(max_mean_fd=0.7), level="group")
    assert subjects(study.run(with_rules(max_subject_mean_fd=0.7), level="group"))["face"] == 4
    assert statuses(max_mean_fd=0.85, min_events=2) == list("uuduu")
    assert statuses(max_mean_fd=0.7, min_runs=2) == list("ueeuu")
    with pytest.raises(InputError, match="'sub-02', 'sub-03': they were excluded by a rule"):
        study.run(with_rules(max_mean_fd=0.7), level="group")
    assert statuses() == list("udduu")


def test_a_run_too_censored_to_fit_is_excluded_and_does_not_fail(study):
    result = study.run(with_rules(max_censored=0.25) | {"confounds": {"censor_fd": 0.5}})
    assert result.tally == "4 done, 1 excluded"


def test_a_rule_that_excludes_everyone_is_an_error_before_any_work(study):
    with pytest.raises(OptionError, match="would leave out everyone"):
        study.run(with_rules(max_mean_fd=0.01))
    with pytest.raises(ContrastError, match="everyone out of 'faces'"):
        study.run(with_rules(min_events=9))
    assert not study.out.exists()
    assert study.run(with_rules(max_mean_fd=0.5), participants="03").tally == "1 excluded"
