"""Mixed models against lmerTest's stored answers, closed forms and dense algebra."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import glmfmri as gf
from glmfmri.design.group.design import build_group_design
from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import DesignError
from glmfmri.glm.group import newton
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.glm.group.slopes import lacks_slope
from glmfmri.glm.group.units import independent_units
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from glmfmri.inference.rearrangements import Flips
from glmfmri.inference.sizes import asked_permutations
from glmfmri.inference.unit_flips import FlippedScores

STORED = Path(__file__).parent / "lmertest"
TABLE = pd.read_csv(STORED / "table.tsv", sep="\t", na_values="n/a")
ANSWERS = pd.read_csv(STORED / "answers.tsv", sep="\t")
OUTCOMES = TABLE.filter(regex=r"^y\d").to_numpy()
FIXED = "group * months + age + score + "


def fit_of(formula, values=OUTCOMES, table=TABLE):
    design = build_group_design(table, list(table["participant_id"]), parse_formula(formula))
    return GroupMaps(design, values, None, None, "")


@pytest.mark.parametrize("terms", ANSWERS["terms"].unique())
def test_estimates_errors_and_degrees_of_freedom_are_lmertests(terms):
    fit, answers = fit_of(FIXED + terms), ANSWERS[ANSWERS["terms"] == terms]
    assert answers["singular"].any() and not answers["singular"].all()
    for test, expected in answers.groupby("test"):
        contrast = fit.contrast(test)
        effect, variance = np.atleast_2d(contrast.effect)[0], np.atleast_2d(contrast.variance)[0]
        f = contrast.stat**2 if contrast.kind == "t" else contrast.stat
        np.testing.assert_allclose((effect - expected["effect"]) / expected["se"], 0, atol=1e-4)
        np.testing.assert_allclose(np.sqrt(variance), expected["se"], rtol=1e-4)
        np.testing.assert_allclose(f, expected["F"], rtol=2e-4, atol=1e-4)
        np.testing.assert_allclose(contrast.dof, expected["dof"], rtol=1e-3)
    variances = np.array([text.split() for text in answers["variances"].dropna()], float)
    ours = np.sort(np.column_stack([*fit.components.values()]))
    np.testing.assert_allclose(ours, variances, rtol=1e-3, atol=1e-4)


def test_a_balanced_design_has_the_analysis_of_variance_in_closed_form():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"participant_id": np.repeat(list("abcdefghij"), 4)})
    values = rng.normal(size=(10, 4, 150)) + rng.normal(size=(10, 1, 150)) * np.linspace(0, 2, 150)
    fit = fit_of("1 + (1 | participant_id)", values.reshape(40, -1), table)
    between, within = 4 * values.mean(axis=1).var(axis=0, ddof=1), values.var(1, ddof=1).mean(0)
    is_singular = between < within
    assert 0 < is_singular.sum() < 100 and fit.converged.all()
    expected = np.maximum(between - within, 0) / 4
    np.testing.assert_allclose(fit.components["intercept | participant_id"], expected, atol=1e-4)
    contrast, pooled = fit.contrast("mean"), values.reshape(40, -1).var(axis=0, ddof=1)
    np.testing.assert_allclose(contrast.variance, np.where(is_singular, pooled, between) / 40, 1e-4)
    np.testing.assert_allclose(contrast.dof, np.where(is_singular, 39, 9), 2e-3)
    np.testing.assert_allclose((fit.design.fixed @ fit.coefficients)[0], values.mean(axis=(0, 1)))


def test_the_units_of_maps_and_slopes_change_no_test():
    formula = FIXED + "(1 + months | participant_id)"
    plain = fit_of(formula).contrast("group:months")
    table = TABLE.assign(months=2000 + TABLE["months"] / 12)
    moved = fit_of(formula.replace("months", "slope(months)"), 1e-6 * OUTCOMES + 1, table)
    np.testing.assert_allclose(moved.contrast("group:months").z, plain.z, atol=1e-4)


def test_places_without_a_fit_are_untested_and_disturb_no_others():
    subject = pd.factorize(TABLE["participant_id"])[0]
    no_residuals = np.random.default_rng(0).normal(size=30)[subject]
    without_c = np.where(TABLE["group"] == "c", np.nan, OUTCOMES[:, 0])
    odd = [no_residuals, subject * 0 + 3, subject * np.nan, without_c]
    formula = FIXED + "(1 | participant_id)"
    fit = fit_of(formula, np.column_stack([OUTCOMES[:, 0], *odd]))
    assert fit.converged.tolist() == [True, False, True, True, True]
    assert np.isnan(fit.components["residual"]).tolist() == [False, True, True, True, False]
    assert np.isnan(fit.test(fit.hypothesis("c - a")).z).tolist() == [False] + 4 * [True]
    kept = (TABLE["group"] != "c").to_numpy()
    contrast = fit.test(fit.hypothesis("b:months - a:months"))
    for place, rows in ((0, kept | True), (4, kept)):
        alone = fit_of(formula, OUTCOMES[rows, :1], TABLE[rows]).contrast("b:months - a:months")
        np.testing.assert_allclose(contrast.stat[place], alone.stat[0], 1e-4)
        np.testing.assert_allclose(contrast.dof[place], alone.dof[0], 1e-3)


def covariance_of(fit, place):
    """The covariance of the maps, from the components of uncorrelated terms."""
    covariance = fit.components["residual"][place] * np.eye(len(fit.effects))
    for term in fit.design.random:
        variance = fit.components[f"{term.names[0]} | {term.factor}"][place]
        covariance += (
            variance * (term.levels == term.levels[:, None]) * (term.columns @ term.columns.T)
        )
    return covariance


def test_the_lower_of_two_minima_is_found(monkeypatch):
    table = TABLE[TABLE["family"].isin(["f1", "f4", "f5", "f11", "f12", "f13"])]
    table = table.groupby("participant_id").head(2)
    subject, rng = pd.factorize(table["participant_id"])[0], np.random.default_rng(0)
    values = rng.normal(size=(len(table), 1000)) + 2 * rng.normal(size=(10, 1000))[subject]
    formula = "months + age + (1 | participant_id) + (1 | family)"
    fit = fit_of(formula, values, table)
    best = fit.components["residual"]
    monkeypatch.setattr(newton, "_LEVELS_PER_PARAMETER", 0)
    once = fit_of(formula, values, table)
    differing = np.flatnonzero(
        np.abs(once.reml().roots ** 2 - fit.reml().roots ** 2).max(axis=1) > 0.5
    )
    assert len(differing) and np.isfinite(best).all()

    def deviance(covariance, y):
        residuals = linalg.null_space(fit.design.fixed.T)
        return -stats.multivariate_normal.logpdf(
            y @ residuals, cov=residuals.T @ covariance @ residuals
        )

    for place in differing:
        ours, first = (deviance(covariance_of(one, place), values[:, place]) for one in (fit, once))
        assert ours < first


def test_flipped_scores_are_those_of_the_null_model_in_dense_algebra():
    random, family = (
        "(1 + months || participant_id) + (1 | family)",
        pd.factorize(TABLE["family"])[0],
    )
    fit, null = fit_of(f"months + score + {random}"), fit_of(f"months + {random}")
    scores = fit.unit_scores(fit.hypothesis("score")).at(np.arange(6)).values[..., 0]
    for place in (0, 5):
        kept = np.isfinite(OUTCOMES[:, place])
        x, precision = null.design.fixed, np.linalg.inv(covariance_of(null, place)[kept][:, kept])
        both = np.column_stack([TABLE["score"], OUTCOMES[:, place]])[kept]
        both -= x[kept] @ np.linalg.solve(
            x[kept].T @ precision @ x[kept], x[kept].T @ precision @ both
        )
        sums, shares = (
            np.bincount(family[kept], both[:, 0] * (precision @ both)[:, k]) for k in (1, 0)
        )
        expected = sums / np.sqrt(shares.sum() * (sums**2 / shares).sum())
        np.testing.assert_allclose(scores[place], expected, atol=2e-3)


def test_flips_of_a_balanced_mean_are_those_of_the_subjects_means_at_any_size():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"participant_id": np.repeat(list("abcdefghi"), 3)})
    values = 1 + rng.normal(size=(9, 3, 20)) + rng.normal(size=(9, 1, 20))
    fit = fit_of("1 + (1 | participant_id)", values.reshape(27, -1), table)
    means = Permutable(values.mean(axis=1), np.ones((9, 1)), np.ones((1, 1)), "t")
    for options in (
        InferenceOptions(permutations=600),
        InferenceOptions(permutations=600, beyond=0.3),
    ):
        ours, plain = (
            asked_permutations(permutable, options, None, np.ones(20, bool))
            for permutable in (fit.unit_scores(fit.hypothesis("mean")), means)
        )
        assert ours.exact and ours.count == 512
        np.testing.assert_allclose(ours.stat, plain.stat, atol=1e-4)
        np.testing.assert_allclose(ours.tests["voxel"].p, plain.tests["voxel"].p)


@pytest.mark.parametrize(("groups", "spec"), [("xy", "y - x"), ("xyz", "group")])
def test_each_flip_gets_back_the_variance_that_other_effects_took(groups, spec):
    table = pd.DataFrame({"participant_id": np.repeat(list("abcdefghijkl"), 2)})
    table["group"] = np.repeat(np.resize(list(groups), 12), 2)
    values = np.random.default_rng(0).normal(size=(24, 2000))
    fit = fit_of("group + (1 | participant_id)", values, table)
    source = FlippedScores(fit.unit_scores(fit.hypothesis(spec)), Flips(30, 0, np.arange(12)), None)
    squares = np.hstack([tile.partial for tile in source.tiles(slice(0, 31))]) ** 2
    np.testing.assert_allclose(squares.mean(axis=1), (len(groups) - 1) / 11, rtol=0.1)


@pytest.mark.parametrize("spec", ["score", "group"])
def test_the_allowance_is_kenward_and_rogers_in_dense_algebra(spec):
    fit = fit_of("group + score + (1 + months | participant_id) + (1 | family)")
    rows, written = fit.hypothesis(spec).rows, fit.hypothesis(spec).as_written
    allowance = fit.reml().test(np.arange(OUTCOMES.shape[1]), rows, written).allowance
    assert (fit.contrast(spec).allowance[0] >= allowance[0] - 1e-9).all()  # a misfit may add to it
    covariance, parts = np.eye(len(TABLE)), [np.eye(len(TABLE))]
    for term in fit.design.random:
        same, z = term.levels == term.levels[:, None], np.linalg.qr(term.columns)[0]
        covariance += 3 * (term.levels.max() + 1) * same * (z @ z.T)
        for a, b in zip(*np.triu_indices(len(z.T)), strict=True):
            parts.append(same * (np.outer(z[:, a], z[:, b]) + np.outer(z[:, b], z[:, a])))
    assert np.isfinite(OUTCOMES[:, 0]).all() and np.isnan(OUTCOMES[:, 5]).any()
    for place in (0, 5):
        kept = np.isfinite(OUTCOMES[:, place])
        x, g = fit.reml().structure.basis[kept], np.array(parts)[:, kept][:, :, kept]
        precision = np.linalg.inv(covariance[kept][:, kept])
        weights = np.linalg.solve(x.T @ precision @ x, x.T @ precision)
        p, a = precision - precision @ x @ weights, rows @ weights
        a = np.linalg.solve(np.linalg.cholesky(a @ covariance[kept][:, kept] @ a.T), a)
        w = np.linalg.inv(np.einsum("kij,lji->kl", p @ g, p @ g) / 2)
        added = 2 * np.einsum("kl,kai,lai->", w, a @ g @ p, a @ g) / len(rows)
        dof = 2 * len(rows) / np.einsum("kl,kab,lba->", w, a @ g @ a.T, a @ g @ a.T)
        np.testing.assert_allclose(allowance[:, place] - [1, 0], [added, dof], 5e-3)


def misfitting(noisy, places, dropped=(2, 20, 50)):
    """Null visits of 6 + 24 subjects, with the small group's noise times `noisy`."""
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.delete(np.arange(90), list(dropped)), 3)
    table = pd.DataFrame({"participant_id": subject.astype(str), "months": 6.0 * visit})
    table["group"] = np.where(subject < 6, "few", "many")
    values = rng.normal(size=(len(table), places)) + rng.normal(size=(30, places))[subject]
    values[subject < 6] *= noisy
    return fit_of("group * months + (1 | participant_id)", values, table)


@pytest.mark.parametrize("noisy", [1, 3])
@pytest.mark.parametrize("spec", ["few:months - many:months", "months", ["mean", "months"]])
def test_a_small_noisy_group_holds_the_level_and_a_quiet_one_keeps_its_power(noisy, spec):
    contrast = misfitting(noisy, 3000).contrast(spec)
    assert [notice.code for notice in contrast.notices] == ["misfit_allowance"] * (noisy > 1)
    p = 2 * stats.norm.sf(abs(contrast.z)) if contrast.kind == "t" else contrast.p
    assert 0.025 < np.mean(p < 0.05) < 0.062 and np.mean(p < 0.002) < 0.004


def test_without_drop_outs_a_misfit_is_tested_and_flipped_as_the_subjects_slopes_are():
    fit, spec = misfitting(3, 600, dropped=[]), "few:months - many:months"
    slopes = (fit.effects[2::3] - fit.effects[::3]) / 12
    table = pd.DataFrame({"group": ["few"] * 6 + ["many"] * 24})
    plain = gf.fit_group(slopes, table, "group", in_order=True)
    np.testing.assert_allclose(fit.contrast(spec).z, plain.contrast("few - many").z, atol=0.25)
    both = fit.unit_scores(fit.hypothesis(spec)), plain.permutable("few - many")
    ours, theirs = (permutation_test(one, InferenceOptions(permutations=50)) for one in both)
    np.testing.assert_allclose(ours.z, theirs.z, atol=0.01)
    np.testing.assert_allclose(ours.tests["voxel"].null, theirs.tests["voxel"].null, atol=0.01)


@pytest.mark.parametrize("movers", [0, 1])
@pytest.mark.parametrize("spec", ["few - many", "few:months - many:months"])
def test_sites_neither_hide_a_noisy_group_nor_take_its_power(movers, spec):
    rng, (subject, visit) = np.random.default_rng(0), np.divmod(np.arange(90), 3)
    site = (subject + (subject < movers) * (visit == 2)) % 3
    table = pd.DataFrame({"participant_id": subject.astype(str), "months": 6.0 * visit})
    table = table.assign(group=np.where(subject < 6, "few", "many"), site=site.astype(str))
    values = rng.normal(size=(90, 2000)) + rng.normal(size=(30, 2000))[subject]
    values = values * np.where(subject < 6, 3, 1)[:, None] + rng.normal(size=(3, 2000))[site]
    fit = fit_of("group * months + (1 | participant_id) + (1 | site)", values, table)
    p = 2 * stats.norm.sf(abs(fit.contrast(spec).z))
    assert 0.03 < np.mean(p < 0.05) < 0.065 and np.mean(p < 0.002) < 0.005


def test_sites_as_the_only_random_term_do_not_hide_a_noisy_group():
    rng, subject = np.random.default_rng(0), np.arange(30)
    table = pd.DataFrame({"participant_id": subject.astype(str), "site": (subject % 3).astype(str)})
    table["group"] = np.where(subject < 6, "few", "many")
    values = rng.normal(size=(30, 2000)) * np.where(subject < 6, 3, 1)[:, None]
    fit = fit_of("group + (1 | site)", values + rng.normal(size=(3, 2000))[subject % 3], table)
    assert 0.03 < np.mean(abs(fit.contrast("few - many").z) > 1.96) < 0.065


def with_items(slope, noisy):
    """Null trials of 4 + 8 subjects, who see each of 8 items in one of two conditions."""
    rng, (subject, item) = np.random.default_rng(0), np.divmod(np.arange(96), 8)
    sign = (subject + item) % 2 - 0.5
    table = pd.DataFrame({"participant_id": subject.astype(str), "item": item.astype(str)})
    table = table.assign(group=np.where(subject < 4, "few", "many"), sign=sign)
    values = rng.normal(size=(96, 300)) + rng.normal(size=(12, 300))[subject]
    values *= np.where(subject < 4, noisy, 1)[:, None]
    values += (
        rng.normal(size=(8, 300))[item] + slope * rng.normal(size=(8, 300))[item] * sign[:, None]
    )
    return values, table


def test_a_slope_that_items_lack_is_tested_as_if_they_had_it():
    values, table = with_items(1.5, 1)
    formula = "slope(sign) + (1 | participant_id) + (1 | item)"
    lacking = fit_of(formula, values, table).contrast("sign")
    right = fit_of(formula.replace("1 | item", "1 + sign || item"), values, table).contrast("sign")
    assert [notice.code for notice in lacking.notices] == ["misfit_allowance"]
    assert np.mean(abs(lacking.stat) > 2) > 0.2
    is_found = abs(right.z) > 1.96
    assert is_found.sum() > 5 and np.all(abs(lacking.z) < abs(right.z) + 0.05)
    np.testing.assert_allclose(lacking.z[is_found], right.z[is_found], atol=0.1)


def test_items_are_not_blamed_for_a_noisy_group():
    fit = fit_of("group * slope(sign) + (1 | participant_id) + (1 | item)", *with_items(0, 3))
    assert {lacking.term.factor for lacking in fit.lacking_slopes} == {"participant_id"}


def test_a_slope_is_not_lacking_beside_a_term_of_several_columns_that_has_it():
    values, table = with_items(1.5, 1)
    fit = fit_of("slope(sign) + (1 | participant_id) + (1 | item)", values[:, :60], table)
    (lacking,), sign = fit.lacking_slopes, table["sign"].to_numpy()
    columns = np.column_stack([sign, (table["group"] == "few") - 1 / 3])
    both = replace(lacking.term, columns=columns, names=("sign", "group"))
    assert not lacks_slope(fit.reml(), both.levels, sign, [both])


def test_a_variance_of_zero_leaves_no_place_untested_at_a_visit_that_some_missed():
    rng, (subject, visit) = np.random.default_rng(0), np.divmod(np.arange(48), 3)
    table = pd.DataFrame({"participant_id": subject.astype(str), "visit": [*"abc"] * 16})
    table["group"] = np.where(subject < 8, "few", "many")
    values = rng.normal(size=(48, 200)) * (1 + visit[:, None])
    stays = (visit == 0) | (subject % 3 > 0)
    fit = fit_of("group * visit + (1 | participant_id)", values[stays], table[stays])
    contrast = fit.contrast("few:c - many:c")
    assert (fit.components["intercept | participant_id"] < 1e-9).sum() > 20
    assert [notice.code for notice in contrast.notices] == ["misfit_allowance"]
    assert np.isfinite(contrast.z).all()


def test_a_misfit_in_a_few_places_is_found():
    fit = misfitting(1, 1000)
    fit.effects[:17, :20] *= 3
    assert fit.contrast("few:months - many:months").notices


def test_small_studies_hold_their_level_where_satterthwaites_p_does_not():
    """Four pairs of twins. The rates are means over designs, which differ by about a point."""
    rng, family, rates = np.random.default_rng(0), np.r_[0:4, 0:8], []
    table = pd.DataFrame({"participant_id": [*"abcdefghijkl"], "family": family})
    for _ in range(8):
        table["score"] = rng.normal(size=12) + rng.normal(size=8)[family]
        values = rng.normal(size=(12, 2000)) + 1.5 * rng.normal(size=(8, 2000))[family]
        fit = fit_of("score + (1 | family)", values, table)
        score, mean = (fit.test(fit.hypothesis(spec)) for spec in ("score", "mean"))
        plain = stats.t.sf(np.abs(score.stat), score.dof)
        rates.append(np.mean([plain < 0.025, np.abs(score.z) > 1.96], axis=1))
    before, after = np.mean(rates, axis=0)
    assert before > 0.07 and 0.04 < after < 0.06
    # The level of the families has 6 degrees of freedom, and a variance of 0 gives 10.
    far = replace(mean, stat=np.full(2000, 8.0)).p
    assert stats.t.sf(8, 10) * 5 < np.nanmin(far) and np.nanmax(mean.dof) > 9.9


def test_p_survives_saving_and_conjunction_and_agrees_with_the_interval(tmp_path):
    formula, values = "score + (1 | participant_id) + (1 | family)", OUTCOMES + 1
    fit = gf.fit_group(values, TABLE, formula, in_order=True)
    mean, score = fit.contrast("mean"), fit.contrast("score")
    assert (mean.p > stats.t.sf(mean.stat, mean.dof) * 1.01).any()
    saved = gf.load_contrast(mean.save(tmp_path, report=False))
    np.testing.assert_allclose(saved.z, mean.z, 1e-5)
    stronger = replace(score, stat=np.full(len(score.stat), 99.0), allowance=None)
    np.testing.assert_allclose(gf.conjunction([stronger, mean]).z, np.maximum(mean.z, 0))
    edge = np.sqrt(mean.allowance[0]) * stats.t.isf(0.025, mean.dof)
    for side in (1 - 1e-9, 1 + 1e-9):
        np.testing.assert_allclose(replace(mean, stat=edge * side).p, 0.025, 1e-6)


@pytest.mark.parametrize(
    ("terms", "count"), [("stimulus", "1 independent"), ("site", "5 independent")]
)
def test_designs_without_enough_independent_units_cannot_be_flipped(terms, count):
    with pytest.raises(DesignError, match=f"{count}.*of .?{terms}"):
        independent_units(fit_of(f"age + (1 | participant_id) + (1 | {terms})").design)


@pytest.mark.parametrize(("size", "copies"), [(0, 1), (0, 100), (0.1, 1)])
def test_a_missing_slope_is_noticed_and_no_other(size, copies):
    subject, rng = pd.factorize(TABLE["participant_id"])[0], np.random.default_rng(0)
    months, places = TABLE["months"].to_numpy(), 100 // copies
    values = rng.normal(size=(len(TABLE), places)) + rng.normal(size=(30, places))[subject]
    values += size * rng.normal(size=(30, places))[subject] * months[:, None]
    fit = fit_of("months + (1 | participant_id)", np.tile(values, copies))
    assert lacks_slope(fit.reml(), subject, months) == (size > 0)
