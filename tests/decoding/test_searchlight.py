import nibabel as nib
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import glmfmri as gf
from glmfmri.decoding import sphere_models


def sphere(shape, column, radius, sizes=(3, 3, 3)):
    places = np.argwhere(np.ones(shape)) * sizes
    return np.linalg.norm(places - places[column], axis=1) <= radius


def test_every_mask_voxel_is_a_centre_and_spheres_stop_at_the_mask(make, as_image):
    x, y, groups = make(runs=2, voxels=1000)
    sizes = gf.searchlight(as_image(x, (10, 10, 10)), y, groups, radius=3).image("voxels")
    on_border = np.isin(np.indices((10, 10, 10)), (0, 9)).sum(axis=0)
    np.testing.assert_array_equal(sizes.get_fdata(), 7 - on_border)

    inside = np.arange(1000) < 500
    mask = nib.Nifti1Image(inside.reshape(10, 10, 10).astype(np.uint8), sizes.affine)
    maps = [
        gf.searchlight(as_image(data, (10, 10, 10)), y, groups, radius=6, mask=mask).image()
        for data in (x, x + 9 * np.outer(y, ~inside))
    ]
    np.testing.assert_array_equal(*(image.get_fdata() for image in maps))
    np.testing.assert_array_equal(np.isfinite(maps[0].get_fdata()).ravel(), inside)


@pytest.mark.parametrize(
    ("model", "classes", "per_run"),
    [("ridge", 2, 8), ("ridge", 3, 9), ("ridge", 3, 3), ("logistic", 2, 7), ("softmax", 3, 8)],
)
@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_sphere_equals_decoding_its_voxels(make, as_image, model, classes, per_run, alpha):
    x, y, groups = make(runs=4, per_run=per_run, classes=classes, voxels=60, signal=0.3)
    x = x * np.geomspace(0.1, 10, 60) + 1000
    x[groups != 2, 30] = 5  # constant in one training fold
    shape, sizes = (5, 4, 3), (2, 3, 4)
    image = as_image(x, shape, sizes)
    found = gf.searchlight(image, y, groups, radius=6, model=model, alpha=alpha, centre=False)
    for column in (0, 17, 31):
        inside = sphere(shape, column, 6, sizes)
        fixed = {"model": model, "alpha": alpha or inside.sum(), "centre": False}
        assert found.voxels[column] == inside.sum()
        assert found.score[column] == pytest.approx(
            gf.decode(x[:, inside], y, groups, **fixed).score
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_ridge_divides_the_scores_of_unequal_classes_by_their_shares(
    make, as_image, centred, classes
):
    labels = np.tile([0, 0, 0, 0, 0, 1, 1, classes - 1], 5)
    x, y, groups = make(voxels=8, signal=0.5, labels=labels)
    found = gf.searchlight(as_image(x, (2, 2, 2)), y, groups, radius=6)
    x, indicators, predicted = centred(x, groups), np.eye(classes)[y], np.empty_like(y)
    for run in set(groups):
        test = groups == run
        fit = make_pipeline(StandardScaler(), Ridge(8)).fit(x[~test], indicators[~test])
        predicted[test] = (fit.predict(x[test]) / indicators[~test].mean(axis=0)).argmax(axis=1)
    np.testing.assert_allclose(
        found.score, np.mean([np.mean(predicted[y == k] == k) for k in set(y)])
    )


def test_a_continuous_target_gives_correlations(make, as_image, rng):
    x, _, groups = make(voxels=8)
    y = x[:, 0] + rng.standard_normal(40)
    expected = gf.decode(x, y, groups, alpha=8).correlation
    for permutations in (0, 3):
        image = as_image(x, (2, 2, 2))
        found = gf.searchlight(image, y, groups, radius=6, permutations=permutations)
        np.testing.assert_allclose(found.above_chance, expected, atol=1e-4)


@pytest.mark.parametrize(("model", "classes"), [("ridge", 2), ("ridge", 3), ("logistic", 2)])
def test_the_null_is_the_best_sphere_of_each_redone_searchlight(
    make, as_image, monkeypatch, model, classes
):
    x, y, groups = make(runs=3, per_run=11, classes=classes, voxels=36, signal=0.3)
    image, options = as_image(x, (4, 3, 3)), {"radius": 3, "model": model}
    whole = gf.searchlight(image, y, groups, permutations=4, **options)
    redone = [
        gf.searchlight(image, row, groups, **options) for row in whole.whole.task.shuffles.labels
    ]
    np.testing.assert_allclose(whole.score, redone[0].score)
    np.testing.assert_allclose(whole.null, [one.score.max() for one in redone[1:]])
    beaten = (whole.null[:, None] >= whole.score - 1e-9).sum(axis=0)
    np.testing.assert_allclose(whole.p, (1 + beaten) / 5)
    monkeypatch.setattr(sphere_models, "_BATCH_SCORES", 150)
    in_pieces = gf.searchlight(image, y, groups, permutations=4, **options)
    np.testing.assert_allclose(in_pieces.null, whole.null)


def test_a_planted_region_is_found_and_nothing_else(make, as_image, rng):
    x, y, groups = make(per_run=12, voxels=512)
    centre = np.ravel_multi_index((2, 5, 3), (8, 8, 8))
    planted = sphere((8, 8, 8), centre, 3)
    x += 2.5 * np.outer(y, planted * rng.choice([-1, 1], 512))
    steps = []
    found = gf.searchlight(
        as_image(x, (8, 8, 8)), y, groups, radius=3, permutations=199,
        progress=lambda *step: steps.append(step),
    )  # fmt: skip
    assert found.peak == centre
    assert (found.p[planted] <= 0.05).all()
    assert (found.p[~sphere((8, 8, 8), centre, 6)] > 0.05).all()
    assert found.image().get_fdata()[2, 5, 3] == pytest.approx(found.score.max() - 0.5)
    assert steps[-1][1] == steps[-1][2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": 2}, "holds one voxel of 3×3×3 mm"),
        ({"radius": 1e9}, "limit is 5,000"),
        ({"radius": -1}, "greater than 0"),
        ({"model": "l1"}, "cannot use the l1"),
        ({"select": 5}, "every voxel"),
    ],
)
def test_impossible_searchlights_are_refused(make, as_image, options, message):
    x, y, groups = make(voxels=1000)
    with pytest.raises(gf.GlmfmriError, match=message):
        gf.searchlight(as_image(x, (10, 10, 10)), y, groups, **options)


def test_plain_columns_have_no_searchlight(make):
    with pytest.raises(gf.GlmfmriError, match="no geometry"):
        gf.searchlight(*make())


def test_many_classes_are_summed_sparsely_to_the_same_scores(make, as_image, monkeypatch):
    x, y, groups = make(runs=3, per_run=12, classes=12, voxels=36, signal=0.5)
    image, atlas = as_image(x, (4, 3, 3)), np.ones((4, 3, 3), int)
    options = {"radius": 4, "permutations": 3, "atlas": atlas, "mask": "1"}
    sparse = gf.searchlight(image, y, groups, **options)
    monkeypatch.setattr(sphere_models, "_MOST_DENSE", 12)
    dense = gf.searchlight(image, y, groups, **options)
    np.testing.assert_allclose(sparse.score, dense.score)
    np.testing.assert_allclose(sparse.null, dense.null)
    assert sparse.score.mean() > 2 * sparse.chance


@pytest.mark.parametrize("permutations", [0, 3])
@pytest.mark.parametrize("n", [24, 240])
def test_voxels_that_vary_in_one_run_alone_predict_no_quantity(rng, as_image, n, permutations):
    runs, y = np.repeat(range(4), n // 4), rng.standard_normal(n)
    x = (rng.standard_normal((n, 48)) * (runs == 1)[:, None]).astype(np.float32)
    result = gf.searchlight(as_image(x, (4, 4, 3)), y, runs, radius=4.5, permutations=permutations)
    assert not result.score.any()
