"""What tests at named places found and how they were done, in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design.group.design import MEAN
from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import counted, listing
from glmfmri.group.effects import Effect
from glmfmri.group.methods import (
    design_methods,
    fit_methods,
    model_called,
)
from glmfmri.group.options import GroupOptions
from glmfmri.group.places.model import model_name
from glmfmri.group.places.record import PlacesRecord
from glmfmri.report.finding import Finding
from glmfmri.report.words import seed_sentence, span
from glmfmri.table import Table, p_value, plain
from glmfmri.thresholds.methods import SIZE_TESTS
from glmfmri.thresholds.wording import SIDES

_SHOWN = (
    *("region", "subjects", "effect", "interval", "cohens_d", "partial_r"),
    *("partial_eta_squared", "t", "F", "numerator_dof", "dof"),
    *("hypothesis", "p", "p_fwe", "p_fdr", "lower_ceiling", "upper_ceiling"),
)


LAG_COLUMNS = {"training_lag": " trained at {:g} s,", "lag": " at {:g} s"}
"""Seconds from the trials' onsets, which name places too where a contrast's values have them."""


def lags_in(table: pd.DataFrame) -> list[str]:
    """Those of the `LAG_COLUMNS` in which the table has any value."""
    return [column for column in LAG_COLUMNS if column in table and table[column].notna().any()]


class PlaceTest(NamedTuple):
    """One test of one model, with a row for each place, as a report calls it."""

    model: str
    name: str
    rows: pd.DataFrame
    title: str
    words: str
    expression: str
    """What its sign is that of."""

    @property
    def allows_misfit(self) -> bool:
        """Whether its p allows for a misfit of a mixed model's random terms."""
        return "allows_misfit" in self.rows and bool(self.rows["allows_misfit"].any())

    def correction(self, record: PlacesRecord) -> str:
        """How the test was corrected, in the words of a map's threshold."""
        options = record.analysis or GroupOptions()
        how = f"maximum statistic, up to {options.permutations:,} permutations"
        side = f"effects {options.size_words}" if options.size else SIDES[options.sided]
        side = "F test" if self.rows["F"].notna().any() else side
        together = ", over all tests together" * options.across_contrasts
        method = how if options.permutations else "Holm's method"
        return f"Family-wise p ≤ {record.alpha:g} by {method}, {side}{together}"

    def finding(self, record: PlacesRecord, noun: str) -> Finding:
        rows, correction = self.rows, self.correction(record)
        passes, subjects = int((rows["p_fwe"] <= record.alpha).sum()), rows["subjects"].max()
        said = outcome(rows, record.alpha, noun, with_level=False)
        if len(rows) == 1 and rows["effect"].notna().all():
            effect, p = rows[["effect", "p_fwe"]].iloc[0]
            said += f" Effect {plain(effect)}, p = {p_value(p)}."
        subjects = None if pd.isna(subjects) else int(subjects)
        volume = _counted_places(rows, noun)
        surviving = passes if rows["p_fwe"].count() else None
        return Finding(self.title, self.words, said, surviving, subjects, correction, volume)


def named_tests(
    tests: pd.DataFrame, record: PlacesRecord, apart: Sequence[str]
) -> Iterator[PlaceTest]:
    """A model of within-subject factors is named by them, which its tests need not repeat."""
    factors = " by ".join(record.analysis.within) if record.analysis else ""
    for model, title, rows in each_test(record.renamed(tests), apart):
        name, contrast = rows["test"].iloc[0], rows["contrast"].iloc[0]
        measure = "" if model == factors else model
        effect = record.effects.get(name) or Effect(words=name, expression=name)
        words = effect.of(measure, record.expressions.get(contrast), record.analysis)
        yield PlaceTest(model, name, rows, title if measure else name, *words)


def each_test(
    tests: pd.DataFrame, apart: Sequence[str] = ()
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The name of the model, the title and the rows of each test in a table of tests."""
    keys = [*apart, "contrast"]
    for (*labels, test), rows in tests.groupby([*keys, "test"], sort=False):
        model = model_name(dict(zip(keys, labels, strict=True)))
        yield model, f"{model}: {test}" if model and test != MEAN else str(model or test), rows


def place_names(rows: pd.DataFrame) -> pd.Series:
    """Each row's region, or pair of regions, with its hemisphere if it has a column for that."""
    names = rows["region"].astype(str)
    if "other" in rows:
        names += " – " + rows["other"]
    for column in lags_in(rows):
        names += rows[column].map(LAG_COLUMNS[column].format).where(rows[column].notna(), "")
    return names + " (" + rows["hemi"] + ")" if "hemi" in rows else names


def outcome(rows: pd.DataFrame, alpha: float, noun: str, with_level: bool = True) -> str:
    """Say which places pass one test. `rows` has a row for each, and `noun` says what they are."""
    if (untested := rows["p_fwe"].isna()).all():
        return "Not tested, as too few subjects have differing values."
    passing = rows[rows["p_fwe"] <= alpha].sort_values("p")
    tested = _counted_places(rows, noun)
    if "hypothesis" in rows:
        tested += f" with an effect {rows['hypothesis'].iloc[0]}"
    start = f"{len(passing) or 'None'} of {tested}" + f" at family-wise p ≤ {alpha:g}" * with_level
    signs = passing["effect"].map(_sign) if "hypothesis" not in rows else [""] * len(passing)
    by_sign = place_names(passing).groupby(np.array(signs), sort=False)
    named = "; ".join(listing(names, 6) + sign for sign, names in by_sign)
    end = f" Not tested: {listing(place_names(rows[untested]), 6)}." if untested.any() else ""
    return f"{start}: {named}.{end}" if named else f"{start}.{end}"


def _sign(effect: float) -> str:
    """An F test has no effect, and so no sign."""
    return " (positive)" * (effect > 0) + " (negative)" * (effect < 0)


def _counted_places(rows: pd.DataFrame, noun: str) -> str:
    return counted(int(rows["p_fwe"].count()), (noun, "lag", "lag pair")[len(lags_in(rows))])


def table_of_tests(
    rows: pd.DataFrame, unit: str, most: int = 20, keys: Sequence[str] = (), about: str = ""
) -> Table:
    """Tests as a reader sees them: all in their order, or else the `most` with the smallest p.

    `keys` are the columns that stand before the place's name, and `about` starts the caption.
    An F test gets its partial η², which is F·df₁ / (F·df₁ + df₂).
    """
    shown = rows.sort_values("p") if len(rows) > most else rows
    shown = shown.assign(region=place_names(shown))
    if "t" in shown:  # scores at chance can cancel, but for a rounding error
        shown["effect"] = shown["effect"].mask(shown["t"].abs() < 1e-9, 0.0)
    if "ci_low" in shown:
        limits = shown[["ci_low", "ci_high"]].dropna()
        shown["interval"] = pd.Series([*map(tuple, limits.to_numpy())], limits.index, object)
    if {"F", "numerator_dof"} <= set(shown):
        shown["numerator_dof"] = shown["numerator_dof"].where(shown["F"].notna())
        explained = shown["F"] * shown["numerator_dof"]
        shown["partial_eta_squared"] = explained / (explained + shown["dof"])
    columns = [name for name in (*keys, *_SHOWN) if name in shown and shown[name].notna().any()]
    caption = f"{about} Effects are in {unit}.".strip() if unit and "effect" in columns else about
    return Table(shown[columns], caption, most=most, is_sortable=True)


def model_methods(
    tests: pd.DataFrame, record: PlacesRecord, noun: str, misfits: Sequence[str]
) -> Iterator[str]:
    """The sentences of a methods text about these `tests`. `fit_methods` explains `misfits`."""
    options, sizes = record.analysis, tests.loc[tests["p_fwe"].notna(), "subjects"]
    if options is None or sizes.empty:
        return
    formula = parse_formula(options.formula)
    method = "reml" if formula.random else "ols"
    model = model_called(formula.crossed_with([*options.within]).text, method)
    yield f"The {noun}s' values of {span(sizes)} subjects were analysed in {model}."
    if record.has_trials:
        yield "Each observation was the estimate of one trial."
    yield from design_methods(options, record.notices, record.effects.items(), record.has_trials)
    yield from fit_methods(options, method, record.learnt_noise, noun, misfits)
    if formula.columns and not (formula.random or record.learnt_noise or options.equal_variances):
        yield "Any groups compared had variances of their own."
    if options.size:
        yield f"The tests were of effects {options.size_words}, with two-sided 95% intervals."
        yield SIZE_TESTS[options.size_test]
    elif tests["t"].notna().any():
        one_sided = "one-sided, for " * (options.sided != "two")
        yield f"The t tests were {one_sided}{SIDES[options.sided]}, with two-sided 95% intervals."
    if tests["cohens_d"].notna().any():
        yield "Cohen's d is the effect over the residual standard deviation between subjects."
    if options.permutations and not formula.random and tests["F"].notna().any():
        yield "Permutations of F tests used the univariate F."
    noun = f"{noun}s and any lag" if lags_in(tests) else noun
    family = f"all {noun}s and tests" if options.across_contrasts else f"the {noun}s of each test"
    is_whole = getattr(options, "mask", None) is None  # a mask may lie in one hemisphere
    family += " in both hemispheres" if "hemi" in tests and is_whole else ""
    how = "by Holm's (1979) method"
    if options.permutations:
        how = f"by the maximum statistic of up to {options.permutations:,} permutations"
    yield f"The family-wise error rate was held at {record.alpha:g} over {family}, {how}."
    if options.permutations:
        yield seed_sentence(options.seed)
