import pytest

from glmfmri import demo
from glmfmri.cli import main

pytestmark = pytest.mark.long

SMALLER = {"voxel_size": 12, "subjects": 8, "runs": 2}


def test_the_demo_recovers_what_was_planted(tmp_path, monkeypatch, capsys):
    """On a smaller study, for speed; `.ci/run` runs it at full size."""
    monkeypatch.setattr(demo, "STUDY", demo.STUDY.model_copy(update=SMALLER))
    results = []
    run_demo = demo.run_demo
    monkeypatch.setattr(
        "glmfmri.cli.demo.run_demo", lambda *given: results.append(run_demo(*given)) or results[0]
    )
    assert main(["demo", "--no-report", "-o", str(tmp_path)]) == 0
    (found,) = results
    assert (found.regions["voxels_found"] >= 0.3 * found.regions["voxels"]).all()
    assert found.false_voxels <= 0.005 * found.null_voxels
    assert found.correlation > 0.8 and found.accuracy > 0.6
    assert f"{found.accuracy:.0%}" in capsys.readouterr().out
