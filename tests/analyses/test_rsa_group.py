import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.analyses.rsa.group_step import STEP as GROUP_STEP
from glmfmri.analyses.rsa.group_step import pool_subjects
from glmfmri.errors import InputError
from glmfmri.group.places.step import PlacesPlan, PlacesStep
from glmfmri.parallel import no_progress


def test_both_hemispheres_are_one_family(rng):
    trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    results = [gf.rsa(rng.normal(size=(12, 9)), table=trials, noise="none") for _ in range(12)]
    sides = {f"s{k}": {"L": results[k], "R": results[k + 6]} for k in range(6)}
    tables = [
        GROUP_STEP.read(result)["rsa distance"].assign(participant_id=name, hemi=side)
        for name, of_subject in sides.items()
        for side, result in of_subject.items()
    ]
    options = gf.GroupOptions(sided="positive", permutations=99, equal_variances=True)
    plan = GROUP_STEP.with_models(PlacesPlan(pd.concat(tables), options, results=sides))
    groups = pool_subjects(plan, PlacesStep.compute(GROUP_STEP, plan), no_progress)
    values = plan.values.pivot(index="participant_id", columns="hemi", values="effect").to_numpy()
    signs = 1 - 2 * np.indices([2] * 6).reshape(6, -1, 1)
    t = stats.ttest_1samp(signs * values[:, None], 0).statistic
    for side, observed in zip("LR", t[0], strict=True):
        assert groups[side].tests["p_fwe"].item() == (t.max(axis=1) >= observed - 1e-6).mean()


def test_a_group_model_takes_searchlights_and_their_folders(rng, tmp_path):
    trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    images = [nib.Nifti1Image(rng.normal(size=(3, 3, 2, 12)), np.eye(4)) for _ in range(3)]
    results = [gf.rsa(image, table=trials, noise="none", searchlight=2) for image in images]
    folders = [r.save(tmp_path / f"sub-{k}", report=False) for k, r in enumerate(results)]
    mean = np.mean([result.maps["distance"] for result in results], axis=0)
    for given in (results, folders):
        fit = gf.fit_group(given)
        np.testing.assert_allclose(fit.contrast("mean").effect, mean, atol=1e-6)
        assert (
            gf.load(fit.save(tmp_path / "group", report=False)).record.options.sided == "positive"
        )


def test_a_group_model_takes_scores_as_fishers_z_and_never_beside_slopes(rng, tmp_path):
    trials = pd.DataFrame({"trial_type": [*"abcde"] * 3, "run": np.repeat([1, 2, 3], 5)})
    given = {"table": trials.assign(size=[0, 1, 3, 7, 15] * 3), "noise": "none", "searchlight": 2}
    images = [nib.Nifti1Image(rng.normal(size=(3, 3, 2, 15)), np.eye(4)) for _ in range(3)]
    results = [gf.rsa(image, "size", **given) for image in images]
    folders = [r.save(tmp_path / f"sub-{k}", report=False) for k, r in enumerate(results)]
    mean = np.mean([np.arctanh(result.maps["size"]) for result in results], axis=0)
    for subjects in (results, folders, [gf.load(folder) for folder in folders]):
        fit = gf.fit_group(subjects, map_name="rsa size")
        np.testing.assert_allclose(fit.contrast("mean").effect, mean, atol=1e-6)
    slopes = gf.rsa(images[0], "size", compare="regression", **given)
    with pytest.raises(InputError, match="different scales"):
        gf.fit_group([slopes, *folders[1:]], map_name="rsa size")


def test_models_of_one_name_may_differ_only_as_one_events_column(rng):
    trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})

    def subject(model):
        ratings = np.tile(rng.normal(size=4), 3)
        table, models = trials.assign(liking=ratings, size=ratings), {"m": model}
        return gf.rsa(rng.normal(size=(12, 9)), models, table=table, noise="none")

    rated = [subject("liking") for _ in range(4)]
    assert set(gf.rsa_group(rated).tests["subjects"]) == {4}
    own = [subject(result.models["m"]) for result in rated]
    for results in (own, [*rated, subject("size")]):
        with pytest.raises(InputError, match="'m' differs between subjects 1 and"):
            gf.rsa_group(results)
    scores = [result.scores["m"].to_numpy() for result in own]
    assert gf.fit_group(scores).contrast("mean").effect == pytest.approx(np.mean(scores))


def test_a_result_in_memory_is_not_counted_twice(rng):
    trials = pd.DataFrame({"trial_type": [*"ab"] * 6, "run": np.repeat([1, 2, 3], 4)})
    decoded = [gf.decode(rng.normal(size=(12, 5)), table=trials) for _ in range(2)]
    with pytest.raises(InputError, match="Give each once"):
        gf.decode_group([*decoded, decoded[0]])
    means = [gf.fit_group(rng.normal(size=(5, 3))).contrast("mean") for _ in range(3)]
    with pytest.raises(InputError, match="Give each once"):
        gf.fit_group([*means, means[0]])


@pytest.mark.parametrize("kind", ["rsa", "decode"])
def test_scores_can_be_compared_by_students_t(rng, kind):
    trials = pd.DataFrame({"trial_type": [*"ab"] * 6, "run": np.repeat([1, 2, 3], 4)})
    analyse, as_group = getattr(gf, kind), getattr(gf, f"{kind}_group")
    given = {"table": trials, **({"noise": "none"} if kind == "rsa" else {"alpha": 1})}
    results = {name: analyse(rng.normal(size=(12, 5)), **given) for name in "stuvwxyz"}
    people = {"participant_id": [*results], "arm": [*"aaabbbbb"]}
    group = as_group(results, people, "arm", contrasts="a - b", equal_variances=True)
    student = stats.ttest_ind(*np.split(group.tested["effect"].to_numpy(), [3]))
    assert group.tests[["t", "dof"]].iloc[0].tolist() == pytest.approx([student.statistic, 6])
    assert as_group(results, people, "arm", contrasts="a - b").tests["dof"].item() < 6
