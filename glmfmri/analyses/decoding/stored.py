"""Save a decoder as a description, arrays and a mask, and load it again. Nothing is pickled."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.decoding.covariates import Covariate
from glmfmri.decoding.decoder import Decoder
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.io.space import Space
from glmfmri.results.arrays import read_arrays, write_arrays
from glmfmri.results.aside import ResultFolder
from glmfmri.results.folder import Transaction
from glmfmri.results.provenance import Provenance, describe_software
from glmfmri.results.saved import Saved, find_manifest

_DESCRIPTION, _ARRAYS, _MASK = "decoder.json", "decoder.npz", "desc-decoder_mask"
_PLAIN_FIELDS = ("model", "target", "has_probabilities", "gain")
_ARRAY_FIELDS = ("columns", "mean", "scale", "slopes", "weights", "intercept", "baseline")


def write_decoder(out: Transaction, decoder: Decoder, prefix: str = "") -> None:
    space, arrays = decoder.space, {name: getattr(decoder, name) for name in _ARRAY_FIELDS}
    if space.layout is None:
        arrays["mask"] = space.mask
    else:
        out.write_bytes(prefix + _MASK + space.extension, space.encode(space.mask_image()))
    write_arrays(out, prefix + _ARRAYS, arrays)
    description = {name: getattr(decoder, name) for name in _PLAIN_FIELDS} | {
        "classes": [c if isinstance(c, str | int | float) else str(c) for c in decoder.classes],
        "trained_labels": decoder.trained_labels,
        "run_shift": decoder.run_shift,
        "covariates": [vars(covariate) for covariate in decoder.covariates],
    }
    out.write_json(prefix + _DESCRIPTION, description)


def decoder_space(saved: Saved, prefix: str) -> Space:
    return saved.space(prefix + _MASK.removesuffix("mask"))


def save_decoder(result: Any, folder: str | os.PathLike[str]) -> None:
    """Save a decoding `result`'s decoder, or a `Decoder`, in a `folder` for `load_decoder`."""
    decoder = getattr(result, "decoder", result)
    if not isinstance(decoder, Decoder):
        raise InputError(f"A {type(result).__name__} has no decoder. Give the result of decode.")
    if decoder.weights is None:
        raise OptionError(
            f"{decoder.model} is not linear in the voxels, so only a pickle could hold it. Use "
            "result.predict in this session, or decode with a linear model."
        )
    with ResultFolder(Path(folder).expanduser(), "save").transaction() as out:
        write_decoder(out, decoder)
        out.provenance = Provenance(**describe_software())


def load_decoder(source: str | os.PathLike[str]) -> Decoder:
    """The decoder in a folder of `glmfmri decode`, of a study's subject or of `save_decoder`.

    Where the `source` holds several, give the file that ends in decoder.json.
    """
    saved, prefix = find_job(source, _DESCRIPTION, "decoder")
    description, arrays = saved.json(prefix + _DESCRIPTION), read_arrays(saved, prefix + _ARRAYS)
    fields: dict[str, Any] = {name: description[name] for name in _PLAIN_FIELDS}
    fields |= {name: arrays.get(name) for name in _ARRAY_FIELDS}
    return Decoder(
        **fields,
        space=Space(arrays["mask"]) if "mask" in arrays else decoder_space(saved, prefix),
        classes=tuple(description["classes"]),
        trained_labels=tuple(description["trained_labels"]),
        run_shift=np.inf if description["run_shift"] is None else description["run_shift"],
        covariates=tuple(
            Covariate(**each | {"levels": tuple(each["levels"])})
            for each in description["covariates"]
        ),
    )


def find_job(source: str | os.PathLike[str], ending: str, noun: str) -> tuple[Saved, str]:
    """The job and the prefix of the one file with this `ending` that `source` is or holds."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the output folder of glmfmri decode.")
    files = sorted(path.glob(f"*{ending}")) if path.is_dir() else [path]
    if not files or not files[0].name.endswith(ending):
        raise InputError(
            f"{path} holds no {noun}. Give the output folder of glmfmri decode, or a subject's "
            "func folder in a study. If an earlier version wrote it, decode again."
        )
    if len(files) > 1:
        raise InputError(f"{path} holds {listing(file.name for file in files)}. Give one of them.")
    saved = find_manifest(files[0])
    return saved, saved.name_of(files[0]).removesuffix(ending)
