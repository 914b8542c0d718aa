"""Similarity analysis and encoding models in a study."""

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.io.tables import read_table

NAMES = ["face", "house", "tool", "word"]


def test_rsa_reaches_the_group_and_follows_its_model_file(study, tmp_path):
    for subject in ("01", "02", "03"):
        for run in (1, 2):
            study.add(subject, run, conditions=NAMES[: 3 if subject == "03" else 4])
    is_face, file = np.array(NAMES) == "face", tmp_path / "faces.tsv"
    faces = pd.DataFrame(1 * (is_face[:, None] != is_face), NAMES, NAMES)
    faces.to_csv(file, sep="\t")
    model = {
        "trials": {"per": "run"},
        "regions": {"spheres": {"slab": [0, 3, 3, 5]}},
        "rsa": {"models": {"faces": str(file)}, "compare": "whitened-cosine"},
    }
    assert not study.run(model).failed
    study.run(model, level="group")
    tests = read_table(next(study.out.glob("group/rsa/*tests.tsv"))).set_index("model")
    assert tests.loc["faces", "region"] == "slab" and tests.loc["faces", "subjects"] == "3"
    assert float(tests.loc["faces", "mean"]) > 0.9

    (2 * faces).to_csv(file, sep="\t")
    assert {outcome.steps for outcome in study.run(model).outcomes} == {("rsa",)}
    faces.reindex(index=[*NAMES, "cat"], columns=[*NAMES, "cat"]).to_csv(file, sep="\t")
    with pytest.raises(gf.GlmfmriError, match="names 'cat'"):
        study.run(model)


def test_each_run_gets_the_features_that_name_it(study, tmp_path):
    for run in (1, 2):
        events = pd.read_csv(study.add("01", run).events, sep="\t")
        since = 2.0 * np.arange(70)[:, None] + 1 - events.query("trial_type == 'face'").onset.values
        table = pd.DataFrame({"face": ((since > 0) & (since < 6)).sum(axis=1)})
        table.to_csv(file := tmp_path / f"task-t_run-0{run}_features.tsv", sep="\t", index=False)
    model = {"encoding": {"features": [str(tmp_path / "*_features.tsv")]}}
    assert not study.run(model).failed
    (r_squared,) = study.maps("*encoding_stat-rSquare*.nii.gz").values()
    assert r_squared[0].mean() > 0.3 > 0.05 > r_squared[1:].mean()
    (2 * table).to_csv(file, sep="\t", index=False)
    assert study.run(model).outcomes[0].steps == ("encode",)
