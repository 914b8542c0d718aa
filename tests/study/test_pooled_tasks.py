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
    excluded = PLAIN | {"input": POOLED["input"] | {"exclude": ["sub-01_task-u"]}}
    with pytest.raises(gf.GlmfmriError, match="needs runs of 'u' too"):
        study.run(excluded, participants="01")
    study.run(PLAIN, participants="01")
    assert tasks() == ["task-t", "task-u"]
    with pytest.raises(gf.GlmfmriError, match="pool_tasks names 'x'"):
        study.run({"input": {"pool_tasks": ["x", "y"]}})


@pytest.mark.parametrize(
    "table", [{"decoding": {"train": "run=1"}}, {"items": {"item": "onset", "first": "run=1"}}]
)
def test_an_exclusion_does_not_move_a_run_to_the_other_side(study, table):
    for run in (1, 2, 3):
        study.add("01", run)
    excluded = {"input": {"exclude": ["sub-01_run-1"]}}
    with pytest.raises(gf.GlmfmriError, match=r"counts the runs that are fitted.*'run-2', 'run-3'"):
        study.run(PLAIN | table | excluded)
