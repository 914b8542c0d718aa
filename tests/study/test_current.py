"""Both levels, the pages and the exports agree on which results are current."""

import itertools
import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.engine.layout import group_manifests
from glmfmri.engine.reports import of_subject
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.io import stamps
from glmfmri.results import aside
from glmfmri.results.provenance import describe_input
from glmfmri.results.saved import read_manifest
from glmfmri.study.restore import restore
from tests.study.project import INPUTS, edit_table, save_slabs

pytestmark = pytest.mark.long

OLS = {"model": {"noise": "ols"}, "contrasts": {"faces": "face - house"}}


def command(*words):
    return main([*map(str, words)])


def subjects_of(group):
    return next(iter(group.models.values())).subjects


@pytest.fixture
def plain(study):
    """Four subjects with two sessions, and a model file that asks only for a contrast."""
    for subject, session in itertools.product(("01", "02", "03", "04"), "ab"):
        if session == "a" or subject == "03":
            study.add(subject, session=session)
    study.model = study.root.parent / "model.toml"
    study.write = lambda text="": study.model.write_text(
        f'[contrasts]\nfaces = "face - house"\n[model]\nnoise = "ols"\n{text}'
    )
    study.write()
    return study


def test_both_levels_see_a_change_to_each_kind_of_input(project):
    for kind, (pattern, steps) in INPUTS.items():
        before = project.file(kind).read_bytes()
        project.change(kind)
        pending = project.pending()
        assert len(pending) == (0 if not steps else 1 if "sub-02" in pattern else 5), kind
        assert all(of_unit == steps for of_unit in pending.values()), kind
        if steps:
            who = "'sub-02'" if "sub-02" in pattern else "'sub-01', 'sub-02', 'sub-03', 'sub-04'"
            with pytest.raises(InputError, match=f"\n{who}: their .* changed"):
                project.run("group")
        project.file(kind).write_bytes(before)


def test_nothing_pools_the_results_of_an_old_and_a_new_matrix(project, tmp_path, capsys):
    project.change("matrix")
    project.run(participants="02")
    with pytest.raises(InputError, match=r"\n'sub-01', 'sub-03', 'sub-04': .*\(kind.tsv\)"):
        gf.run_study(project.home / "bids", project.out, level="group")
    folders = [project.out / f"sub-0{k}/ses-a/func" for k in (1, 2, 3)]
    assert command("rsa-group", *folders, "-o", tmp_path / "rsa") == 1
    assert "'sub-01', 'sub-03': their models changed" in capsys.readouterr().err
    project.change("analyze mask")
    assert command("decode-group", *folders, "-o", tmp_path / "decoding") == 1
    assert "their mask changed (mask.img)" in capsys.readouterr().err


def test_the_folders_of_single_commands_are_judged_too(project, tmp_path, capsys):
    for k in (1, 2):
        (betas,) = project.out.glob(f"sub-0{k}/**/*_betas.nii.gz")
        flags = "--models", project.file("matrix"), "--noise", "none", "--no-report"
        assert command("rsa", betas, *flags, "-o", tmp_path / f"s{k}") == 0
        if k == 1:
            project.change("matrix")
    assert command("rsa-group", tmp_path / "s1", tmp_path / "s2", "-o", tmp_path / "rsa") == 1
    assert "\n's1': their models changed (kind.tsv)" in capsys.readouterr().err


def test_a_moved_project_is_unchanged_however_its_model_is_spelt(project, monkeypatch):
    before = project.visible()
    monkeypatch.chdir(project.home / "inputs")
    places = "../bids", "../out", "../inputs/../model.toml"
    assert gf.run_study(*places, report=False).tally == "5 unchanged"
    gf.run_study(*places, level="group", report=False)
    after = project.visible()
    assert all(after[path] == before[path] for path in before if path.suffix != ".json")
    project.change("series")
    assert project.run().tally == "1 done, 4 unchanged"
    assert len(subjects_of(project.run("group"))) == 4


def test_a_large_file_is_known_in_a_copy_and_is_not_read_by_an_idle_run(plain, monkeypatch):
    monkeypatch.setattr(stamps, "_LARGEST_READ", 300)
    monkeypatch.setattr(stamps, "_END_BYTES", 100)
    mask = plain.root.parent / "mask.nii"
    nib.save(nib.load(next(plain.root.rglob("*mask.nii.gz"))), mask)
    plain.run(model := OLS | {"input": {"mask": mask}})
    with monkeypatch.context() as patch:
        patch.setattr("glmfmri.engine.current.digest", lambda path: pytest.fail(str(path)))
        assert plain.run(model).tally == "5 unchanged"
    os.utime(mask, (0, 0))
    assert plain.run(model).tally == "5 unchanged"
    mask.write_bytes(mask.read_bytes()[:-1] + b"\0")
    assert plain.run(model).tally == "5 done"


def test_a_mesh_is_found_in_a_moved_project_and_a_change_to_it_is_seen(tmp_path):
    small = {"vertices": 642, "volumes": 40, "duration": 6, "interval": (4, 6), "artefacts": False}
    write_bids(simulate_study(surface="cifti", subjects=2, runs=1, **small), tmp_path / "a/bids")
    gf.run_study(tmp_path / "a/bids", tmp_path / "a/out", OLS, report=False)
    home = (tmp_path / "a").rename(tmp_path / "b")
    meshes = read_manifest(next(home.glob("out/sub-02/**/*_fit.json"))).meshes
    assert len(meshes) == 2 and all(Path(mesh).is_relative_to(home) for mesh in meshes)
    mesh = nib.load(meshes[0])
    mesh.darrays[0].data = mesh.darrays[0].data * 2
    nib.save(mesh, meshes[0])
    with pytest.raises(InputError, match="\n'sub-02': their meshes changed"):
        gf.run_study(home / "bids", home / "out", OLS, level="group")


def test_a_mask_in_memory_counts_by_its_values(plain):
    def run(*slabs):
        mask = nib.Nifti1Image(
            np.ones((5, 4, 3)) * np.c_[[slabs]].T[..., None], np.diag([3, 3, 3, 1])
        )
        return plain.run(OLS | {"regions": {"masks": {"slab": mask}}}, participants="01").tally

    tallies = run(1, 0, 0, 0, 0), run(1, 0, 0, 0, 0), run(0, 1, 0, 0, 0)
    assert tallies == ("1 done", "1 unchanged", "1 done")


def test_a_series_that_is_replaced_after_its_trials_were_estimated_is_refused(study):
    files = [study.add("01", run) for run in (1, 2)]
    patterns = gf.fit_trials([gf.Run(f.bold, f.events, tr=2) for f in files], method="lsa")
    shutil.copy(files[0].bold, files[0].bold.with_name("same")).replace(files[0].bold)
    gf.rsa(patterns)
    shutil.copy(files[1].bold, files[0].bold)
    with pytest.raises(InputError, match="has changed since"):
        gf.rsa(patterns)


def test_a_saved_input_counts_by_both_halves_of_an_analyze_pair(tmp_path):
    save_slabs(tmp_path / "mask.hdr", 1, 1, 0, 0, 0)
    described = describe_input(tmp_path / "mask.hdr")
    os.utime(tmp_path / "mask.hdr", (0, 0))
    assert not described.has_changed
    save_slabs(tmp_path / "mask.hdr", 1, 0, 0, 0, 0)
    assert described.has_changed


def test_an_exclusion_that_is_lifted_no_longer_holds(plain):
    plain.run(plain.model)
    plain.write('[input]\nexclude = "sub-02"')
    plain.run(plain.model)
    plain.write()
    with pytest.raises(InputError, match="'sub-02': they were excluded by a rule that no longer"):
        plain.run(plain.model, level="group")
    assert command("restore", plain.out) == 0
    assert len(subjects_of(plain.run(plain.model, level="group"))) == 4
    assert not pd.read_table(plain.out / "group/quality.tsv")["excluded"].any()


@pytest.mark.parametrize("runs", [1, 2])
def test_mended_confounds_bring_an_excluded_run_back(plain, runs):
    files = plain.add("05", runs, "a")
    plain.add("05", 1, "a")
    sound = files.confounds.read_bytes()
    edit_table(files.confounds, lambda table: table.assign(framewise_displacement=1.0))
    plain.run(OLS | {"exclude": {"max_mean_fd": 0.5}})
    files.confounds.write_bytes(sound)
    with pytest.raises(InputError, match=r"\n'sub-05': .*(was not used|no longer applies)"):
        plain.run(level="group")


@pytest.mark.parametrize("change", ["deleted", "ses-b", "task-t", "space-MNI"])
def test_what_has_left_the_dataset_leaves_the_group(plain, change):
    plain.run(plain.model), plain.run(plain.model, level="group")
    if change == "deleted":
        shutil.rmtree(plain.root / "sub-03/ses-b")
        shutil.rmtree(plain.derivatives / "sub-03/ses-b")
    for path in sorted(plain.root.rglob(f"*{change}*"), reverse=True):
        path.rename(path.with_name(path.name.replace(change, f"{change}2")))
    assert "no longer in the dataset" in " ".join(plain.run(plain.model).notices)
    plain.write("smooth = 4")
    assert not plain.run(plain.model).failed
    group = plain.run(plain.model, level="group")
    assert "no longer in the dataset: 'sub-0" in " ".join(group.notices)
    assert [model.maps for model in group.models.values()] == [4 if change == "deleted" else 5]


def test_a_deleted_session_leaves_results_that_pooled_it_out_of_date(plain):
    plain.run(model := OLS | {"input": {"pool_sessions": True}})
    shutil.rmtree(plain.root / "sub-03/ses-b")
    with pytest.raises(InputError, match="'sub-03': sub-03_ses-b_task-t_run-1 is 'left out'"):
        plain.run(model, level="group")


def test_a_deleted_run_leaves_its_subject_out_of_date(study):
    for subject, run in itertools.product(("01", "02", "03"), (1, 2)):
        study.add(subject, run)
    study.run(OLS)
    for path in [*study.derivatives.rglob("sub-03*run-2*")]:
        path.unlink()
    study.run(OLS, level="group")  # preprocessed data need not be kept
    for path in [*study.root.rglob("sub-03*run-2*")]:
        path.unlink()
    with pytest.raises(InputError, match="'sub-03': sub-03_task-t_run-2 is 'left out'"):
        study.run(OLS, level="group")


def test_results_that_the_model_no_longer_gives_are_set_aside(project, tmp_path):
    def jobs():
        return {
            (path.parent.name, read_manifest(path).step) for path in group_manifests(project.out)
        }

    before = jobs()
    project.set("groups", {"older": project.tables["groups"]["aged"]})
    for table in ("between_subjects", "connectivity"):
        project.set(table, None)
    project.run("quality")
    assert jobs() == before
    project.run("group")
    gone = {("aged", "group"), ("between-subjects", "betweendecode"), ("group", "pairs")}
    assert gone <= before - jobs() and ("older", "group") in jobs()
    assert command("neurovault", project.out, "-o", tmp_path / "shared") == 0
    assert not list((tmp_path / "shared").glob("aged*")) and list(tmp_path.glob("shared/older*"))
    assert command("restore", project.out) == 0 and jobs() >= before


def test_the_export_and_the_page_know_that_a_subjects_events_have_changed(plain, capsys):
    plain.run(OLS), plain.run(OLS, level="group")
    events = next(plain.root.rglob("sub-02*events.tsv"))
    before = events.read_bytes()
    edit_table(events, lambda table: table.assign(duration=5))
    assert command("neurovault", plain.out, "-o", plain.root.parent / "shared") == 1
    assert "sub-02_ses-a_task-t_space-MNI_fit, their events changed" in capsys.readouterr().err
    (page,) = gf.write_report(plain.out, ["02"])
    assert "out of date: their events changed" in page.read_text()
    events.write_bytes(before)
    plain.run(OLS, participants="02", report=True)
    assert "out of date" not in page.read_text()


def test_tables_with_other_line_endings_still_go_to_the_group(project):
    before = {path: path.read_bytes() for path in project.out.glob("group/**/*.tsv")}
    shutil.rmtree(project.out / "group")
    for path in project.out.glob("sub-*/**/*.tsv"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    project.run("group")
    assert all(path.read_bytes() == before[path] for path in before if "inputs" not in path.name)
    (table,) = project.out.glob("sub-02/**/*MNI_regions.tsv")
    table.write_bytes(table.read_bytes().replace(b"1", b"2"))
    with pytest.raises(InputError, match="delete it and run the job again"):
        project.run("group")


@pytest.mark.skipif(os.name != "posix", reason="uses links")
def test_a_folder_that_datalad_has_saved_is_rerun_and_restored(project):
    project.save_as_datalad_does()
    before = project.visible()
    project.change("matrix")
    assert project.run(participants="01").tally == "1 done"
    project.save_as_datalad_does()
    assert command("restore", project.out) == 0
    after = project.visible()
    assert all(after[path] == before[path] for path in before if "dataset" not in path.name)
    assert command("clean", project.out) == 0


def test_a_new_subjects_features_leave_the_others_alone(project):
    for path in list(project.home.glob("inputs/features/sub-04*")):
        shutil.copy(path, path.with_name(path.name.replace("sub-04", "sub-05")))
    assert not project.pending()


def test_names_that_are_briefly_absent_fail_the_run_and_change_nothing(project):
    before, names = project.visible(), project.file("names")
    away = names.rename(project.home / "away")
    with pytest.raises(InputError, match=r"atlas\.tsv, which cannot be found"):
        project.run("group")
    result = project.run()
    assert len(result.failed) == 5 and "'atlas.tsv', which cannot be" in result.failed[0].error
    away.rename(names)
    assert project.visible() == before


@pytest.mark.parametrize("killed_at", [1, 3, 6])
def test_repeating_a_restoration_that_was_killed_finishes_it(plain, monkeypatch, killed_at):
    plain.run(OLS), plain.run(OLS, level="quality")
    before = plain.maps()
    plain.run(OLS | {"model": {"noise": "ols", "smooth": 6}})
    calls, rmtree = itertools.count(1), shutil.rmtree

    def dying(path, **options):
        if path.suffix == ".aside" and next(calls) == killed_at:
            raise SystemError("killed")
        rmtree(path, **options)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(aside.shutil, "rmtree", dying)
        restore(plain.out)
    assert command("restore", plain.out) == 0
    np.testing.assert_equal(plain.maps(), before)
    assert (plain.out / "group/quality.tsv").exists()
    assert command("clean", plain.out) == 0 and not list(plain.out.rglob("*.aside"))


def test_a_store_that_has_lost_its_index_is_restored_with_the_rest(plain):
    plain.run(OLS)
    before = plain.maps()
    plain.run(OLS | {"model": {"noise": "ols", "smooth": 6}})
    lost, damaged, *_ = plain.out.rglob("*.aside/index")
    lost.unlink(), damaged.write_text("{")
    assert command("restore", plain.out) == 0
    np.testing.assert_equal(plain.maps(), before)


def test_a_page_that_was_drawn_short_of_memory_is_drawn_again(plain, monkeypatch):
    def short_of_memory(figure):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("glmfmri.report.page.to_png", short_of_memory)
        plain.run(OLS, participants="01", report=True)
    page = of_subject(plain.out, "01").path
    plain.run(OLS, participants="01")
    assert "could not be drawn" in page.read_text()
    plain.run(OLS, participants="01", report=True)
    assert "could not be drawn" not in page.read_text()


@pytest.mark.parametrize(
    ("slip", "tables"),
    [
        ("hosue", {"between_subjects": {"classes": ["face", "hosue"]}}),
        ("hosue", {"between_subjects": {"classes": ["a=face", "b=hosue"]}}),
        ("grop", {"between_subjects": {"target": "grop"}}),
        ("patiant", {"between_subjects": {"target": "group", "classes": ["patiant", "control"]}}),
        ("fcaes", {"group": {"conjunctions": ["both=fcaes & face"]}}),
        ("fcaes", {"threshold": {"conjunctions": ["both=fcaes & face"]}}),
    ],
)
def test_a_slip_of_the_group_level_stops_the_study_before_any_work(plain, slip, tables):
    rows = "".join(f"sub-0{k}\t{'patient' if k % 2 else 'control'}\n" for k in range(1, 5))
    (plain.root / "participants.tsv").write_text(f"participant_id\tgroup\n{rows}")
    contrasts = {"contrasts": {"faces": "face - house", "face": "face"}}
    with pytest.raises(GlmfmriError, match=slip):
        plain.run(contrasts | tables)
    assert not plain.out.exists()
