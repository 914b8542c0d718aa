"""Download the published atlases into the cache, where every analysis finds them by name."""

from pathlib import Path

from glmfmri.datasets.download import Fetched, Remote, download
from glmfmri.errors import OptionError, suggestion
from glmfmri.io.regions.published import PUBLISHED, folder_of
from glmfmri.io.tables import read_table
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.moves import explained

MANIFEST = Path(__file__).with_suffix(".tsv")
SOURCES = {
    "harvard-oxford": "https://raw.githubusercontent.com/fithisux/FSL/"
    "7aa2932949129f5c61af912ea677d4dbda843895/data/atlases",
    "allen": "https://raw.githubusercontent.com/niivue/niivue-demo-images/"
    "f6f98294c1fa89a3a32e8a44eab92368374150a0",
}


def list_files(name: str, mirror: str | None = None) -> list[Remote]:
    """The files to download, with their pinned hashes. `mirror` stands in for the source."""
    if name not in PUBLISHED:
        raise OptionError(f"There is no atlas {name!r} to fetch. {suggestion(name, PUBLISHED)}")
    base = (mirror or SOURCES[name]).rstrip("/")
    return [
        Remote(file, f"{base}/{file}", int(size), f"sha256:{digest}")
        for atlas, file, size, digest in read_table(MANIFEST).to_numpy()
        if atlas == name
    ]


def fetch_atlas(name: str, mirror: str | None = None, progress: Progress = no_progress) -> Fetched:
    """Download "harvard-oxford" or "allen", with a README that has its licence and credit."""
    fetched = download(list_files(name, mirror), folder_of(name), progress, repair=True)
    about, readme = PUBLISHED[name], fetched.folder / "README"
    lines = about.title, f"Space: {about.template}", f"Licence: {about.licence}"
    with explained(readme):
        readme.write_text("\n".join([*lines, f"Credit: {about.credit}", ""]), encoding="utf-8")
    return fetched
