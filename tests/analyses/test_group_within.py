"""Within-subject factors over first-level conditions, and first-level F contrasts."""

import json
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.multivariate import test_mvmean as hotelling

import glmfmri as gf
from glmfmri.errors import ContrastError, DesignError, InputError, OptionError
from glmfmri.glm import Contrast
from glmfmri.io.space import Space

WITHIN = {"face": ["sad", "happy"], "load": ["low", "mid", "high"]}
CELLS = [*map("_".join, product(*WITHIN.values()))]


def uneven(rng, *shape):
    """(subjects, cells, voxels), far from spherical and exact in float32."""
    mixing = rng.normal(size=(shape[1], shape[1]))
    return (mixing @ rng.normal(size=shape)).astype(np.float32).astype(float)


def by_condition(y, names=CELLS):
    return {f"s{k}": dict(zip(names, rows, strict=True)) for k, rows in enumerate(y)}


def anova(y, within):
    rows = [(k, *cell) for k in range(len(y)) for cell in product(*within.values())]
    table = pd.DataFrame(rows, columns=["subject", *within]).assign(y=y.ravel())
    return AnovaRM(table, "y", "subject", list(within)).fit().anova_table


def test_the_univariate_f_is_statsmodels_with_greenhouse_geisser(rng):
    y = uneven(rng, 9, 6, 2)
    fit = gf.fit_group(by_condition(y), within=WITHIN, within_test="univariate")
    peer = anova(y[..., 0], WITHIN)
    two, three = linalg.helmert(2, full=True), linalg.helmert(3, full=True)
    rows = {"face": (two[1:], three[:1]), "load": (two[:1], three[1:])}
    for term, sides in (rows | {"face:load": (two[1:], three[1:])}).items():
        contrast, (f, numerator, denominator, _) = fit.contrast(term), peer.loc[term]
        covariance = np.atleast_2d(np.cov(np.kron(*sides) @ y[..., 0].T))
        epsilon = np.trace(covariance) ** 2 / (numerator * np.sum(covariance**2))
        assert (contrast.stat[0], contrast.numerator_dof) == (pytest.approx(f), numerator)
        assert contrast.dof[0] == pytest.approx(epsilon * denominator)
        corrected = stats.f.sf(f, epsilon * numerator, epsilon * denominator)
        assert contrast.p[0] == pytest.approx(corrected)
    result = gf.threshold(contrast, permutable=fit.permutable("face:load"), permutations=20)
    assert_allclose(result.permutation.stat, contrast.stat, rtol=1e-4)


def test_groups_by_conditions_with_equal_variances_is_the_split_plot_anova(rng):
    y, group = uneven(rng, 12, 3, 4), np.repeat([*"abc"], [3, 4, 5])
    options = {"within": {"t": [*"xyz"]}, "within_test": "univariate", "equal_variances": True}
    table = {"id": [f"s{k}" for k in range(12)], "group": group}
    found = gf.fit_group(by_condition(y, "xyz"), table, "group", **options).contrast("group:t")
    centred = y - y.mean(axis=1, keepdims=True)
    fitted = np.array([centred[group == level].mean(axis=0) for level in group])
    effect, error = ((d**2).sum(axis=(0, 1)) for d in (fitted - centred.mean(0), centred - fitted))
    assert_allclose(found.stat, (effect / 4) / (error / 18))
    assert_allclose(found.dof, 18 * found.epsilon)


def test_more_cells_than_subjects_fall_back_on_the_univariate_f(rng):
    within = {"kind": [*"abc"], "bin": [*"12345678"]}
    y = uneven(rng, 12, 24, 3000)
    maps = by_condition(y, [*map("".join, product(*within.values()))])
    contrast = gf.fit_group(maps, within=within).contrast("kind:bin")
    assert contrast.stat[0] == pytest.approx(anova(y[..., 0], within)["F Value"]["kind:bin"])
    assert contrast.notices[0].code == "univariate_f"
    assert np.mean(contrast.p < 0.05) < 0.06
    with pytest.raises(DesignError, match=r"needs 15\. Set within_test to 'univariate'"):
        gf.fit_group(maps, within=within, within_test="multivariate").contrast("kind:bin")


@pytest.mark.parametrize(
    ("file", "cells"),
    [
        ("sub-{k}_contrast-{face}{Load}_stat-effect_statmap.nii", ()),
        ("sub-{k}/con_000{number}.nii", [f"con_000{number}" for number in range(6)]),
        ("sub-{k}_{load}-load-{face}.nii", "{load} load {face}"),
    ],
)
def test_files_find_their_cells_by_name(tmp_path, rng, file, cells):
    y, paths = uneven(rng, 5, 6, 4), []
    for k, (number, (face, load)) in product(range(5), enumerate(product(*WITHIN.values()))):
        name = file.format(k=k, number=number, face=face, load=load, Load=load.title())
        paths.append(tmp_path / name)
        paths[-1].parent.mkdir(exist_ok=True)
        nib.save(nib.Nifti1Image(y[k, number].reshape(4, 1, 1), np.eye(4)), paths[-1])
    fit = gf.fit_group(sorted(paths), within=WITHIN, cells=cells)
    expected = stats.ttest_rel(y[:, 3:].mean(axis=1), y[:, :3].mean(axis=1)).statistic
    assert_allclose(fit.contrast("happy - sad").stat, expected)
    assert_allclose(fit.contrast("sad:high").effect, y[:, 2].mean(axis=0))


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"within": {"face": ["sad", "glad"], "load": ["low", "mid"]}}, InputError, "'glad_low'"),
        ({"within": WITHIN, "cells": CELLS[:5]}, OptionError, "6 cells, but cells has 5"),
        ({"within": WITHIN, "cells": "{face}"}, OptionError, "not all different"),
        ({"within": "face=sad"}, OptionError, "two different levels"),
        ({"cells": CELLS}, OptionError, "Set within too"),
    ],
)
def test_cells_that_do_not_fit_are_explained(rng, options, error, complaint):
    with pytest.raises(error, match=complaint):
        gf.fit_group(by_condition(uneven(rng, 4, 6, 2)), **options)


def f_contrast(effect, rank=None):
    flat, space = np.ones(effect.shape[1]), Space(np.ones(effect.shape[1], bool))
    return Contrast("F", "F", effect, effect**2, flat, flat, space, "%", rank or len(effect))


def test_first_level_f_contrasts_are_tested_in_all_their_rows(rng):
    y = uneven(rng, 10, 3, 4)
    fit = gf.fit_group([f_contrast(rows) for rows in y], {"group": [*"ab"] * 5}, "1")
    mean = fit.contrast("mean")
    assert_allclose(mean.p, [hotelling(y[..., voxel]).pvalue for voxel in range(4)])
    assert_allclose(mean.effect, y.mean(axis=0))
    assert_allclose(fit.contrast("row[2]").stat, stats.ttest_1samp(y[:, 1], 0).statistic)
    fit = gf.fit_group([f_contrast(rows) for rows in y], {"group": [*"ab"] * 5}, "group")
    assert_allclose(fit.contrast("a - b").effect, y[::2].mean(axis=0) - y[1::2].mean(axis=0))
    with pytest.raises(ContrastError, match="some terms only"):
        fit.contrast("a:row[1] - b")
    with pytest.raises(InputError, match="3 rows"):
        gf.fit_group([*map(f_contrast, y[1:]), f_contrast(y[0, :2])])


def test_rows_that_repeat_each_other_get_the_univariate_f(rng):
    y = uneven(rng, 10, 3, 4)
    differences = [f_contrast(rows - np.roll(rows, 1, axis=0), rank=2) for rows in y]
    found = gf.fit_group(differences).contrast("mean")
    direct = gf.fit_group(by_condition(y, "xyz"), within="t=x,y,z", within_test="univariate")
    assert_allclose(found.p, direct.contrast("t").p, rtol=1e-4)


def test_saved_time_courses_cross_with_conditions(tmp_path, rng):
    y, paths = uneven(rng, 6, 8, 4), []
    for k, (index, name) in product(range(6), enumerate("ab")):
        paths.append(tmp_path / f"sub-{k}_contrast-{name}_stat-effect_statmap.nii")
        bins = y[k, 4 * index : 4 * index + 4].T.reshape(4, 1, 1, 4)
        nib.save(nib.Nifti1Image(bins, np.eye(4)), paths[-1])
        paths[-1].with_suffix(".json").write_text(json.dumps({"Test": "F"}))
    fit = gf.fit_group(paths, within="kind=a,b", within_test="univariate")
    peer = anova(y[..., 0], {"kind": "ab", "row": range(4)})["F Value"]
    assert fit.contrast("kind:row").stat[0] == pytest.approx(peer["kind:row"])
    assert_allclose(fit.contrast("b").effect, y[:, 4:].mean(axis=0))
    with pytest.raises(DesignError, match="two subjects"):
        gf.fit_group(paths[:1])
