"""A model file's conditions and confounds, from the dry run to the methods text."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf

MODEL = """
[model]
noise = "ols"
[conditions]
portrait = "trial_type == 'face'"
late = { where = "onset > 100", onset = "onset + 7", duration = 0 }
never = "duration > 6"
[confounds]
censor_fd = 0.5
censor_after = 1
extra_tables = ["desc-physio_timeseries.tsv"]
[contrasts]
portrait = "portrait"  # Zoë’s
"""


def physio_beside(files, seed=0):
    path = files.confounds.with_name(files.confounds.name.replace("confounds", "physio"))
    pulse = np.random.default_rng(seed).normal(size=70)
    pd.DataFrame({"pulse": pulse}).to_csv(path, sep="\t", index=False)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_dry_run_counts_each_conditions_events(study, tmp_path, capsys, encoding):
    physio_beside(files := study.add("01"))
    (model := tmp_path / "model.toml").write_text(MODEL, encoding, newline="\r\n")
    assert study.command("--model", model, "--dry-run") == 0
    both = int(pd.read_csv(files.events, sep="\t")["trial_type"].iloc[-1] == "face")
    counts = f"late 1, never 0, portrait 4; of 8 rows, {3 + both} matched none and {both} matched"
    assert counts in " ".join(capsys.readouterr().out.split())


def test_conditions_and_further_tables_reach_the_fit_and_its_methods(study, tmp_path):
    physio_beside(files := study.add("01"))
    (model := tmp_path / "model.toml").write_text(MODEL, "utf-8")
    assert not study.run(model, report=True).failed
    (effect,) = study.maps("*portrait_stat-effect_statmap.nii.gz").values()
    assert effect[0].mean() == pytest.approx(2, abs=0.2)
    (design,) = study.out.glob("sub-01/func/*_design.json")
    assert json.loads(design.read_text())["Confounds"][-1] == "pulse"
    assert json.loads(design.read_text())["CensoredVolumes"] == [0, 20, 21, 40, 41, 60, 61]
    pages = "".join(page.read_text("utf-8") for page in study.out.rglob("sub-01*.html"))
    assert "starting at onset + 7, lasting 0 s" in pages
    assert "0 volumes before and 1 after" in pages
    assert not study.run(model).outcomes[0].steps
    physio_beside(files, seed=1)
    with pytest.raises(gf.GlmfmriError, match="extra tables changed"):
        study.run(model, level="group")
    assert study.run(model).outcomes[0].steps


@pytest.mark.parametrize(
    ("query", "message"),
    [("kind == 'face'", "no column 'kind'"), ("trial_type == 'Face'", "no data in any run")],
)
def test_a_faulty_query_stops_the_study_before_any_work(study, query, message):
    study.add("01")
    with pytest.raises(gf.GlmfmriError, match=message):
        study.run({"conditions": {"a": query, "b": "onset > 50"}, "contrasts": {"c": "a - b"}})
    assert not study.maps()


def test_one_table_for_all_runs_of_which_one_stopped_early(study):
    runs = [study.add("01", run) for run in (1, 2)]
    tables = [pd.read_csv(files.events, sep="\t").assign(run=k) for k, files in enumerate(runs, 1)]
    pd.concat(tables).to_csv(study.root / "task-t_events.tsv", sep="\t", index=False)
    for files in runs:
        files.events.unlink()
    nib.load(runs[1].bold).slicer[..., :25].to_filename(runs[1].bold)
    runs[1].confounds.write_text("".join(runs[1].confounds.read_text().splitlines(True)[:26]))
    with pytest.raises(gf.GlmfmriError, match="the column 'run'"):
        study.run()
    assert study.command("--select-events", "run == '{run}'", "--noise", "ols") == 0
    (effect,) = study.maps("*contrast-face_stat-effect_statmap.nii.gz").values()
    assert effect[0].mean() == pytest.approx(2, abs=0.2)
