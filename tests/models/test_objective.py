import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from glmfmri.models.losses import SquaredLoss, balanced_weights, classification_loss
from glmfmri.models.objective import FeatureMatrix, Objective
from glmfmri.models.optimisers import Optimiser, minimise
from glmfmri.models.penalties import Penalty, least_slope
from glmfmri.models.quadratic import DenseHessian, ImplicitHessian

each_loss = pytest.mark.parametrize("kind", ["squared", "logistic", "softmax"])


def random_point(kind, seed, penalty, intercept):
    rng = np.random.default_rng(seed)
    x, weights = rng.standard_normal((15, 4)) + 1, rng.uniform(0.2, 2, 15)
    if kind == "squared":
        loss = SquaredLoss(rng.standard_normal((2, 15)), weights[None])
    else:
        loss = classification_loss(np.arange(15) % (2 if kind == "logistic" else 3), weights)
    objective = Objective(FeatureMatrix.of(x, weights, intercept), loss, penalty)
    return objective.at(rng.standard_normal((len(loss.targets), 4 + intercept)))


def differences(function, params, step=1e-6):
    moves = step * np.eye(params.size).reshape(-1, *params.shape)
    return np.array([function(params + m) - function(params - m) for m in moves]) / (2 * step)


@each_loss
@given(st.integers(0, 999), st.floats(0, 5), st.floats(0, 1), st.booleans())
def test_gradients_match_finite_differences(kind, seed, alpha, l1_ratio, intercept):
    point = random_point(kind, seed, Penalty.of(alpha, l1_ratio), intercept)
    numeric = differences(lambda params: point.objective.at(params).value, point.params)
    slope = least_slope(point.params, point.gradient, point.objective.l1)
    assert_allclose(slope.ravel(), numeric, atol=1e-6)


@each_loss
@pytest.mark.parametrize("form", [DenseHessian, ImplicitHessian])
def test_hessians_match_finite_differences(kind, form, rng):
    point = random_point(kind, 0, Penalty(l2=0.3), True)
    numeric = differences(lambda params: point.objective.at(params).gradient.ravel(), point.params)
    chosen = rng.random(point.params.shape) < 0.7
    hessian = form(point, *np.nonzero(chosen))
    columns = [hessian.times(unit) / hessian.units for unit in np.diag(1 / hessian.units)]
    assert_allclose(columns, numeric[np.ix_(chosen.ravel(), chosen.ravel())], atol=1e-6)


@each_loss
@given(st.integers(0, 999), st.sampled_from([0, 0.5, 1]), st.booleans(), st.integers(0, 3))
def test_duality_gap_bounds_the_excess_and_closes(kind, seed, l1_ratio, intercept, closeness):
    far = random_point(kind, seed, Penalty.of(0.5, l1_ratio), intercept)
    best = far.objective.at(minimise(far.objective, Optimiser(tol=1e-13)).params)
    near = far.objective.at(best.params + far.params * 0.1**closeness)
    assert near.duality_gap() >= near.value - best.value > 0
    assert abs(best.duality_gap()) < 1e-5


@pytest.mark.parametrize("multinomial", [False, True])
def test_losses_are_finite_and_right_at_logits_of_1000(multinomial):
    logits = np.array([[1000.0, -1000, 1000, -1000]])
    scores = np.vstack([0 * logits, logits]) if multinomial else logits
    local = classification_loss([1, 1, 0, 0], multinomial=multinomial).at(scores)
    assert local.value == 2000
    assert local.gradient[-1].tolist() == [0, -1, 1, 0]
    assert not local.curvature.any()


@pytest.mark.parametrize("multinomial", [False, True])
def test_tiny_losses_keep_their_digits(multinomial):
    scores = np.array([[0.0, 0], [-50, 50]] if multinomial else [[-50.0, 50]])
    local = classification_loss([0, 1], multinomial=multinomial).at(scores)
    assert_allclose(local.value, 2 * np.exp(-50))
    assert_allclose(local.gradient[-1], [np.exp(-50), -np.exp(-50)])


def test_balanced_weights_of_training_masks():
    weights = balanced_weights([0, 0, 0, 1, 1], [[1, 1, 1, 1, 0], [0, 0, 1, 1, 1]])
    assert_allclose(weights, [[2 / 3, 2 / 3, 2 / 3, 2, 0], [0, 0, 1.5, 0.75, 0.75]])
