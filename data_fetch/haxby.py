"""Fetch every Haxby file that glmfmri uses, and write their manifest."""

import argparse
import sys
from pathlib import Path

from glmfmri.datasets import haxby
from glmfmri.datasets.download import Remote, describe_files, download
from glmfmri.errors import GlmfmriError
from glmfmri.io.tables import format_table


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files and MANIFEST.tsv go")
    parser.add_argument("--mirror", help="address that stands in for PyMVPA's haxby2001 folder")
    parser.add_argument("--unpinned", action="store_true", help="accept whatever the server has")
    given = parser.parse_args(arguments)

    both = [*haxby.list_files("slice", given.mirror), *haxby.list_files("brain", given.mirror)]
    files = [
        Remote(file.name, file.url) if given.unpinned else file for file in dict.fromkeys(both)
    ]
    download(files, given.folder, repair=True)
    manifest = given.folder / "MANIFEST.tsv"
    manifest.write_bytes(format_table(describe_files(files, given.folder)).encode())
    same = manifest.read_text() == haxby.MANIFEST.read_text()
    print(f"{manifest} {'equals' if same else 'differs from'} {haxby.MANIFEST}")
    print(f"Licence: {haxby.LICENSE}. Cite: {haxby.CREDIT}")


if __name__ == "__main__":
    try:
        main()
    except GlmfmriError as error:
        sys.exit(f"Error: {error}")
