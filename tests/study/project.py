"""A tiny project with many steps and kinds of input, and the changes that users make to it."""

import copy
import gzip
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import nibabel as nib
import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.results.aside import Generation
from glmfmri.study.participant_level import ParticipantLevel

CONDITIONS = ["face", "house", "tool", "word"]
UNITS = [("01", "a"), ("02", "a"), ("03", "a"), ("03", "b"), ("04", "a")]
MODEL = {
    "model": {"noise": "ols"},
    "confounds": {"extra_tables": ["desc-physio_timeseries.tsv"]},
    "exclude": {"max_mean_fd": 0.5},
    "contrasts": {"faces": "face - house"},
    "regions": {"atlas": "inputs/atlas.nii.gz"},
    "trials": {"method": "lsa"},
    "decoding": {"model": "ridge", "alpha": 1, "permutations": 0, "mask": "inputs/mask.hdr"},
    "between_subjects": {"model": "ridge", "alpha": 1, "permutations": 0},
    "connectivity": {"method": "ppi"},
    "rsa": {"models": {"kind": "inputs/kind.tsv"}},
    "encoding": {"features": "inputs/features/*.tsv", "alpha": 1},
    "threshold": {"mask": "desc-own_mask"},
    "groups": {"aged": {"formula": "age", "maps": ["faces"]}},
    "group": {},
}
_STEPS = {"fit", "betas", "decode", "connectivity", "rsa", "encode"}
INPUTS = {
    "series": ("**/sub-02*run-1*bold.nii.gz", _STEPS),
    "events": ("**/sub-02*run-1_events.tsv", _STEPS),
    "confounds": ("**/sub-02*run-1_desc-confounds*.tsv", _STEPS),
    "physio": ("**/sub-02*run-1_desc-physio*.tsv", _STEPS),
    "brain mask": ("**/sub-02*run-1*brain_mask.nii.gz", _STEPS),
    "own mask": ("**/sub-02*desc-own_mask.nii.gz", _STEPS),
    "features": ("inputs/features/sub-02*run-1*.tsv", {"encode"}),
    "sidecar": ("**/task-t_bold.json", _STEPS),
    "atlas": ("inputs/atlas.nii.gz", {"fit", "connectivity", "rsa"}),
    "names": ("inputs/atlas.tsv", {"fit", "connectivity", "rsa"}),
    "analyze mask": ("inputs/mask.img", {"decode"}),
    "matrix": ("inputs/kind.tsv", {"rsa"}),
    "ages": ("bids/participants.tsv", set()),
}
"""For each kind of input, a file of it and the subjects' steps that read it."""
_EDITED_COLUMNS = {
    "events": "onset",
    "confounds": "rot_x",
    "ages": "age",
    "event table": "rating",
    "covariates": "iq",
}


def save_slabs(path, *labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.broadcast_to(np.array(labels, np.int16)[:, None, None], (5, 4, 3))
    nib.save(nib.Nifti1Image(values, np.diag([3.0, 3, 3, 1])), path)


def edit_table(path, change):
    change(pd.read_table(path)).to_csv(path, sep="\t", index=False, na_rep="n/a")


def _as_toml(tables, above=()):
    for name, table in tables.items():
        yield f"[{'.'.join([*above, name])}]"
        yield from (f"{k} = {json.dumps(v)}" for k, v in table.items() if not isinstance(v, dict))
        yield from _as_toml({k: v for k, v in table.items() if isinstance(v, dict)}, (*above, name))


@dataclass
class Project:
    """The folder `home` holds the dataset, the model file, the files that it names and `out`."""

    home: Path
    tables: dict
    model_file: str = "model.toml"
    patterns: ClassVar = {kind: pattern for kind, (pattern, _) in INPUTS.items()}
    """Where there is a file of each kind of input."""

    @classmethod
    def create(cls, study):
        project = cls(study.root.parent, copy.deepcopy(MODEL))
        inputs, rng = project.home / "inputs", np.random.default_rng(1)
        save_slabs(inputs / "atlas.nii.gz", 1, 1, 2, 2, 2)
        save_slabs(inputs / "mask.hdr", 1, 1, 1, 1, 0)
        (inputs / "atlas.tsv").write_text("index\tname\n1\tfront\n2\tback\n")
        places = np.array([0.0, 1, 3, 7])
        matrix = pd.DataFrame(abs(places[:, None] - places), CONDITIONS, CONDITIONS)
        matrix.to_csv(inputs / "kind.tsv", sep="\t", index_label="name")
        (inputs / "features").mkdir()
        ages = "".join(f"sub-0{k}\t{20 + k * k}\n" for k in range(1, 5))
        (study.root / "participants.tsv").write_text(f"participant_id\tage\n{ages}")
        for subject, session in UNITS:
            anat = study.derivatives / f"sub-{subject}/anat"
            save_slabs(anat / f"sub-{subject}_space-MNI_desc-own_mask.nii.gz", 1, 1, 1, 0, 0)
            for run in (1, 2):
                files = study.add(subject, run, session, CONDITIONS)
                name = files.events.name.removesuffix("events.tsv")
                physio = files.bold.with_name(f"{name}desc-physio_timeseries.tsv")
                for path in (physio, inputs / "features" / f"{name}features.tsv"):
                    table = pd.DataFrame({"pulse": rng.normal(size=70)})
                    table.to_csv(path, sep="\t", index=False)
        project.set("group", {})
        assert not project.run().failed
        project.run("group")
        return project

    @property
    def out(self):
        return self.home / "out"

    def copied_to(self, home):
        return Project(shutil.copytree(self.home, home, symlinks=True), copy.deepcopy(self.tables))

    def set(self, table, options):
        """Put a table in the model file, or with None take it out."""
        tables = self.tables | {table: options}
        self.tables = {name: given for name, given in tables.items() if given is not None}
        (self.home / self.model_file).write_text("\n".join(_as_toml(self.tables)))

    def run(self, level="participant", out=None, **options):
        places = self.home / "bids", out or self.out, self.home / self.model_file
        return gf.run_study(*places, level=level, **{"report": False} | options)

    def pending(self):
        """By unit, the steps that the participant level would do."""
        model = gf.read_model_file(self.home / self.model_file)
        study = ParticipantLevel(self.home / "bids", self.out, model, report=False)
        ledgers = (each for each in study.ledgers(Generation()) if each.unit.runs)
        return {each.unit.name[:12]: steps for each in ledgers if (steps := set(each.pending()))}

    def file(self, kind):
        return next(
            path for path in self.home.glob(self.patterns[kind]) if self.out not in path.parents
        )

    def change(self, kind):
        """Edit the file of one kind of input, so that some result differs."""
        path = self.file(kind)
        if path.suffix == ".json":
            timing = json.loads(path.read_text())
            path.write_text(json.dumps(timing | {"StartTime": timing["StartTime"] + 0.1}))
        elif path.suffix != ".tsv":
            image = nib.load(path, mmap=False)
            values = np.asarray(image.dataobj).copy()
            values[2, 1, 1] = values[2, 1, 2] if kind == "series" else values[2, 1, 1] != 1
            nib.save(type(image)(values, image.affine, image.header), path)
        elif kind == "names":
            edit_table(path, lambda table: table.assign(name=[*table["name"][::-1]]))
        elif kind == "matrix":
            edit_table(path, lambda table: (table.set_index("name") ** 0.5).reset_index())
        else:
            column = _EDITED_COLUMNS.get(kind, "pulse")
            edit_table(path, lambda t: t.assign(**{column: t[column] + (t.index == 1)}))

    def set_motion(self, subject, millimetres):
        for path in self.home.glob(f"bids/**/sub-{subject}*desc-confounds*.tsv"):
            edit_table(path, lambda table: table.assign(framewise_displacement=millimetres))

    def rename(self, old, new):
        """Give every file and folder of the dataset and the features another label."""
        for top in ("bids", "inputs"):
            for path in sorted((self.home / top).rglob(f"*{old}*"), reverse=True):
                path.rename(path.with_name(path.name.replace(old, new)))

    def delete(self, pattern):
        for folder in list((self.home / "bids").rglob(pattern)):
            shutil.rmtree(folder)

    def save_as_datalad_does(self):
        """Each file of `out` becomes a relative link to a read-only file elsewhere."""
        (annex := self.home / "annex").mkdir(exist_ok=True)
        files = [path for path in self.out.rglob("*") if path.is_file() and not path.is_symlink()]
        for number, path in enumerate(files, len(list(annex.iterdir()))):
            path.rename(annex / str(number)).chmod(0o444)
            path.symlink_to(
                "../" * (len(path.relative_to(self.home).parts) - 1) + f"annex/{number}"
            )

    def visible(self):
        """The content of every file of `out` that is not hidden, by its relative path."""
        paths = (path for path in self.out.rglob("*") if ".glmfmri" not in path.parts)
        return {path.relative_to(self.out): path.read_bytes() for path in paths if path.is_file()}


def numbers_of(saved):
    """The content of a job's maps, arrays and tables, less any folders that the tables name."""
    contents = {n: (saved.folder / n).read_bytes() for n in saved.files if not n.endswith(".json")}
    # Once in a great while, ISA-L packs the same image into other bytes.
    contents |= {n: gzip.decompress(packed) for n, packed in contents.items() if n.endswith(".gz")}
    return {
        name: re.sub(rb"\r|/\S*/", b"", content) if name.endswith(".tsv") else content
        for name, content in contents.items()
    }
