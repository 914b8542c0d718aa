"""A model file's learnt response reaches each subject's maps and the group's."""

import warnings

import numpy as np


def test_a_model_file_learns_each_subjects_response(study, tmp_path):
    for subject in ("01", "02", "03"):
        study.add(subject)
    model = tmp_path / "model.toml"
    model.write_text('[model]\nhrf = "auto"\n[contrasts]\nfaces = "face - house"\n')
    with warnings.catch_warnings(action="ignore"):
        study.run(model, level="participant")
        study.run(model, level="group")
    latencies = list(study.maps("*desc-responsive_stat-latency_statmap.nii.gz").values())
    assert len(latencies) == 3 and np.abs(np.array(latencies)[:, 0]).mean() < 0.4
    (effect,) = study.maps("*_stat-effect_statmap.nii.gz", study.out / "group").values()
    assert abs(effect[0].mean() - 2) < 0.2
    saved = "".join(path.read_text("utf-8") for path in (study.out / "group").glob("*.json"))
    assert "could be learnt in 3 of 3 fits" in saved
