"""A study beside other work: shared maps, results saved by hand, and other people's pools."""

import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import InputError
from glmfmri.group.neurovault import gather_maps
from glmfmri.study import executors

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")


def test_maps_of_two_tasks_have_their_own_names_and_a_template(study, tmp_path):
    for subject in ("01", "02", "03"):
        for path in vars(study.add(subject)).values():
            shutil.copy(path, path.with_name(path.name.replace("task-t", "task-u")))
    shutil.copy(study.derivatives / "task-t_bold.json", study.derivatives / "task-u_bold.json")
    assert study.command() == 0 and study.command(level="group") == 0
    table = gather_maps(study.out, tmp_path / "upload")
    assert table["name"].is_unique and set(table["task"]) == {"t", "u"}
    assert set(table["target_template_image"]) == {"GenericMNI"}


def test_a_small_volume_is_not_shared(finished, tmp_path):
    maps = sorted(finished.out.glob("sub-*/func/*contrast-face_stat-effect_statmap.nii.gz"))
    for name, flags in {"whole": [], "small": ["--mask=0,0,0,1"]}.items():
        assert not main(
            ["group", *map(str, maps), *flags, "--no-report", "-o", f"{tmp_path}/{name}"]
        )
    gather_maps(tmp_path / "whole", tmp_path / "upload")
    assert set(pd.read_csv(tmp_path / "upload/maps.tsv", sep="\t")["space"]) == {"MNI"}
    with pytest.raises(InputError, match="small volume"):
        gather_maps(tmp_path / "small", tmp_path / "refused")


def test_a_fit_saved_among_a_subjects_results_is_named(study, capsys):
    files = [study.add(subject) for subject in ("01", "02", "03")]
    assert study.command() == 0
    fit = gf.fit_glm(gf.Run(files[0].bold, files[0].events, tr=2.0))
    fit.save(study.out / "sub-01/func", report=False)
    assert study.command(level="group") == 1
    assert "glmfmri run did not make it" in capsys.readouterr().err


def test_a_worker_of_another_pool_runs_its_jobs_itself(monkeypatch):
    monkeypatch.setattr(executors, "current_process", lambda: SimpleNamespace(daemon=True))
    monkeypatch.setattr(executors, "thread_count", lambda: 2)

    def job(progress):
        return progress

    job.name = "sub-01"
    # No other process could give back these local functions.
    assert all(map(callable, executors.Executor(2, None, print).run([job, job])))
