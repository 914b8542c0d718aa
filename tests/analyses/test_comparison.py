"""Model comparison, against a direct computation and planted truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import GlmfmriError

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

TIMES = 2.0 * np.arange(110)
MODELS = {
    "error": {"modulators": ["error"]},
    "value": {"modulators": ["value"]},
    "padded": {"modulators": ["error", "a", "b", "c"]},
}


def make_runs(count=3, voxels=12, size=1.0, seed=0):
    rng, runs = np.random.default_rng(seed), []
    for _ in range(count):
        events = pd.DataFrame({"onset": 6 + 9.5 * np.arange(20), "duration": 2, "trial_type": "go"})
        events[["error", "value", "a", "b", "c"]] = rng.normal(size=(20, 5))
        task = gf.design_matrix(events, TIMES, modulators="error").frame.iloc[:, :2]
        data = rng.normal(100, 1, (len(TIMES), voxels)) + size * task.to_numpy().sum(1)[:, None]
        runs.append(gf.Run(data, events, tr=2, censor=[7]))
    return runs


def test_scores_and_advantages_equal_a_direct_computation():
    runs = make_runs()
    result = gf.compare_models(runs, MODELS, noise="ols")
    series, tasks = [], {name: [] for name in MODELS}
    for run in runs:
        designs = {k: gf.design_matrix(run.events, TIMES, censor=[7], **MODELS[k]) for k in MODELS}
        kept, design = designs["error"].kept, designs["error"]
        free = linalg.null_space(design.frame.drop(columns=list(design.task_columns))[kept].T).T
        own = {
            k: free @ d.frame.loc[kept, list(d.task_columns)].to_numpy() for k, d in designs.items()
        }
        data = free @ run.bold[kept, 0]
        left = linalg.null_space(np.hstack([*own.values()]).T).T @ data
        sd = np.sqrt(np.mean(left**2))
        series.append(data / sd)
        for name, task in own.items():
            # Weights are shared in percent of each run's mean.
            tasks[name].append(task * run.bold[kept, 0].mean() / sd)

    def predict(name, run, others):
        stacked = (
            np.vstack([tasks[name][k] for k in others]),
            np.hstack([series[k] for k in others]),
        )
        return tasks[name][run] @ np.linalg.lstsq(*stacked)[0]

    for name in MODELS:
        errors = [series[k] - predict(name, k, {0, 1, 2} - {k}) for k in range(3)]
        expected = 1 - np.square(errors).sum() / np.square(series).sum()
        assert result.scores[name][0] == pytest.approx(expected, abs=1e-5)
    gaps = [predict("error", k, range(k)) - predict("value", k, range(k)) for k in (1, 2)]
    cosines = [
        y @ d / linalg.norm(y) / linalg.norm(d) for y, d in zip(series[1:], gaps, strict=True)
    ]
    expected = np.average(cosines, weights=np.sqrt([1, 2]))
    assert result.advantages["error over value"][0] == pytest.approx(expected, abs=1e-5)


def test_the_true_model_wins_and_useless_columns_neither_win_nor_bias_the_test():
    result = gf.compare_models(make_runs(voxels=1500, size=1.5), MODELS)
    means = {name: scores.mean() for name, scores in result.scores.items()}
    assert means["error"] > means["padded"] > means["value"]
    assert np.mean(result.advantages["error over value"] > 0) > 0.95
    tie = result.advantages["error over padded"]
    assert abs(stats.ttest_1samp(tie, 0).statistic) < 3 and abs(stats.skew(tie)) < 0.2


def test_a_condition_that_the_first_run_lacks_is_joined_by_name():
    runs = make_runs(size=4)
    for run in runs[1:]:
        run.events.loc[::4, "trial_type"] = "early"
    scores = gf.compare_models(runs, {k: MODELS[k] for k in ("error", "value")}, noise="ols").scores
    assert (scores["error"] > scores["value"] + 0.1).all()


@pytest.mark.parametrize(
    ("count", "models", "message"),
    [
        (1, MODELS, "only one. Give at least two"),
        (2, {"error": {}}, "two or more models"),
        (2, {"a": {}, "b": {"smooth": 5, "motion": 24}}, "'b' sets 'motion', 'smooth'"),
        (2, {"a": {}, "b": {"modulators": "eror"}}, "In the model 'b'.*eror"),
        (2, {"a": {}, "b": {"hrf": "auto"}}, "learns from all runs"),
        (2, {"a": MODELS["error"], "b": MODELS["error"] | {"orthogonalize": True}}, "tell them"),
    ],
)
def test_slips_are_refused(count, models, message):
    with pytest.raises(GlmfmriError, match=message):
        gf.compare_models(make_runs(count), models)


def test_the_command_saves_what_the_function_gives(tmp_path):
    import nibabel as nib

    runs, bolds, events = make_runs(2), [], []
    for number, run in enumerate(runs, 1):
        bolds.append(tmp_path / f"run-{number}_bold.nii")
        events.append(tmp_path / f"run-{number}_events.tsv")
        nib.save(nib.Nifti1Image(run.bold.T.reshape(3, 2, 2, -1), np.eye(4)), bolds[-1])
        run.events.to_csv(events[-1], sep="\t", index=False)
    nib.save(nib.Nifti1Image(np.ones((3, 2, 2), np.uint8), np.eye(4)), mask := tmp_path / "m.nii")
    flags = ["--tr", 2, "--mask", mask, "--noise", "ols", "--no-report", "-o", tmp_path / "out"]
    models = ["--models", "two.modulators=error", "two.modulators=a", "plain"]
    assert main([*map(str, ["compare", *bolds, "--events", *events, *models, *flags])]) == 0
    given = [gf.Run(*files, tr=2) for files in zip(bolds, events, strict=True)]
    asked = {"two": {"modulators": ["error", "a"]}, "plain": {}}
    ours = gf.compare_models(given, asked, mask, regions={"all": mask}, noise="ols")
    saved = gf.load(tmp_path / "out")
    np.testing.assert_allclose(saved.scores["two"], ours.scores["two"], atol=1e-6)
    assert ours.regions["effect"][0] == pytest.approx(saved.advantages["two over plain"].mean())
    assert gf.load(ours.save(tmp_path / "kept", report=False)).regions["region"][0] == "all"
