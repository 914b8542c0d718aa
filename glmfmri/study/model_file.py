"""A study's settings from a TOML file, or from a BIDS Stats Models file."""

import os
import re
import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from glmfmri.errors import GlmfmriError, InputError, OptionError
from glmfmri.options import Options
from glmfmri.study.settings import Settings, given_options

MAX_BYTES = 1_000_000


def read_model_file(path: str | os.PathLike[str]) -> Settings:
    """Read and check a model file. Paths in it count from the file's own folder."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 1 MB, so it is not a model file. Check the path.")
        text = path.read_text(encoding="utf-8-sig")
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        tables = {} if is_json else tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"Cannot read the model file {path}: {error.strerror}. `glmfmri init` writes one."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as plain text in UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        where = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(where[1]) - 1][:100]) if where else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{line}. Write text in straight quotation marks, "
            'as in hrf = "spm", numbers with a decimal point, and true or false in lower case. '
            "Give each table and each name once, and put a name with spaces in quotation marks."
        ) from None
    try:
        if is_json:
            from glmfmri.study.stats_model.model_file import stats_model_settings

            return anchored(stats_model_settings(text), path.parent)
        return anchored(Settings().updated(tables), path.parent)
    except GlmfmriError as error:
        raise OptionError(f"{path}: {error}") from None


def anchored(settings: Settings, folder: Path) -> Settings:
    """The settings with every path made absolute, since workers may start in other folders."""

    def absolute(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(absolute, value))
        return (folder / value.expanduser()).absolute() if isinstance(value, Path) else value

    changes: dict[str, Any] = {}
    for each in fields(settings):
        if isinstance(options := getattr(settings, each.name), Options):
            given = {name: absolute(value) for name, value in given_options(options).items()}
            changes[each.name] = options.model_copy(update=given)
    return replace(settings, **changes)
