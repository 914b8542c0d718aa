"""Take every subject of a BIDS study from series to maps and decoding, and tabulate the results.

python pipelines/per_subject.py OUT [--subjects N] [--jobs N | --scheduler ADDRESS]

The study is simulated, so each subject's effect can stand beside the planted one.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

import glmfmri as gf
from glmfmri.datasets import simulate_study, write_bids

MODEL = Path(__file__).with_suffix(".toml")


def main(out: Path, subjects: int = 6, jobs: int = 1, scheduler: str | None = None) -> pd.DataFrame:
    study = simulate_study(subjects=subjects, volumes=100, voxel_size=8)
    write_bids(study, out / "bids")
    result = gf.run_study(out / "bids", out / "results", MODEL, jobs=jobs, scheduler=scheduler)
    if result.failed:
        raise SystemExit(f"{result.failed[0].name} failed. {result.failed[0].error}")
    region, rows = study.truth.regions["face"], []
    for number, outcome in enumerate(result.outcomes, 1):
        subject = outcome.entities["sub"]
        faces = gf.load_contrast(result.out, "faces", subject=subject)
        effect = faces.image("effect").get_fdata()[study.anatomy.mask]
        planted = study.subject_truth(number).effects
        (decoding,) = result.out.glob(f"sub-{subject}/func/*_decoding.json")
        rows.append(
            {
                "subject": subject,
                "censored": sum(lost for lost, _ in outcome.censored.values()),
                "planted": (planted["face"] - planted["house"])[region].mean(),
                "estimated": effect[region].mean(),
                "accuracy": json.loads(decoding.read_text())["accuracy"],
            }
        )
    table = pd.DataFrame(rows).round(3)
    table.to_csv(out / "per_subject.tsv", sep="\t", index=False)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="folder for the dataset and its results")
    parser.add_argument("--subjects", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=1, help="subjects to analyse at once")
    parser.add_argument("--scheduler", help="address of a Dask scheduler")
    print(main(**vars(parser.parse_args())).to_string(index=False))
