"""The short chapters: trial estimates, and contrasts that were thresholded again."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.analyses import methods
from glmfmri.analyses.fit.chapter import SavedFit
from glmfmri.errors import InputError
from glmfmri.io.tables import read_table
from glmfmri.report import results, words
from glmfmri.report.brains import Scene, scene_of
from glmfmri.report.charts import plot_trials
from glmfmri.report.page import Block, Chapter, Link, Plot, Section, Table, anchor
from glmfmri.results.manifests import find_manifest
from glmfmri.results.saved import Saved, entity, has_changed

_MOST_CONDITIONS = 40


def trials_chapter(saved: Saved, title: str) -> Chapter:
    provenance = saved.provenance
    table = read_table(saved.path(saved.prefix_of("trials.tsv") + "trials.tsv"))
    table = table[["run", "trial_type", "vif", "usable"]].astype({"run": int, "vif": float})
    table["usable"] = table["usable"].str.casefold() == "true"
    return Chapter(
        title,
        f"{words.count(len(table), 'pattern')} from {words.count(len(provenance['runs']), 'run')}, "
        f"by {provenance['trials']['method']}, in {provenance['unit']}.",
        [Section("Estimates", partial(_estimates, table))],
        methods.of_trials(provenance, len(table), int(table["usable"].sum())),
        notices=provenance["notices"],
        facts={
            "Model": words.settings(provenance["trials"] | provenance["model"]),
            **words.mask(provenance),
            **words.software(provenance),
        },
    )


def _estimates(table: pd.DataFrame) -> Iterator[Block]:
    groups = [*table.groupby("trial_type")]
    rows = [
        [
            str(name),
            *map(words.number, (len(own), own["usable"].sum(), own["run"].nunique())),
            words.number(own["vif"].median(), 1),
        ]
        for name, own in groups[:_MOST_CONDITIONS]
    ]
    caption = f"The first {len(rows)} of {len(groups):,} conditions." * (len(groups) > len(rows))
    yield Table(["Condition", "Patterns", "Usable", "Runs", "Median VIF"], rows, caption)
    caption = (
        "Each estimate's variance inflation (VIF): how much noisier it is than if its response "
        "stood alone. Decoding leaves out those that are not usable."
    )
    yield Plot("inflation", caption, partial(plot_trials, table))


def threshold_chapter(saved: Saved, title: str) -> Chapter:
    provenance = saved.provenance
    contrasts = provenance["contrasts"]
    drawn = list(contrasts)[: results.MOST_MAPS]
    rows = [
        [
            Link(name, f"#{anchor(title, name)}") if name in drawn else name,
            words.number(found["cutoff"], 2),
            words.number(found["tested"]),
            *results.counts(found),
        ]
        for name, found in contrasts.items()
    ]
    overview = Table(["Contrast", "Cutoff z", "Tested", "Surviving", "Clusters"], rows)
    sections = [Section("Contrasts", lambda: [overview])]
    sections += [Section(name, partial(_thresholded, saved, contrasts[name])) for name in drawn]
    changed = [name for name, found in contrasts.items() if has_changed(found["input"])]
    warning = f"These are out of date, as their maps have changed since: {words.joined(changed)}."
    notices = dict.fromkeys(text for found in contrasts.values() for text in found["notices"])
    return Chapter(
        title,
        f"{words.count(len(contrasts), 'saved contrast')}, thresholded again.",
        sections,
        methods.thresholds(dict.fromkeys(found["label"] for found in contrasts.values())),
        [warning] * bool(changed),
        [*notices, *results.left_out(len(contrasts))],
        facts={"Options": words.settings(provenance["options"]), **words.software(provenance)},
    )


def _thresholded(saved: Saved, found: dict[str, Any]) -> Iterator[Block]:
    """The job that made the contrast, if it is as it was, has its z map and perhaps a mean."""
    name, known, source = found["files"]["z"], None, None
    if not has_changed(found["input"]):
        with suppress(InputError):
            path = Path(found["input"]["path"])
            job = Saved(find_manifest(path))
            known = SavedFit(job).scene if job.kind == "fit" else None
            source = job.image(Path(name).name.rpartition("_desc-")[0] + "_stat-z_statmap")
    scene = scene_of(saved.path(name), known)[0]
    meshes = results.meshes_of(saved.provenance["options"]) or scene.meshes
    scene = Scene(scene.space, scene.mean, scene.name or entity("space", name), meshes)
    z = None if source is None else scene.space.to_columns(source)
    yield from results.thresholded_blocks(saved, scene, found, z)
