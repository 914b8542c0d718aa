"""Random terms in group formulas, from the formula to the saved result."""

import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import GlmfmriError, GlmfmriWarning
from glmfmri.group.methods import group_methods

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")
FULL = "group * months + (1 + months | participant_id) + (1 | family)"


def cohort(places=6, slope=0.0, dropped=(2, 11, 13, 14)):
    """20 subjects in 10 families, at 3 visits. The maps are by subject, in the rows' order."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(20), 3)
    table = pd.DataFrame({"participant_id": [f"sub-{k:02}" for k in subject]})
    table["group"] = np.where(subject // 2 % 2, "patient", "control")
    table["kin"], table["site"] = subject // 2, np.array([*"ab"])[subject // 10]
    table["visit"], table["months"] = [*"xyz"] * 20, np.tile([0, 6.5, 13], 20)
    table["score"] = rng.normal(size=60) + 3 * (table["group"] == "patient")
    values = rng.normal(size=(60, places)) + 2 * rng.normal(size=(20, places))[subject]
    values += slope * rng.normal(size=(20, places))[subject] * table[["months"]].to_numpy()
    return np.delete(values, dropped, axis=0), table.drop(index=list(dropped))


def fitted(values, table, formula, **options):
    return gf.fit_group(values, table, formula, in_order=True, **options)


def notice(result, code):
    return next((text for text in result.notices if getattr(text, "code", "") == code), None)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("(months | participant_id)", [("participant_id", "intercept", "months")]),
        ("(1+months||kin)+(1|participant_id)", [("kin", "intercept"), ("kin", "months"), ...]),
        ("(1 | kin / Participant_ID)", [("kin", "intercept"), ("kin:participant_id", "intercept")]),
        (
            "(0 + visit | `kin`) + (1|participant_id)",
            [("kin", *(f"visit[{v}]" for v in "xyz")), ...],
        ),
        ("(visit | kin) + (1|participant_id)", [("kin", "intercept", "visit[y]", "visit[z]"), ...]),
    ],
)
def test_random_terms_mean_what_they_do_in_lme4(formula, terms):
    random = fitted(*cohort(1), formula).design.random
    assert len(random) == len(terms)
    for term, expected in zip(random, terms, strict=True):
        assert expected in (..., (term.factor, *term.names))


@pytest.mark.parametrize(
    "text",
    [
        "a | b",
        "(1 |)",
        "(0 | a)",
        "(x + 0 + y | a)",
        "(1 | a + b)",
        "(1 | a",
        "(1|a):b",
        "(1 | /a)",
    ],
)
def test_a_misspelt_random_term_is_refused(text):
    with pytest.raises(GlmfmriError, match="In the formula"):
        parse_formula(text)


def test_a_balanced_design_gives_the_paired_t_and_the_anova_variances():
    values, table = cohort(dropped=range(2, 60, 3))
    fit = fitted(values, table, "visit + (1 | participant_id)")
    differences = values[1::2] - values[::2]
    contrast = fit.contrast("y - x")
    np.testing.assert_allclose(contrast.stat, stats.ttest_1samp(differences, 0).statistic, 1e-4)
    np.testing.assert_allclose(contrast.dof, 19, 1e-3)
    np.testing.assert_allclose(fit.components["residual"], differences.var(0, ddof=1) / 2, 1e-4)


def test_a_covariate_that_changes_is_adjusted_for_or_refused_with_a_formula_that_does():
    values, table = cohort()
    values += 5 * table[["score"]].to_numpy()
    summaries = fitted(values, table, "group + score")
    assert np.allclose(summaries.contrast("score").effect, 5, atol=1)
    with pytest.raises(GlmfmriError, match="would not be adjusted") as error:
        summaries.contrast("patient - control")
    mixed = fitted(values, table, str(error.value).split("mixed model '")[1].split("'")[0])
    assert np.abs(mixed.contrast("patient - control").effect).max() < 4  # unadjusted, it is 15


def test_the_notice_of_dropped_subjects_gives_a_formula_that_keeps_them():
    text = notice(fitted(*cohort(), "group * visit").contrast("z - x"), "subjects_lack_maps")
    assert "17 of 20" in text
    assert (fitted(*cohort(), text.split("'")[-2]).contrast("z - x").coverage == 20).all()


def test_families_and_slopes_that_the_formula_lacks_bring_warnings():
    values, table = cohort(60, slope=0.4)
    table = table.rename(columns={"kin": "Family_ID"})
    for code in ("related_subjects", "random_slope_lacking"):
        with pytest.warns(GlmfmriWarning):
            text = notice(fitted(values, table, "months + (1 | participant_id)"), code)
        assert text.level == "warning"
        assert not notice(fitted(values, table, text.split("'")[-2]), code)
    assert not notice(fitted(*cohort(60), "months + (1 | participant_id)"), "random_slope_lacking")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("(1 | site/participant_id)", {}, "'site' has 2 levels"),
        ("(1 + group | participant_id)", {}, "does not vary within"),
        ("(visit | participant_id)", {}, "60 random effects for 56 maps"),
        ("(1 | participant_id) + (months | participant_id)", {}, "repeat each other"),
        ("months + (1 | kin)", {}, "would count as independent"),
        ("(1 | participant_id)", {"method": "mixed"}, "no effect with random terms"),
        ("(1 | participant_id) + (1 | visit)", {"permutations": 99}, "1 independent unit"),
        ("group", {"blocks": "kin", "permutations": 99}, "nothing to permute"),
        ("1", {"blocks": "kin", "permutations": 99}, "nothing to permute"),
        ("group + factor(odd)", {"blocks": "kin", "permutations": 99}, "nothing to permute"),
    ],
)
def test_errors_come_before_any_map_is_read(files, formula, options, message, capsys, monkeypatch):
    monkeypatch.setattr("glmfmri.group.fit.read_values", None)
    flags = [part for name, value in options.items() for part in (f"--{name}", str(value))]
    arguments = ["--table", files, "--formula", formula, "-o", files.with_name("refused")]
    assert main(["group", *map(str, arguments), *flags]) != 0
    assert message in " ".join(capsys.readouterr().err.split())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (values, table) = tmp_path_factory.mktemp("cohort"), cohort(8)
    values[:5, 0] = np.nan
    table = table.assign(family=table["kin"], map=[f"{k}.nii" for k in range(len(table))])
    table["odd"] = table["participant_id"].str[-1].astype(int) % 2
    for name, row in zip(table["map"], values, strict=True):
        nib.save(nib.Nifti1Image(row.reshape(2, 2, 2), np.eye(4)), folder / name)
    table.to_csv(folder / "maps.tsv", sep="\t", index=False)
    return folder / "maps.tsv"


def test_the_command_saves_what_the_function_fits(files, tmp_path):
    arguments = ["--table", files, "--formula", FULL, "--permutations", 99, "-o", tmp_path]
    assert main(["group", *map(str, arguments), "--no-report"]) == 0
    fit, saved = gf.fit_group(None, files, FULL), gf.load(tmp_path)
    assert saved.components.keys() == fit.components.keys() and saved.converged.all()
    for name, values in fit.components.items():
        np.testing.assert_allclose(saved.components[name], values, 1e-5, 1e-7)
    slopes = fit.contrast("patient:months - control:months")
    np.testing.assert_allclose(saved.contrast("group by months").stat, slopes.stat, 1e-5)

    rows = pd.read_table(tmp_path / "peakValues.tsv").query("test == 'group by months'")
    rows = rows.astype({"x": float})
    assert rows["x"].tolist() == pytest.approx(sorted(pd.read_table(files)["months"]))
    of_groups = [np.polyfit(r["x"], r["fitted"], 1)[0] for _, r in rows.groupby("series")]
    assert np.diff(of_groups)[0] == pytest.approx(slopes.effect[slopes.strongest("two")], 1e-4)

    sidecar = saved.saved.json("contrast-mean_stat-effect_statmap.json")
    text = group_methods(saved.record, [sidecar])
    assert f"linear mixed model “{FULL}”" in text and "Satterthwaite" in text and "families" in text
    assert "least squares" not in text and "within subjects" not in text


@pytest.mark.parametrize("in_regions", [False, True])
def test_a_report_says_which_tests_allow_for_a_misfit(in_regions, tmp_path):
    """Six subjects' slopes vary far more than the others', and their means do not."""
    rng, (subject, visit) = np.random.default_rng(0), np.divmod(np.arange(90), 3)
    table = pd.DataFrame({"participant_id": [f"sub-{k}" for k in subject], "session": visit})
    table["months"], table["map"] = 6.0 * visit, [f"{k}.nii" for k in range(90)]
    values = rng.normal(size=(90, 64)) + 9 * rng.normal(size=(30, 64))[subject]
    slopes = 2 + 4 * rng.normal(size=(30, 64)) * (np.arange(30) < 6)[:, None]
    values += slopes[subject] * (visit - 1)[:, None]
    for name, row in zip(table["map"], values, strict=True):
        nib.save(nib.Nifti1Image(row.reshape(4, 4, 4), np.eye(4)), tmp_path / name)
    table.to_csv(file := tmp_path / "maps.tsv", sep="\t", index=False)
    formula = "months + (1 | participant_id)"
    if in_regions:
        atlas = nib.Nifti1Image(np.arange(1, 65, dtype="i2").reshape(4, 4, 4), np.eye(4))
        values = gf.region_table([tmp_path / name for name in table["map"]], atlas)
        folder = gf.save_regions(values, tmp_path / "out", file, formula=formula)
        flags = gf.load(folder).tests.groupby("test")["allows_misfit"].all()
        assert flags.to_dict() == {"mean": False, "months": True}
    else:
        folder = gf.fit_group(None, file, formula).save(tmp_path / "out")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "For months, a sample of places showed" in page
    _, after = page.split("the degrees of freedom alone would give.")
    assert after.split()[:3] == ["</p>", "<div", 'class="table">']


def test_a_place_that_does_not_converge_is_named_and_mapped(files, tmp_path, monkeypatch):
    from glmfmri.glm.group import fit as module

    def failing(*arguments, fit_reml=module.fit_reml):
        fit = fit_reml(*arguments)
        fit.failed[3], fit.residual[3] = True, np.nan
        return fit

    monkeypatch.setattr(module, "fit_reml", failing)
    fit = gf.fit_group(None, files, "months + (1 | participant_id)")
    assert "1 of 8" in notice(fit, "not_converged")
    saved = gf.load(fit.save(tmp_path, report=False))
    assert np.flatnonzero(~saved.converged).tolist() == [3]
    assert np.flatnonzero(np.isnan(saved.contrast("months").z)).tolist() == [3]


def test_trials_are_rows_with_their_events_columns():
    rng, regions = np.random.default_rng(1), {"a": np.arange(4) < 2, "b": np.arange(4) >= 2}
    events = pd.DataFrame({"contrast": np.arange(8.0), "item": [*"stuvwxyz"], "usable": True})
    data = rng.normal(size=(10, 8, 4)) + rng.normal(size=(10, 1, 4)) * np.arange(8)[:, None]
    unusable = pd.concat([events[:1].assign(usable=False), events])
    patterns = {
        f"sub-{k}": gf.Patterns.open(np.vstack([np.full(4, 99), own]), unusable)
        for k, own in enumerate(data + 5 * rng.normal(size=(10, 1, 4)))
    }
    values = gf.region_table(patterns, regions)
    formula = "events.contrast + (1 + events.contrast | participant_id)"
    tests = gf.region_tests(values, None, formula, contrasts={"slope": "`events.contrast`"})
    slopes = [np.polyfit(range(8), own.reshape(8, 2, 2).mean(axis=2), 1)[0] for own in data]
    np.testing.assert_allclose(tests["t"], stats.ttest_1samp(slopes, 0).statistic, 1e-3)
    np.testing.assert_allclose(tests["dof"], 9, 1e-2)
    crossed = gf.region_tests(values, None, "(1 | participant_id) + (1 | item)")
    assert crossed["var(intercept | item)"].notna().all()
    people = pd.DataFrame({"participant_id": [*patterns], "item": 1})
    with warnings.catch_warnings(action="ignore"), pytest.raises(GlmfmriError, match="Both"):
        gf.region_tests(values, people, "item")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("group + (0 + months | participant_id)", r"intercept too: .* \+ \(1 \| participant_id\)'"),
        ("factor(kin) + (1 | kin/participant_id)", "'kin' leave nothing to the random intercepts"),
        ("months + (months - 1 | participant_id)", r"written as in \(0 \+ x \| id\)"),
        ("group + (0 + group | participant_id)", "'group' does not vary within"),
    ],
)
def test_a_random_term_that_cannot_do_its_job_is_refused(formula, message):
    with pytest.raises(GlmfmriError, match=message):
        fitted(*cohort(1), formula)


def test_slopes_over_visits_are_found_where_the_maps_are_too_few_for_each_level():
    formula = "visit + (1 | participant_id)"
    text = notice(fitted(*cohort(30, slope=0.5), formula), "random_slope_lacking")
    assert "'visit' clearly differs" in text
    assert "levels as numbers" in text
    assert notice(fitted(*cohort(30), formula), "random_slope_lacking") is None


def test_a_small_variable_group_is_found_and_a_variance_of_its_own_gives_welchs_test():
    values, table = cohort(30, dropped=())
    is_few = table["kin"].to_numpy() < 2
    table["group"] = np.where(is_few, "few", "many")
    values[is_few] += np.repeat(6 * np.random.default_rng(1).normal(size=(4, 30)), 3, axis=0)
    remedy = "group + (0 + group || participant_id)"
    plain, own = (fitted(values, table, text) for text in ("group + (1 | participant_id)", remedy))
    assert repr(remedy) in notice(plain, "random_slope_lacking")
    assert notice(own, "random_slope_lacking") is None
    means = values.reshape(20, 3, -1).mean(axis=1)
    welch, ours = stats.ttest_ind(means[:4], means[4:], equal_var=False), own.contrast("few - many")
    np.testing.assert_allclose([ours.stat, ours.dof], [welch.statistic, welch.df], rtol=1e-3)


def test_permuting_the_slope_of_one_subject_is_refused_with_that_reason():
    values, table = cohort(2)
    table["group"] = np.where(table["participant_id"] == "sub-01", "patient", "control")
    fit = fitted(values, table, "group * months + (1 | participant_id)")
    slope = "patient:months"
    with pytest.raises(GlmfmriError, match="single subject"):
        gf.threshold(fit.contrast(slope), permutable=fit.permutable(slope), permutations=99)


def test_a_visit_without_a_map_is_named(tmp_path):
    values, table = cohort(8, dropped=())
    table = table.rename(columns={"visit": "session"})[:12]
    paths = [tmp_path / f"{row.participant_id}_ses-{row.session}.nii" for row in table.itertuples()]
    for path, row in zip(paths, values, strict=False):
        nib.save(nib.Nifti1Image(row.reshape(2, 2, 2), np.eye(4)), path)
    fit = gf.fit_group(paths[1:], table, "months + (1 | participant_id)")
    assert "'sub-00 at x'" in notice(fit, "rows_without_maps")


def test_variances_by_group_need_several_maps_of_a_subject():
    values, table = cohort(1, dropped=())
    with pytest.raises(GlmfmriError, match=r"20 random effects for 20 maps.*Take the term out"):
        fitted(values[::3], table[::3], "group + (0 + group || participant_id)")
