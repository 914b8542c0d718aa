"""`glmfmri fetch`."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from glmfmri.cli.flags import Several, Switch
from glmfmri.cli.terminal import print_notices, print_table, progress_display
from glmfmri.datasets import atlases, haxby, openneuro
from glmfmri.datasets.download import Fetched, Remote
from glmfmri.errors import OptionError
from glmfmri.io.regions.published import PUBLISHED
from glmfmri.io.sidecars import read_metadata


def fetch(
    dataset: str,
    *,
    out: Annotated[Path | None, Parameter(name=["--out", "-o"])] = None,
    participant_label: Several[str] = None,
    task: Several[str] = None,
    space: str | None = None,
    raw: Switch = False,
    coverage: haxby.Coverage | None = None,
    mirror: str | None = None,
    dry_run: Switch = False,
) -> None:
    """Download a public dataset as BIDS, ready for `glmfmri run`, or an atlas.

    Parameters
    ----------
    dataset
        haxby, an OpenNeuro accession number such as ds000102, or the atlas harvard-oxford or allen.
    out
        Folder for the dataset. By default one in the cache, which GLMFMRI_CACHE can move.
    participant_label
        OpenNeuro: the subjects to download.
    task
        OpenNeuro: the tasks to download. By default all.
    space
        OpenNeuro: the space of the series. By default MNI152NLin2009cAsym, or the only one.
    raw
        OpenNeuro: also download the unprocessed images.
    coverage
        Haxby: one slice (the default), or the whole brain in voxels of 25 mm.
    mirror
        Address of a server that holds the same files as the public one.
    dry_run
        List the files and their sizes, and download none.
    """
    subset = {"participant_label": participant_label, "task": task, "space": space, "raw": raw}
    options: dict[str, Any] = {"mirror": mirror}
    source: tuple[Callable[..., list[Remote]], Callable[..., Fetched]]
    if (dataset := dataset.lower()) == "haxby":
        _refuse("OpenNeuro", **subset)
        options["coverage"] = coverage or "slice"
        source = haxby.list_files, partial(haxby.fetch_haxby, folder=out)
    elif dataset in PUBLISHED:
        _refuse("datasets", out=out, **subset, coverage=coverage)
        source = partial(atlases.list_files, dataset), partial(atlases.fetch_atlas, dataset)
    elif dataset.startswith("ds"):
        _refuse("haxby", coverage=coverage)
        options |= {"dataset": dataset, "subjects": participant_label or (), "tasks": task or ()}
        options |= {"space": space, "raw": raw}
        source = openneuro.list_files, partial(openneuro.fetch_openneuro, folder=out)
    else:
        raise OptionError(
            f"Unknown dataset {dataset!r}. Give haxby, an OpenNeuro number such as ds000102, or "
            "the atlas harvard-oxford or allen."
        )
    list_files, download = source
    if dry_run:
        return _print_files(list_files(**options))
    with progress_display() as progress:
        fetched = download(**options, progress=progress)
    return _print_atlas(dataset, fetched) if dataset in PUBLISHED else _print_summary(fetched)


def _print_atlas(name: str, fetched: Fetched) -> None:
    about = PUBLISHED[name]
    rows = [["Space", about.template], ["Licence", about.licence], ["Credit", about.credit]]
    print_table([about.title, str(fetched.folder)], rows)
    print(f"Results in MNI space now get anatomical names. To choose it: --atlas {name}")


def _refuse(owner: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise OptionError(f"--{name.replace('_', '-')} is only for {owner}. Leave it out.")


def _megabytes(*files: Remote) -> str:
    return f"{sum(file.size or 0 for file in files) / 1e6:,.1f} MB"


def _print_files(files: list[Remote]) -> None:
    print_table(["File", "Size"], ([file.name, _megabytes(file)] for file in files))
    print(f"{len(files):,} files, {_megabytes(*files)} in all. Nothing was downloaded.")


def _print_summary(fetched: Fetched) -> None:
    print_notices(fetched.notices)
    new, files = fetched.downloaded, fetched.files
    print(f"Downloaded {len(new):,} of {len(files):,} files ({_megabytes(*new)}).")
    path = fetched.folder / "dataset_description.json"
    fields = read_metadata([path] if path.is_file() else [])
    rows = [["Licence", str(fields.get("License") or "not stated; see the dataset's page")]]
    credits = {"Authors": "Authors", "DOI": "DatasetDOI", "Credit": "HowToAcknowledge"}
    for label, key in credits.items():
        if value := fields.get(key):
            rows.append([label, ", ".join(map(str, value)) if type(value) is list else str(value)])
    print_table(["Dataset", str(fetched.folder)], rows)
    print(f"Analyse it with: glmfmri run {shlex.quote(str(fetched.folder))} results participant")
