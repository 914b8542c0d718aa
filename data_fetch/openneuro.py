"""Fetch subjects of an OpenNeuro dataset, and write a manifest of what came."""

import argparse
import sys
from pathlib import Path

from glmfmri.datasets.download import describe_files
from glmfmri.datasets.openneuro import fetch_openneuro
from glmfmri.errors import GlmfmriError
from glmfmri.io.tables import format_table


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="accession number, such as ds000102")
    parser.add_argument("folder", type=Path, help="where the dataset goes")
    parser.add_argument("subjects", nargs="+")
    parser.add_argument("--space")
    parser.add_argument("--mirror", help="address that stands in for the public server")
    given = parser.parse_args(arguments)

    fetched = fetch_openneuro(
        given.dataset, given.subjects, given.folder, space=given.space, mirror=given.mirror
    )
    table = describe_files(fetched.files, fetched.folder)
    table["url"] = table["name"].map({file.name: file.url for file in fetched.files})
    manifest = fetched.folder / "sourcedata" / "MANIFEST.tsv"  # where BIDS allows any file
    manifest.parent.mkdir(exist_ok=True)
    manifest.write_bytes(format_table(table).encode())
    print(*fetched.notices, f"{manifest} lists {len(table)} files.", sep="\n")
    print(f"The licence and credit are in {fetched.folder / 'dataset_description.json'}")


if __name__ == "__main__":
    try:
        main()
    except GlmfmriError as error:
        sys.exit(f"Error: {error}")
