"""Error rates and power of mixed models, and their agreement with lmerTest on real twins.

Null studies with visits have true effects of time and of a covariate. A seventh of the subjects
drop out after one visit, and a fifth of the others after two. A tenth of the maps lack a slice.
Intercepts have the SD of the residuals, or 0.7 of it between families. Slopes add 1.5 SDs in a
year. Twenty studies share a design and flips. `score` differs both within and between families. So
few flips as FLIPS make 5% attainable exactly.

The twins are those of Botvinik-Nezer et al., under GLMFMRI_TEST_DATA. That part needs Rscript, with
lmerTest, and is left out without them.
"""

import io
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from glmfmri.design.group.design import GroupDesign, build_group_design
from glmfmri.design.group.formula import parse_formula
from glmfmri.glm.group.fit import GroupContrast, GroupMaps
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.cutoffs import benjamini_hochberg, p_of
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import NullMaxima, permutation_test
from glmfmri.inference.rearrangements import Flips
from glmfmri.inference.scan import NullScorer, NullTile
from glmfmri.inference.unit_flips import FlippedScores
from glmfmri.parallel import blocks
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict

ALPHA, FLIPS, FORMING_P, STUDIES, STUDIES_PER_DESIGN = 0.05, 19, 0.01, 400, 20
SHAPE, FWHM_VOXELS = (7, 7, 5), 2
PLACES, NEIGHBOURS = int(np.prod(SHAPE)), Neighbours.of_voxels(np.argwhere(np.ones(SHAPE)))
TESTS = {"voxel": "Maximum", "cluster": "Cluster mass", "tfce": "TFCE"}
BLOB = np.pad(np.ones((3, 3, 3), bool), ((2, 2), (2, 2), (1, 1))).ravel()

INTERCEPT, SLOPE = "(1 | participant_id)", "(1 + months | participant_id)"
FAMILY, SITE = "(1 | family)", "(1 | site)"


class Scenario(NamedTuple):
    subjects: int
    random: str
    groups: int = 2
    misfit: str = ""
    """What the data have and the formula lacks: "slopes", or a "noisy" group of six."""

    @property
    def contrasts(self) -> dict[str, str]:
        """Twins without a term for the subject have one visit."""
        if self.random == FAMILY:
            return {"group": "b - a", "score": "score"}
        if self.misfit:
            return {
                "group × time": "b:months - a:months",
                "time": "months",
                "F": ["mean", "months"],
            }
        if self.groups > 2:
            return {"group, F": "group", "group × time, F": "group:months"}
        return {"group": "b - a", "group × time": "b:months - a:months"}


SCENARIOS = {
    "12, intercepts": Scenario(12, INTERCEPT),
    "12, slopes": Scenario(12, SLOPE),
    "24 in three groups, slopes": Scenario(24, SLOPE, 3),
    "40, slopes": Scenario(40, SLOPE),
    "100, intercepts": Scenario(100, INTERCEPT),
    "12 with twins, one visit": Scenario(12, FAMILY),
    "30 with twins, intercepts": Scenario(30, f"{INTERCEPT} + {FAMILY}"),
    "45 with twins, one visit": Scenario(45, FAMILY),
    "100 with twins, one visit": Scenario(100, FAMILY),
    "30, with slopes that the formula lacks": Scenario(30, INTERCEPT, misfit="slopes"),
    "36, a group of six three times as noisy": Scenario(36, INTERCEPT, misfit="noisy"),
    "The same, and some change site": Scenario(36, f"{INTERCEPT} + {SITE}", misfit="noisy"),
    "30, lacking sites' slopes too": Scenario(30, f"{INTERCEPT} + {SITE}", misfit="slopes"),
}


def cohort(scenario: Scenario, rng: np.random.Generator) -> pd.DataFrame:
    """Two thirds are twins if the model has families. Twins are in the same group."""
    subject, visit = np.divmod(np.arange(scenario.subjects * 3), 3)
    twins = scenario.subjects // 3 * 2 * (FAMILY in scenario.random)
    family = np.where(subject < twins, subject // 2, subject - twins // 2)
    score = rng.normal(size=(2, scenario.subjects))
    table = pd.DataFrame(
        {
            "participant_id": [f"s{number}" for number in subject],
            "family": [f"f{number}" for number in family],
            "site": [f"c{number}" for number in (subject + visit * (subject % 8 == 0)) % 3],
            "group": np.array(list("abc"))[family % scenario.groups],
            "score": score[0, subject] + score[1, family],
            "months": 6 * visit + rng.uniform(size=len(visit)),
        }
    )
    if scenario.misfit == "noisy":
        table["group"] = np.where(subject < 6, "a", "b")
    if scenario.random == FAMILY:
        return table[visit == 0]
    visits = 2 + (rng.uniform(size=scenario.subjects) > 0.2) - (subject[::3] % 7 == 3) * 2
    return table[visit < np.maximum(visits, 1)[subject]]


def smooth(rng: np.random.Generator, maps: int) -> np.ndarray:
    """Noise (maps, studies · places) with an SD of 1."""
    noise = rng.standard_normal((maps, STUDIES_PER_DESIGN, *SHAPE), np.float32)
    noise = ndimage.gaussian_filter(noise, FWHM_VOXELS / 2.355, mode="wrap", axes=(2, 3, 4))
    return noise.reshape(maps, -1) / noise.std()


def simulate(scenario: Scenario, rng: np.random.Generator, effect: float = 0) -> GroupMaps:
    """Studies side by side. In the blob, group b's change over a year is greater by `effect`."""
    table = cohort(scenario, rng)
    fixed = "group + score" if scenario.random == FAMILY else "group * months + score"
    design = design_of(table, f"{fixed} + {scenario.random}")
    values, years = smooth(rng, len(table)), table[["months"]].to_numpy() / 12
    for term in design.random:
        count = term.levels.max() + 1
        values += smooth(rng, count)[term.levels] * (0.7 if term.factor == "family" else 1)
        if len(term.names) > 1 or scenario.misfit == "slopes":
            values += smooth(rng, count)[term.levels] * years * 1.5
    if scenario.misfit == "noisy":
        values[table["group"] == "a"] *= 3
    if scenario.random != FAMILY and not scenario.misfit:
        values += 2 * years + table[["score"]].to_numpy()
    values += effect * years * (table[["group"]] == "b").to_numpy() * np.resize(BLOB, len(values.T))
    lacking = rng.uniform(size=(len(table), STUDIES_PER_DESIGN)) < 0.1
    values.reshape(len(table), -1, *SHAPE)[..., 0][lacking] = np.nan
    return GroupMaps(design, values + 5 * (not scenario.misfit), None, None, "")


def design_of(table: pd.DataFrame, formula: str) -> GroupDesign:
    return build_group_design(table, list(table["participant_id"]), parse_formula(formula))


def p_values(
    maps: GroupMaps, contrast: GroupContrast, rng: np.random.Generator, flips: int
) -> np.ndarray:
    """(studies, 5, places): p, then p corrected by FDR and by each family-wise test.

    These are the steps of `permutation_test`, with the scores of all studies made together.
    """
    scores = maps.unit_scores(maps.hypothesis(contrast.expression))
    scheme = Flips(flips, int(rng.integers(2**31)), np.unique(scores.units))
    source = FlippedScores(scores, scheme, None)
    partial, dof = (
        np.zeros((flips + 1, len(source.z)), np.float32),
        np.ones((1, len(source.z)), "f"),
    )
    for tile in source.tiles(slice(0, flips + 1)):
        partial[:, tile.columns], dof[:, tile.columns] = tile.partial, tile.dof
    plain, studies = p_of(contrast.z, "two" if source.signed else "positive"), []
    options = InferenceOptions(permutations=flips, tfce=True, cluster_threshold=FORMING_P)
    for own in blocks(len(plain), PLACES):
        study, tile = copy(source), NullTile(np.arange(PLACES), partial[:, own], dof[:, own])
        study.z, study.tiles = source.z[own], lambda _, tile=tile: [tile]
        scorer = NullScorer(study, options, NEIGHBOURS)
        observed, null = scorer.scores(study.z), scorer.maxima(slice(0, flips + 1))
        corrected = [
            NullMaxima(observed[name], np.append(np.nanmax(observed[name]), null[name][1:])).p
            for name in TESTS
        ]
        studies.append([plain[own], benjamini_hochberg(plain[own]), *corrected])
    return np.array(studies)


def alone(maps: GroupMaps, specs: dict, rng: np.random.Generator) -> Iterator[tuple]:
    """For each study and contrast, its label, `p_values` and `lmertest_p`.

    A misfit is learnt from a study's own voxels, so these studies are fitted one at a time.
    """
    for own in blocks(maps.effects.shape[1] // 2, PLACES):
        study = GroupMaps(maps.design, maps.effects[:, own], None, None, "")
        for label, spec in specs.items():
            contrast = study.test(hypothesis := study.hypothesis(spec))
            options = {"permutations": FLIPS, "tfce": True, "cluster_threshold": FORMING_P}
            options = InferenceOptions(**options, seed=int(rng.integers(2**31)))
            plain = p_of(contrast.z, "two" if contrast.kind == "t" else "positive")
            p = [plain, benjamini_hochberg(plain)]
            if SITE not in [f"(1 | {term.factor})" for term in maps.design.random]:
                tests = permutation_test(study.unit_scores(hypothesis), options, NEIGHBOURS).tests
                p += [tests[name].p for name in TESTS]
            yield label, np.array([p]), lmertest_p(contrast)


def lmertest_p(contrast: GroupContrast) -> np.ndarray:
    """(studies, 2, places): p without the allowance for small samples, and then with FDR."""
    z = replace(contrast, allowance=None).z.reshape(-1, PLACES)
    p = p_of(z, "two" if contrast.kind == "t" else "positive")
    return np.array([[study, benjamini_hochberg(study)] for study in p])


def null_rows(name: str, seed: int, verdict: Verdict) -> list[list[str]]:
    """A row for each contrast of a scenario."""
    scenario, rng = SCENARIOS[name], np.random.default_rng([1, seed])
    p, peers, failed = defaultdict(list), defaultdict(list), []
    for _ in range(STUDIES // STUDIES_PER_DESIGN):
        maps = simulate(scenario, rng)
        if scenario.misfit:
            for label, ours, theirs in alone(maps, scenario.contrasts, rng):
                p[label].append(ours)
                peers[label].append(theirs)
            continue
        failed.append(~maps.converged)
        for label, spec in scenario.contrasts.items():
            contrast = maps.test(maps.hypothesis(spec))
            p[label].append(p_values(maps, contrast, rng, FLIPS))
            peers[label].append(lmertest_p(contrast))
    rows = []
    for label, parts in p.items():
        values, cells = np.concatenate(parts), []
        title, peer = f"{name}, {label}", np.concatenate(peers[label])
        for level, least in ((0.05, 0 if scenario.misfit else 0.04), (0.001, 0)):
            shares = np.sum(values[:, 0] < level, axis=1) / np.isfinite(values[:, 0]).sum(axis=1)
            cells.append(verdict.spread_rate(f"{title}, p < {level}", shares, level, PLACES, least))
        findings = (values[:, 1:] <= ALPHA).any(axis=2).T
        for correction, hits in zip(["FDR", *TESTS.values()], findings, strict=False):
            cells.append(verdict.rate(f"{title}, {correction}", hits, ALPHA))
        cells += [""] * (1 + len(TESTS) - len(findings))
        of_peer = np.mean(peer[:, 0] < ALPHA), (peer[:, 1] <= ALPHA).any(axis=1).mean()
        cells.append(", ".join(f"{100 * rate:.1f}" for rate in of_peer))
        rows.append([name, label, *cells, f"{np.sum(failed)}" * bool(failed)])
    return rows


def power_row(name: str, effect: float) -> list[str]:
    """The share of the blob that each correction finds."""
    rng, spec = np.random.default_rng(2), "b:months - a:months"
    fits = [simulate(SCENARIOS[name], rng, effect) for _ in range(3)]
    tests = [(maps, maps.test(maps.hypothesis(spec))) for maps in fits]
    p = np.concatenate([p_values(maps, contrast, rng, 99) for maps, contrast in tests])
    peer = np.concatenate([lmertest_p(contrast) for _, contrast in tests])
    shares = (np.hstack([p, peer])[..., BLOB] <= ALPHA).mean(axis=(0, 2))
    row = [name, f"{effect:g}", *(f"{share:.0%}" for share in shares[:-2])]
    row.append("{:.0%}, {:.0%}".format(*shares[-2:]))
    print(*row, sep=" | ", flush=True)
    return row


LMERTEST = """
suppressMessages(library(lmerTest))
table <- read.csv(file("stdin"))
control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-9))
for (measure in tail(names(table), 37)) {
  formula <- as.formula(paste(measure, "~", commandArgs(TRUE)))
  fit <- suppressMessages(lmer(formula, table, control = control))
  cat(format(coef(summary(fit))[-1, 1:3], digits = 10), isSingular(fit) * 1, "\\n")
}
"""
TWINS_MODELS = (f"{FAMILY} + {INTERCEPT}", f"{FAMILY} + (1 + prodicaine | participant_id)")


def twins_rows() -> tuple[list[list[str]], bool]:
    """The largest differences from lmerTest over 37 measures and three effects, under heat."""
    path = Path(os.environ.get("GLMFMRI_TEST_DATA", ""), "twins-pain")
    if not path.is_dir() or not shutil.which("Rscript"):
        return [], True
    table = pd.read_csv(path / "pain_evoked_brain_measures_z.csv").query("heat > 0")
    table = table.rename(columns={"participant_ID": "participant_id", "family_ID": "family"})
    for name in ("stimLvl", "prodicaine"):  # as contrasts are, at the mean of the subjects' means
        table[name] -= table.groupby("participant_id")[name].mean().mean()
    rows, is_met = [], True
    for random in TWINS_MODELS:
        command = ["Rscript", "-e", LMERTEST, f"stimLvl * prodicaine + {random}"]
        printed = subprocess.run(
            command, input=table.to_csv(index=False), capture_output=True, text=True, check=True
        )
        answers = np.loadtxt(io.StringIO(printed.stdout)).T
        effect, error, dof = answers[:-1].reshape(3, 3, -1)
        design = design_of(table, f"slope(stimLvl) * slope(prodicaine) + {random}")
        fit = GroupMaps(design, table.iloc[:, -37:].to_numpy(), None, None, "")
        ours = [fit.contrast(name) for name in ("stimLvl", "prodicaine", "stimLvl:prodicaine")]
        differences = np.abs(
            [
                ([test.effect for test in ours] - effect) / error,
                np.sqrt([test.variance for test in ours]) / error - 1,
                [test.dof for test in ours] / dof - 1,
            ]
        ).max(axis=(1, 2))
        is_met &= bool((differences < [1e-3, 1e-3, 1e-2]).all())
        formula = "`" + random.replace("|", "\\|") + "`"
        rows.append([formula, f"{answers[-1].sum():.0f}", *(f"{d:.0e}" for d in differences)])
    return rows, is_met


def validate() -> Section:
    verdict = Verdict()
    twins, verdict.targets["the fits agree with lmerTest"] = twins_rows()
    nulls = [row for seed, name in enumerate(SCENARIOS) for row in null_rows(name, seed, verdict)]
    effects = {"12, intercepts": 3, "40, slopes": 2.5, "30 with twins, intercepts": 1.8}
    powers = [power_row(*item) for item in effects.items()]
    corrections = ["FDR", *TESTS.values()]
    rates = ["p < 0.05", "p < 0.001", *corrections]
    text = f"""
## Mixed models

Each row has {STUDIES} simulated null studies of {PLACES} smooth voxels, with drop-outs and missing
slices. The first two figures are percentages of voxels. The next four are percentages of studies
with any finding at 5%, by FDR and by three tests that flip signs. "lmerTest" has the first and
the third figure for Satterthwaite's own p, without any allowance. "Failed" counts the fits that did
not converge, of {STUDIES * PLACES:,}.

In the last four kinds of study
[the formula misfits](methods/mixed-models.md#if-the-random-terms-misfit). Those rows have half as
many studies, with no effect at all. Their F is of the mean and time together. In the last two,
subjects who change site tie all the maps together, which leaves no signs to flip.

{markdown_table(["Subjects", "Test", *rates, "lmerTest", "Failed"], nulls)}

**Power** is the share found of {BLOB.sum()} voxels in which the groups' yearly changes differ by so
many residual SDs, in 60 studies with 99 flips. "lmerTest" has p < 0.05 and FDR for its p.

{markdown_table(["Subjects", "Effect", rates[0], *corrections, "lmerTest"], powers)}
"""
    if twins:
        header = ["Random terms", "Singular fits", "Estimate, in SEs", "SE", "Degrees of freedom"]
        text += f"""
**Beside lmerTest**, these are the largest relative differences over three effects and all 37
measures of the twins' heat trials (Botvinik-Nezer et al., Paingen).

{markdown_table(header, twins)}
"""
    words = "p < 0.05", "p < 0.001", "FDR"
    means = [verdict.mean(word) for word in words]
    defaults = [Default("Mixed models", "12 to 100 simulated subjects", means)]
    return Section(text, defaults, verdict.missed())
