"""The AUC against scikit-learn's, as the score that is tested, and the plot of predictions."""

import nibabel as nib
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import glmfmri as gf
from glmfmri.decoding.auc import auc
from glmfmri.errors import InputError, OptionError
from glmfmri.report import plot_predictions

RUNS = np.repeat([1, 2, 3], [12, 18, 24])


def planted(classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(len(RUNS)) % classes
    return rng.normal(size=(len(RUNS), 8)) + 0.4 * rng.normal(size=(classes, 8))[labels], labels


@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_scikit_learns_in_each_run(classes):
    data, labels = planted(classes)
    result = gf.decode(data, labels, RUNS, alpha=10)
    sure = result.probabilities[:, 1] if classes == 2 else result.probabilities
    by_run = [
        roc_auc_score(labels[r == RUNS], sure[r == RUNS], multi_class="ovr") for r in (1, 2, 3)
    ]
    np.testing.assert_allclose(result.folds["auc"], by_run)
    assert result.auc == pytest.approx(np.average(by_run, weights=[12, 18, 24]))


def test_ties_count_half_and_a_set_of_one_class_does_not_count():
    scores, true = np.array([1.0, 1, 0, 1, 2, 9, 3]), np.array([0, 1, 0, 0, 1, 0, 0])
    area = auc(scores[None, :, None], true[None], [np.arange(5), np.arange(5, 7)])
    assert area[0] == pytest.approx(roc_auc_score(true[:5], scores[:5]))


def test_it_can_be_the_score_of_spheres_and_of_a_group(tmp_path):
    options = {"model": "ridge", "alpha": 8, "auc": True, "permutations": 9}
    results = [gf.decode(*planted(2, seed), RUNS, **options) for seed in range(3)]
    assert gf.load(results[0].save(tmp_path, report=False)).score == results[0].auc
    group = gf.decode_group(results, draws=19)
    assert (group.measure, group.chance) == ("AUC", 0.5)
    assert group.tests["effect"][0] == pytest.approx(np.mean([r.auc for r in results]) - 0.5)
    data, labels = planted(2)
    image = nib.Nifti1Image(data.T.reshape(2, 2, 2, -1), np.eye(4))
    spheres = gf.searchlight(image, labels, RUNS, radius=2, **options)
    np.testing.assert_allclose(spheres.score, results[0].auc, atol=0.01)


def test_a_quantity_has_a_plot_of_predictions_and_no_auc():
    data, labels = planted(2)
    result = gf.decode(data, data[:, 0], RUNS, alpha=1)
    dots = result.plot().axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(dots, np.c_[data[:, 0], result.predictions])
    assert result.auc is None
    with pytest.raises(OptionError, match="Leave out auc"):
        gf.decode(data, data[:, 0], RUNS, auc=True)
    with pytest.raises(InputError, match="plot_confusion"):
        plot_predictions(gf.decode(data, labels, RUNS, alpha=1))
