"""Trial-wise values, summaries of events and further covariates, from files outside the dataset."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.errors import GlmfmriError, InputError
from tests.study.project import edit_table

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")]

TIMES = 2.0 * np.arange(60)
EVENTS = pd.DataFrame({"onset": [5, 30, 55, 80], "duration": 2, "trial_type": "cue"})
EVENTS["trial"] = [1, 2, 3, 4]


def design(tmp_path, text, **options):
    (path := tmp_path / "values.csv").write_text(text)
    return gf.design_matrix(EVENTS, TIMES, modulators="error", event_tables=path, **options).frame


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("error\n0.5\n-1\n2\n0\n", ()),
        ("trial,error\n1,0.5\n2,-1\n3,2\n4,0\n", ()),
        ("trial_nr,error\n1,0.5\n2,-1\n1,2\n2,0\n", ()),
        (",error\n0,0.5\n1,-1\n4,2\n5,0\n", ()),
        (",trial,error\n3,1,0.5\n0,2,-1\n2,3,2\n1,4,0\n", ()),
        ("Trial;error\n04;0\n2.0;-1\n1;0,5\n3;2\n", "trial"),
    ],
)
def test_values_join_as_if_the_events_had_them(tmp_path, text, key):
    expected = gf.design_matrix(EVENTS.assign(error=[0.5, -1, 2, 0]), TIMES, modulators="error")
    np.testing.assert_allclose(design(tmp_path, text, event_key=key), expected.frame)


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("trial,error\n0,1\n1,2\n2,3\n3,4\n", "trial", "line 2: its 'trial' matches no event"),
        ("trial,error\n1,1\n1,2\n", "trial", "line 3 repeats"),
        ("number,error\n1,1\n", "trial", "no column 'trial'"),
        ("error\n1\n2\n3\n", (), "has 3 rows"),
        ("trial,error\n2,1\n1,2\n3,3\n4,4\n", (), "has another 'trial'"),
        ("onset,error\n30,1\n5,2\n55,3\n80,4\n", (), "has another 'onset'"),
        ("trial_nr,error\n2,1\n4,2\n1,3\n3,4\n", (), "'trial_nr' shows .* another order"),
        ("trials.thisN,error\n1,1\n3,2\n0,3\n2,4\n", (), "'trials.thisN' shows"),
        ("cue_onset,error\n81,1\n6,2\n31,3\n56,4\n", (), "'cue_onset' shows"),
        (",error\n1,-1\n3,0\n0,0.5\n2,2\n", (), "row numbers .* has been sorted"),
        (",duration,error\n1,2,-1\n1,2,0\n0,2,0.5\n0,2,2\n", (), "has been sorted"),
        ("index,error\n1,-1\n3,0\n0,0.5\n2,2\n", (), "has been sorted"),
        ("run,error\n1,1\n1,2\n2,3\n2,4\n", (), "several values of 'run'"),
    ],
)
def test_rows_that_do_not_pair_are_refused(tmp_path, text, key, message):
    with pytest.raises(InputError, match=message):
        design(tmp_path, text, event_key=key)


def test_a_table_that_may_have_been_sorted_by_its_values_is_warned_of(tmp_path, recwarn):
    events = pd.DataFrame({"onset": 12 * np.arange(8), "duration": 2, "trial_type": "cue"})
    table, path = pd.DataFrame({"error": [3, 10, 4, 1, 5, 9, 2, 6]}), tmp_path / "fit.csv"
    for given, is_doubted in ((table, False), (table.sort_values("error"), True)):
        given.to_csv(path, index=False)
        gf.design_matrix(events, TIMES, modulators="error", event_tables=path)
        assert any("sorted by 'error'" in str(said.message) for said in recwarn) == is_doubted


@pytest.fixture
def model(study):
    """Each subject has one table for both runs. Subject k misses k trials of run 1."""
    (folder := study.root.parent / "fits").mkdir()
    for k in range(1, 6):
        for run in (1, 2):
            files = study.add(f"0{k}", run)
            edit_table(files.events, lambda table: table.assign(trial=np.arange(8)))
            edit_table(
                files.confounds, lambda t, fd=k * k * run / 100: t.assign(framewise_displacement=fd)
            )
        values = {"run": np.repeat([1, 2], 8), "trial": np.tile(np.arange(8), 2)}
        values |= {"error": study.rng.normal(size=16), "correct": (np.arange(16) >= k).astype(int)}
        pd.DataFrame(values)[::-1].to_csv(folder / f"sub-0{k}_fit.csv", index=False)
    joined = {"event_tables": str(folder / "*.csv"), "event_key": "trial", "modulators": "error"}
    return {
        "model": {"noise": "ols", **joined},
        "contrasts": {"errors": "face:error"},
        "summaries": {
            "accuracy": "correct == 1",
            "late": {"mean": "correct", "where": "trial > 1"},
        },
    }


def test_a_changed_table_outdates_its_own_subject(study, model):
    model["trials"] = {"method": "lsa"}
    assert study.run(model).tally == "5 done"
    table = study.root.parent / "fits/sub-02_fit.csv"
    values = pd.read_csv(table)
    trials = gf.load(study.out, "betas", subject="02").table
    np.testing.assert_allclose(trials["error"].astype(float), values["error"][::-1])
    values.assign(error=-values["error"]).to_csv(table, index=False)
    for at_group_level in (model, None):
        with pytest.raises(InputError, match="sub-02': their event tables changed"):
            study.run(at_group_level, level="group")
    assert study.run(model).tally == "1 done, 4 unchanged"


def test_figures_serve_rules_queries_and_formulas(study, model):
    scores = study.root.parent / "scores.csv"
    scores.write_text("ID;iq\n" + "".join(f"{k};{100 + k % 3}\n" for k in range(1, 6)))
    model |= {"exclude": {"runs": "accuracy < 0.4"}, "regions": {"spheres": {"a": [0, 3, 3, 4]}}}
    model["groups"] = {
        "motion": {"formula": "mean_fd + accuracy"},
        "chosen": {"formula": "iq", "covariates": str(scores), "subjects": "late > 0.85"},
    }
    study.run(model)
    study.run(model, level="group")

    def design_of(name):
        return pd.read_table(next((study.out / "group" / name).glob("*design.tsv")))

    # The fifth subject's first run is excluded, and so counts for neither figure.
    expected = {"mean_fd": [0.015, 0.06, 0.135, 0.24, 0.5], "accuracy": np.r_[15:11:-1, 16] / 16}
    for name, values in expected.items():
        np.testing.assert_allclose(design_of("motion")[name], values - np.mean(values), atol=1e-6)
    assert [*design_of("chosen")["participant_id"]] == ["sub-01", "sub-02", "sub-03", "sub-05"]
    np.testing.assert_allclose(design_of("chosen")["iq"], [-0.25, 0.75, -1.25, 0.75])
    quality = pd.read_table(study.out / "group/quality.tsv")
    assert quality.loc[quality["excluded_by"] == "runs", "accuracy"].tolist() == [0.375]

    model["exclude"] = {"subjects": "accuracy < 0.7 or n_runs < 2"}
    assert study.run(model, allow_drop=True).tally == "1 excluded, 4 unchanged"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"exclude": {"runs": "acuracy < 1"}}, "'acuracy' is no figure.*accuracy"),
        ({"summaries": {"tsnr": "correct"}}, "that no figure has yet"),
        ({"reliability": {}}, "no second session"),
        ({"summaries": {"speed": "rt"}}, "no column 'rt'"),
        ({"group": {"formula": "mean_fdd"}}, "no column 'mean_fdd'.*mean_fd"),
    ],
)
def test_slips_stop_the_study_before_any_work(study, model, tables, message):
    with pytest.raises(GlmfmriError, match=message):
        study.run(model | tables)
    assert not study.maps()


def design_of_run(tmp_path, name, events=EVENTS, **options):
    events.to_csv(path := tmp_path / f"{name}_events.tsv", sep="\t", index=False)
    return gf.design_matrix(path, TIMES, modulators="error", **options).frame


@pytest.mark.parametrize(
    ("events", "columns"),
    [
        (EVENTS.assign(trial_type=[*"abab"]), {"condition": [*"aabb"]}),
        (EVENTS.iloc[[0, 2, 1, 3]].drop(columns="trial"), {"trial": [1, 2, 3, 4]}),
    ],
)
def test_a_table_or_events_sorted_by_condition_are_not_joined_by_row(tmp_path, events, columns):
    pd.DataFrame(columns | {"error": range(4)}).to_csv(path := tmp_path / "fit.csv", index=False)
    with pytest.raises(InputError, match="another order"):
        design_of_run(tmp_path, "own", events, event_tables=path)


@pytest.mark.parametrize(
    ("name", "is_shared"),
    [
        *[(name, False) for name in ("sub02_rl", "rl_Subject-2", "P_02", "02", "sub02/rl")],
        *[(name, True) for name in ("ratings_2024", "model2", "task-go_run-01", "fits2/rl")],
        ("sub-01_run2", False),
    ],
)
def test_a_table_named_for_another_in_any_spelling_is_not_shared(tmp_path, name, is_shared):
    (path := tmp_path / f"{name}.csv").parent.mkdir(exist_ok=True)
    pd.DataFrame({"trial": [1, 2, 3, 4], "error": [0, 1, 2, 5]}).to_csv(path, index=False)
    with nullcontext() if is_shared else pytest.raises(InputError, match="seems to be named for"):
        run = "sub-01_task-go_run-1"
        assert "cue:error" in design_of_run(tmp_path, run, event_tables=path, event_key="trial")


def test_a_table_in_a_subjects_folder_is_that_subjects(tmp_path):
    for subject, error in (("01", [1, 0, 0, 0]), ("02", [0, 1, 2, 5])):
        (folder := tmp_path / f"sub-{subject}").mkdir()
        pd.DataFrame({"run": 2, "error": error}).to_csv(folder / "fit.csv", index=False)
    joined = design_of_run(tmp_path, "sub-02_run-2", event_tables=tmp_path / "*/fit.csv")
    np.testing.assert_allclose(joined, design_of_run(tmp_path, "own", EVENTS.assign(error=error)))


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("run-2", {"trial": range(1, 9)}, "which of its rows are of run-2"),
        ("ses-post_run-1", {"trial": [1, 2, 3, 4] * 2, "run": [1] * 4 + [2] * 4}, "of ses-post"),
        ("run-1", {"trial": [1, 2, 3, 4] * 2, "run": [0] * 4 + [1] * 4}, "counts runs from 0"),
    ],
)
def test_a_run_never_takes_the_values_of_another(tmp_path, name, columns, message):
    pd.DataFrame(columns | {"error": range(8)}).to_csv(path := tmp_path / "fit.csv", index=False)
    with pytest.raises(InputError, match=message):
        design_of_run(tmp_path, name, event_tables=path, event_key="trial")


@pytest.mark.parametrize("keys", [[5, 6, 7, 8], [3, 1, 4, 2], [*"abcd"]])
def test_runs_share_a_table_of_stimuli_or_of_trials_that_count_on(tmp_path, keys):
    table = pd.DataFrame({"trial": [*keys, 99], "error": [0, 1, 2, 5, 9]})
    table.to_csv(path := tmp_path / "fit.csv", index=False)
    events = EVENTS.assign(trial=keys)
    joined = design_of_run(tmp_path, "run-2", events, event_tables=path, event_key="trial")
    expected = design_of_run(tmp_path, "own", events.assign(error=[0, 1, 2, 5]))
    np.testing.assert_allclose(joined, expected)
    with pytest.raises(GlmfmriError, match="event_tables"):
        design_of_run(tmp_path, "run-2", event_tables=table)


def test_a_comparison_that_loses_its_second_run_does_not_hold_up_the_group(study, model):
    model["comparison"] = {"models": {"error": {}, "plain": {"modulators": []}}}
    model["input"] = {"exclude": "sub-01"}
    study.run(model)
    model["exclude"] = {"runs": "accuracy < 0.4"}
    assert "min_runs" in study.run(model).failed[0].error
    group = study.run(model, level="group")
    assert any("Left out of the model comparison" in notice for notice in group.notices)
