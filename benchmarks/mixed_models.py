"""Time mixed models of the reference cohort beside lmerTest, and print Markdown tables.

    python benchmarks/mixed_models.py [--parts speed flips growth] [--voxels N] [--repeats N]

The cohort has 100 subjects at three visits, of which 15% are missing, and 60 of the subjects are
in pairs of siblings. Visits fall on each subject's own dates, and variances differ between voxels.

speed   From values in memory to the z map of group × time. lmerTest fits and tests a sample of the
        voxels, and its time is scaled to all of them and shared perfectly between the cores.
flips   From .nii.gz files to a thresholded map, with families: what 1,000 flips with cluster mass
        add, and the memory of the whole process.
growth  Slopes and families in a fiftieth of the voxels, with up to 3,000 maps.
"""

import argparse
import subprocess
import warnings
from pathlib import Path
from time import perf_counter

import nibabel as nib
import numpy as np
import pandas as pd
from harness import compile_bytecode, conditions, measure, python, report_seconds, table
from reference_run import DEFAULT_CACHE, REFERENCE, brain_mask
from scipy import ndimage

MODELS = {
    "intercept": "(1 | participant_id)",
    "slope": "(1 + months | participant_id)",
    "families": "(1 | participant_id) + (1 | family)",
    "both": "(1 + months | participant_id) + (1 | family)",
}
FIXED, CONTRAST = "group * months + ", "b:months - a:months"
SAMPLE, FLIPS, SUBJECTS = 100, 1000, (100, 400, 1180)

LMERTEST = """
suppressMessages(library(lmerTest))
table <- read.csv(file("stdin"))
test <- function(name) suppressWarnings(suppressMessages(contest(
  lmer(as.formula(paste(name, "~", commandArgs(TRUE))), table), c(0, 0, 0, 1), joint = FALSE
)))
invisible(test("y0"))
cat(system.time(for (name in grep("^y", names(table), value = TRUE)) test(name))[["user.self"]])
"""


def cohort(subjects: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(3 * subjects), 3)
    family = np.where(subject < 0.6 * subjects, subject // 2, subject)
    rows = pd.DataFrame(
        {
            "participant_id": [f"sub-{number:04}" for number in subject],
            "family": [f"f{number}" for number in family],
            "group": np.where(family % 2, "b", "a"),
            "months": (6 * visit + rng.uniform(size=len(visit))).round(2),
        }
    )
    return rows.sample(frac=0.85, random_state=0).sort_index().reset_index(drop=True)


def values_of(rows: pd.DataFrame, voxels: int) -> np.ndarray:
    """(maps, voxels): each random effect has an SD of up to 1.5 times the residuals'."""
    rng = np.random.default_rng(1)
    values = rng.standard_normal((len(rows), voxels), np.float32)
    years = rows["months"].to_numpy() / 12
    for factor, weights in [("family", years**0), *(("participant_id", years**k) for k in (0, 1))]:
        sd = rng.uniform(0, 1.5, voxels).astype(np.float32)
        for members in rows.groupby(factor).indices.values():
            values[members] += np.outer(weights[members], sd * rng.standard_normal(voxels, "f"))
    return values


def in_memory(model: str, subjects: int, voxels: int) -> float:
    from glmfmri import fit_group

    def run(values: np.ndarray) -> float:
        start = perf_counter()
        fit = fit_group(values, rows, FIXED + MODELS[model], in_order=True)
        assert np.isfinite(fit.contrast(CONTRAST).z).mean() > 0.999
        return perf_counter() - start

    rows = cohort(subjects)
    run(values_of(rows, 10))  # loads the libraries, as the peer's first fit does
    return run(values_of(rows, voxels))


def lmertest(model: str) -> float:
    """Seconds of one core for each voxel."""
    rows = cohort(SUBJECTS[0])
    rows = rows.join(pd.DataFrame(values_of(rows, SAMPLE)).add_prefix("y"))
    command = ["Rscript", "-e", LMERTEST, FIXED + MODELS[model]]
    done = subprocess.run(command, input=rows.to_csv(), capture_output=True, text=True, check=True)
    return float(done.stdout) / SAMPLE


def write_maps(voxels: int) -> Path:
    """The cohort as smooth maps in the reference mask, made once. It returns their table."""
    path = DEFAULT_CACHE / f"cohort-{voxels}" / "maps.tsv"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    rows, mask = cohort(SUBJECTS[0]), brain_mask(REFERENCE)
    inside = np.flatnonzero(mask.get_fdata())[:voxels]
    rows["map"] = [str(path.with_name(f"map{number}.nii.gz")) for number in rows.index]
    for name, values in zip(rows["map"], values_of(rows, len(inside)), strict=True):
        noise, volume = np.zeros(mask.shape, np.float32), np.full(mask.shape, np.nan, np.float32)
        noise.flat[inside] = values
        volume.flat[inside] = ndimage.gaussian_filter(noise, 1.3).flat[inside]
        nib.save(nib.Nifti1Image(volume, mask.affine), name)
    rows.to_csv(path, sep="\t", index=False)
    return path


def from_files(voxels: int, flips: int) -> None:
    from glmfmri import fit_group, threshold

    fit = fit_group(None, write_maps(voxels), FIXED + MODELS["families"])
    permuting = {"permutable": fit.permutable(CONTRAST), "permutations": flips} if flips else {}
    threshold(fit.contrast(CONTRAST), **permuting)


def speed(voxels: int, repeats: int) -> str:
    from glmfmri.parallel import thread_count

    rows = []
    for model, random in MODELS.items():
        command = python(__file__, "--voxels", voxels, "--model", model)
        own, peer = measure({model: command}, repeats)[model], lmertest(model)
        scaled = peer * voxels / thread_count()
        cells = (
            own.time_text,
            own.memory_text,
            f"{peer * 1e3:.0f} ms",
            f"{scaled / own.seconds:,.0f}",
        )
        rows.append(["`" + random.replace("|", "\\|") + "`", *cells])
    return table(["Random terms", "glmfmri", "Memory", "lmerTest, a voxel", "Times as fast"], rows)


def flips(voxels: int, repeats: int) -> str:
    write_maps(voxels)
    commands = {f"{n:,}": python(__file__, "--voxels", voxels, "--flips", n) for n in (0, FLIPS)}
    rows = [[n, own.time_text, own.memory_text] for n, own in measure(commands, repeats).items()]
    return table(["Flips", "Whole process", "Memory"], rows)


def growth(voxels: int, repeats: int) -> str:
    commands = {
        f"{len(cohort(n)):,}": python(
            __file__, "--voxels", voxels // 50, "--model", "both", "--subjects", n
        )
        for n in SUBJECTS
    }
    rows = [[maps, own.time_text] for maps, own in measure(commands, repeats).items()]
    return table(["Maps", f"{voxels // 50:,} voxels"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (speed, flips, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--voxels", type=int, default=235_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", help=argparse.SUPPRESS)
    parser.add_argument("--subjects", type=int, default=SUBJECTS[0], help=argparse.SUPPRESS)
    parser.add_argument("--flips", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.model:
        report_seconds(in_memory(given.model, given.subjects, given.voxels))
    elif given.flips is not None:
        from_files(given.voxels, given.flips)
    else:
        compile_bytecode()
        for part in given.parts:
            print(parts[part](given.voxels, given.repeats), end="\n\n", flush=True)
        print(conditions(given.repeats))


if __name__ == "__main__":
    main()
