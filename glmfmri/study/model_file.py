"""A study's model from a TOML file, a BIDS Stats Models file or a dict."""

import os
from dataclasses import replace
from importlib import import_module

from glmfmri.errors import InputError, located
from glmfmri.io.text import read_text
from glmfmri.paths import user_path
from glmfmri.study.model import StudyModel
from glmfmri.study.tables import Given
from glmfmri.study.toml.model import TomlModel, read_toml

MAX_BYTES = 1_000_000

ModelLike = str | os.PathLike[str] | StudyModel | Given | None


def read_model_file(path: str | os.PathLike[str]) -> StudyModel:
    """Read and check the model file at `path`. Paths in it count from the file's own folder.

    >>> import glmfmri as gf, pathlib
    >>> _ = pathlib.Path("model.toml").write_text("model.smooth = 6")
    >>> gf.read_model_file("model.toml").model.smooth
    6.0
    """
    path = user_path(path)
    if not path.is_file():
        raise InputError(f"There is no model file {path}. `glmfmri init` writes one.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, so it is not a model file. Check the path.")
    text = read_text(path)
    with located(str(path)):
        if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
            # Loaded on demand, as its schema would add a tenth of a second to every start.
            model = import_module("glmfmri.study.stats_model.model_file").read_stats_model(text)
        else:
            model = read_toml(text)
    return replace(model, stated={path.name: model.given()}).anchored(path.parent)


def as_model(model: ModelLike) -> StudyModel:
    """A model from its file's path, from a dict of tables, or with None the default one."""
    if isinstance(model, str | os.PathLike):
        return read_model_file(model)
    return model if isinstance(model, StudyModel) else TomlModel().updated(model or {})
