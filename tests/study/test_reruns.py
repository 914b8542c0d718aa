"""What researchers do between runs, none of which may lose a result or pool an outdated one."""

import errno
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.analyses.trials.analysis import TrialsStep
from glmfmri.cli import main
from glmfmri.errors import GlmfmriError, InputError, OptionError
from glmfmri.results.aside import Generation
from glmfmri.study.job import Job
from glmfmri.study.model_file import as_model
from glmfmri.study.participant_level import ParticipantLevel
from glmfmri.study.subject import UnitSubject

pytestmark = pytest.mark.long

MODEL = '[model]\nnoise = "ols"\n[contrasts]\nfaces = "face - house"\n[trials]\nmethod = "lsa"\n'
MODEL += "[decoding]\nalpha = 1\n"
SUBJECTS = ("01", "02", "03")


@pytest.fixture(scope="module")
def original(tmp_path_factory, make_study):
    study = make_study(tmp_path_factory.mktemp("original"))
    for subject in SUBJECTS:
        study.add(subject, 1), study.add(subject, 2)
    (model := study.root.parent / "model.toml").write_text(MODEL)
    assert not study.run(model).failed
    study.run(model, level="group")
    return study.root.parent


@pytest.fixture
def study(original, tmp_path, make_study, monkeypatch):
    """A copy of a study with fits, trial estimates, decoding and a group result."""
    study = make_study(tmp_path)
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return study


def files(study, pattern="*"):
    paths = (path for path in study.out.rglob(pattern) if ".glmfmri" not in path.parts)
    return {
        path: path.read_bytes() for path in paths if path.is_file() and "dataset" not in path.name
    }


def edit_model(old, new):
    Path("model.toml").write_text(MODEL.replace(old, new))


def run(study, *flags, level="participant"):
    return study.command("--model", "model.toml", *flags, level=level)


def find(study, pattern):
    return next(study.root.rglob(pattern))


def delay_events(study, subject):
    path = find(study, f"sub-{subject}*run-1_events.tsv")
    events = pd.read_table(path)
    events.assign(onset=events["onset"] + 1).to_csv(path, sep="\t", index=False)


def test_a_table_saved_from_a_spreadsheet_changes_nothing_and_is_kept_by_a_refit(study):
    table = next(study.out.rglob("sub-01*_clusters.tsv"))
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))
    before = files(study)
    assert run(study) == run(study, level="group") == 0 and files(study) == before
    assert run(study, "--smooth", 6) == 0 and files(study) != before
    assert main(["restore", str(study.out)]) == 0 and files(study) == before


def test_links_are_read_as_their_files(study, tmp_path):
    shutil.rmtree(study.out / "group")
    (tmp_path / "annex").mkdir()
    for number, path in enumerate(files(study)):
        path.symlink_to(path.rename(tmp_path / "annex" / str(number)))
    before = files(study)
    assert run(study) == 0 and files(study) == before
    assert run(study, level="group") == 0
    assert gf.load_contrast(study.out / "group", "faces").common_dof == 2
    assert run(study, "--smooth", 6) == 0
    assert {path.read_bytes() for path in (tmp_path / "annex").iterdir()} == set(before.values())


@pytest.mark.parametrize("name", ["bold.nii.gz", "events.tsv", "timeseries.tsv", "mask.nii.gz"])
@pytest.mark.parametrize("fault", ["absent", "unreadable"])
def test_an_input_that_is_briefly_away_fails_its_subject_and_changes_nothing(study, name, fault):
    before, path = files(study), find(study, f"sub-02*run-2*{name}")
    away = path.rename(study.root.parent / "away")
    if fault == "unreadable":
        path.symlink_to(path)
    result = study.run("model.toml")
    assert [each.entities["sub"] for each in result.failed] == ["02"] and files(study) == before
    assert run(study, level="group") == 0 and files(study) == before
    away.replace(path)
    assert study.run("model.toml").tally == "3 unchanged"


def test_a_disk_that_fills_in_a_later_step_undoes_the_earlier_ones(study, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = files(study)
    monkeypatch.setattr(TrialsStep, "write", full)
    assert run(study, "--high-pass", 100) == 1 and files(study) == before
    assert not list(study.out.rglob("*.aside/old0"))


@pytest.mark.parametrize(
    "slip",
    [
        ("alpha = 1", 'classes = ["face", "hosue"]'),
        ("alpha = 1", 'mask = "nowhere.nii.gz"'),
        ('method = "lsa"', 'trials = ["fcae"]'),
        ("alpha = 1", '[group]\nformula = "aeg"'),
        ("alpha = 1", '[group]\nmask = "nowhere.nii.gz"'),
    ],
)
def test_a_slip_in_any_step_stops_the_dry_run_and_the_run(study, slip, capsys, monkeypatch):
    before = files(study)
    edit_model(*slip)
    monkeypatch.setattr(Job, "__call__", lambda *_: pytest.fail("Work was started."))
    for flags in (["--dry-run"], ["--smooth", 6]):
        assert run(study, *flags) == 1
        assert slip[1].split('"')[-2] in capsys.readouterr().err
    assert files(study) == before


def test_forgetting_the_model_stops_and_says_what_would_go(study, capsys):
    before = files(study)
    assert study.command("--dry-run") == study.command() == 1 and files(study) == before
    message = capsys.readouterr().err
    parts = "trial estimates", "decoding", "'faces'", "--model model.toml", "--allow-drop"
    assert all(part in message for part in parts)
    assert study.command("--allow-drop") == 0 and not files(study, "*_betas.*")
    assert f"kB). `glmfmri restore {study.out}`" in capsys.readouterr().err.replace("MB", "kB")
    assert main(["restore", str(study.out)]) == 0 and files(study) == before


def test_a_flag_that_leaves_a_run_out_needs_confirming(study):
    with pytest.raises(OptionError, match="the run run-2"):
        study.run({"input": {"run": 1}, "decoding": {}})


@pytest.mark.parametrize("purged", ["*run-2*_bold.nii.gz", "*run-2*"])
def test_a_lost_series_keeps_the_result_until_its_run_is_excluded(study, purged, capsys):
    for path in list(study.root.rglob(f"sub-02{purged}")):
        path.unlink()
    before = files(study)
    assert run(study) == 1 and files(study) == before
    assert "--exclude sub-02_task-t_run-2" in capsys.readouterr().err
    for _ in range(2):  # one run is too few to decode, but gives maps
        run(study, "--exclude", "sub-02_task-t_run-2")
        assert "no such run" not in capsys.readouterr().err
        assert len(gf.load_contrast(study.out, "faces", subject="02").runs) == 1
    assert not files(study, "sub-02*decoding.json")


def test_each_task_keeps_its_group_results(study):
    for path in [path for path in study.root.rglob("*task-t_*") if path.is_file()]:
        shutil.copy(path, path.with_name(path.name.replace("task-t_", "task-u_")))
    first = files(study, "task-t_*")
    assert run(study, "--task", "u") == run(study, "--task", "u", level="group") == 0
    both = files(study, "task-?_*")
    assert files(study, "task-t_*") == first and len(both) == 2 * len(first) > 0
    assert run(study, level="group") == 0 and files(study, "task-?_*") == both


def test_the_group_names_the_subjects_whose_events_have_changed(study):
    for subject in SUBJECTS:
        delay_events(study, subject)
    assert run(study, "--participant-label", "02") == 0
    with pytest.raises(InputError, match=r"\n'sub-01', 'sub-03': their events changed"):
        study.run("model.toml", level="group")
    assert run(study) == 0
    shutil.rmtree(study.root / "derivatives")
    assert run(study, level="group") == 0


@pytest.mark.parametrize("flags", [["--tr", 2.001], ["--start-time", 0], []])
def test_the_group_refuses_a_subject_with_other_timing_or_version(study, flags, monkeypatch):
    if not flags:
        monkeypatch.setattr("glmfmri.study.ledger.__version__", "next")
        monkeypatch.setattr("glmfmri.results.provenance.__version__", "next")
    assert run(study, "--participant-label", "02", *flags) == 0
    with pytest.raises(InputError, match=r"'sub-02'( were|\.)"):
        study.run("model.toml", level="group")


def test_the_group_notices_an_option_that_has_left_the_file_and_a_new_run(study):
    edit_model('noise = "ols"', "")
    with pytest.raises(InputError, match="noise is 'auto', but was 'ols'"):
        study.run("model.toml", level="group")
    study.add("03", 3)
    with pytest.raises(InputError, match="'sub-03': sub-03_task-t_run-3 was not used"):
        study.run(level="group")


def test_the_group_accepts_whatever_the_participant_level_has_just_made(study):
    """Smoothing redoes the fit alone, so the trial estimates were saved under another value."""
    edit_model("[contrasts]", "smooth = 6\n[contrasts]")
    assert {each.steps for each in study.run("model.toml").outcomes} == {("fit",)}
    assert run(study, level="group") == 0


@pytest.mark.parametrize("change", ["reversed", "removed"])
def test_outdated_group_results_are_set_aside_with_a_word(study, change, capsys):
    mean = gf.load_contrast(study.out / "group", "faces").effect
    if change == "reversed":
        edit_model("face - house", "house - face")
    else:
        for folder in list(study.root.rglob("sub-03")):
            shutil.rmtree(folder)
    assert run(study) == 0 and "out of date" in capsys.readouterr().err
    with pytest.raises(GlmfmriError):
        gf.load_contrast(study.out / "group", "faces")
    assert run(study, level="group") == 0
    new = gf.load_contrast(study.out / "group", "faces")
    assert (
        np.allclose(new.effect, -mean, atol=1e-6) if change == "reversed" else new.common_dof == 1
    )


def test_restore_twice_is_a_redo_and_clean_deletes_only_what_is_set_aside(study, capsys):
    first = files(study)
    run(study, "--smooth", 6)
    second = files(study)
    assert not list(study.out.rglob(".glmfmri/**/*.gz"))
    for expected in (first, second):
        assert main(["restore", str(study.out)]) == 0 and files(study) == expected
    assert main(["restore", str(study.out), "--list"]) == 0 and "_fit" in capsys.readouterr().out
    assert main(["clean", str(study.out)]) == 0 and files(study) == second
    assert main(["restore", str(study.out)]) == 1 and not list(study.out.rglob("*.aside"))


def test_a_mask_restricts_the_group_test_and_leaves_the_subjects_whole(study):
    before, mask = files(study, "sub-*"), np.zeros((5, 4, 3), np.uint8)
    mask[0] = 1
    nib.save(nib.Nifti1Image(mask, np.diag([3.0, 3, 3, 1])), "slab.nii.gz")
    assert run(study, "--mask", "slab.nii.gz", level="group") == 0
    z = gf.load_contrast(study.out / "group", "faces").image("z").get_fdata()
    assert np.array_equal(np.isfinite(z), mask) and files(study, "sub-*") == before


def test_subjects_whose_pattern_matches_other_conditions_are_left_out(tmp_path, make_study):
    study = make_study(tmp_path)
    for subject in ("01", "02", "03", "04"):
        study.add(subject, conditions=["go", "goodstop", "badstop"][: 2 if subject == "02" else 3])
    study.run(model := {"contrasts": {"stop": "*stop - go"}, "model": {"noise": "ols"}})
    result = study.run(model, level="group")
    assert [each.subjects for each in result.models.values()] == [("sub-01", "sub-03", "sub-04")]
    assert "left out 'sub-02'" in " ".join(result.notices)


def test_the_threshold_table_sets_the_subjects_thresholds(study):
    edit_model("alpha = 1", 'alpha = 1\n[threshold]\nthreshold = "uncorrected"')
    assert run(study, "--alpha", 0.01) == 0
    sidecar = next(study.out.rglob("sub-01*desc-uncorrected_thresholded.json"))
    assert json.loads(sidecar.read_text())["CutoffZ"] == pytest.approx(2.5758, abs=1e-3)


def test_staged_and_stored_paths_are_no_longer_than_the_results_own(study, monkeypatch):
    written, write_bytes = [], Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda p, b: written.append(p) or write_bytes(p, b))
    run(study, "--smooth", 6)
    hidden = [*written, *study.out.rglob(".glmfmri/**/*")]
    assert max(len(str(path)) for path in hidden) < max(len(str(path)) for path in files(study))


def test_only_new_questions_to_saved_estimates_count_as_light(finished):
    def is_light(tables, has_report=False):
        study = ParticipantLevel(finished.root, finished.out, as_model(tables), report=has_report)
        return Job(study.ledgers(Generation())[0], ["fit"]).is_light

    asked = {"threshold": {"threshold": "bonferroni"}, "contrasts": {"f": "face"}}
    assert is_light(asked) and not is_light(asked, has_report=True)
    assert not is_light({"threshold": {"permutations": 99}})
    assert not is_light({"model": {"smooth": 6}})
    assert is_light({"regions": {"spheres": {"a": [3, 3, 3, 4]}}})


def test_a_light_job_is_planned_once_and_a_file_edited_meanwhile_is_noticed(
    tmp_path, make_study, monkeypatch
):
    (study := make_study(tmp_path)).add("01")
    study.run()
    plans, plan_runs, model = [], UnitSubject.plan_runs, {"threshold": {"threshold": "bonferroni"}}

    def plan_and_edit(*given):
        plans.append(plan_runs(*given))
        delay_events(study, "01")
        return plans[-1]

    with monkeypatch.context() as patch:
        patch.setattr(UnitSubject, "plan_runs", plan_and_edit)
        assert study.run(model).tally == "1 done" and len(plans) == 1
    assert study.run(model).tally == "1 done"
    study.run(model, out=tmp_path / "fresh")
    np.testing.assert_equal(study.maps(), study.maps(out=tmp_path / "fresh"))
