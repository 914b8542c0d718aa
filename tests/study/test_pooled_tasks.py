"""Tasks whose runs are analysed together."""

import pytest

import glmfmri as gf

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")

PLAIN = {"model": {"noise": "ols"}}
POOLED = PLAIN | {"input": {"pool_tasks": ["u", "t"]}}


def test_pooled_results_replace_the_tasks_own_and_need_every_task(study):
    study.add("01", 1), study.add("02", 1)
    for path in vars(study.add("01", 2)).values():
        path.rename(path.with_name(path.name.replace("task-t_run-2", "task-u_run-1")))

    sidecar = study.derivatives / "task-t_bold.json"
    sidecar.with_name("task-u_bold.json").write_text(sidecar.read_text())

    def tasks():
        manifests = study.out.glob("sub-01/func/glmfmri-*.json")
        return sorted(path.name.split("_")[1] for path in manifests)

    study.run(PLAIN, participants="01")
    (failure,) = study.run(POOLED).failed
    assert "sub-02" in failure.name and "needs runs of 'u' too" in failure.error
    assert tasks() == ["task-t+u"]
    assert study.run(POOLED, participants="01").tally == "1 unchanged"
    study.run(PLAIN, participants="01")
    assert tasks() == ["task-t", "task-u"]
    with pytest.raises(gf.GlmfmriError, match="pool_tasks names 'x'"):
        study.run({"input": {"pool_tasks": ["x", "y"]}})
