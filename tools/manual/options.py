"""Write the manual's two lists of options from their definitions: the model file's and the flags.

python -m tools.manual.options
"""

import html
import inspect
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from glmfmri.cli import COMMANDS
from glmfmri.cli.app import make_app
from glmfmri.options import alternatives
from glmfmri.public.keywords import keywords_of
from glmfmri.study.tables import OPTION_TABLES, options_of

REFERENCE = Path(__file__).parents[2] / "docs/reference"
_BAR = r"\|"  # a plain one would end the cell
_OPENING = "<!-- `make reference` writes this page from the options' docstrings. -->"


def pages() -> dict[Path, str]:
    """The text that each generated page should have."""
    options = [
        "# Options of the model file",
        _OPENING,
        "These are all the options of each table. [The model file](model-file.md) says what the "
        "tables are for. An option with an empty default is unset, or is decided from the data.",
        *(f"## `[{table}]`\n\n{model_file_table(table)}" for table in OPTION_TABLES),
    ]
    commands = [
        "# Commands and their flags",
        _OPENING,
        "`glmfmri COMMAND --help` shows the same text. A flag with an empty default is off or "
        "unset, or is decided from the data.",
        *map(command_section, sorted(COMMANDS)),
    ]
    parts = {"options.md": options, "commands.md": commands}
    return {REFERENCE / name: "\n\n".join(of_page) + "\n" for name, of_page in parts.items()}


def prose(docstring: str) -> str:
    """A docstring as Markdown: outside its code, * and < stand for themselves."""
    parts = re.split(r"(`[^`]+`|(?<=\n\n)(?:    .*\n?)+)", docstring)
    parts[::2] = [re.sub(r"([*\[])", r"\\\1", html.escape(p, quote=False)) for p in parts[::2]]
    return "".join(parts)


def option_table(rows: Iterable[tuple[str, str, str]]) -> str:
    """Each row has a name, its default as code or else nothing, and its meaning in Markdown."""
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, default, meaning in rows:
        names = "<br>".join(f"`{spelling}`" for spelling in name.split(", "))
        cells = names, f"`{default}`" if default else "", " ".join(meaning.split())
        lines.append(f"| {' | '.join(cell.replace('|', _BAR) for cell in cells)} |")
    return "\n".join(lines)


def model_file_table(table: str) -> str:
    """The options of a table of the model file, such as `confounds`."""
    return option_table(
        (name, _as_toml(default), _meaning(meaning, forms))
        for name, forms, default, meaning, _ in keywords_of(options_of(table))
        if name in options_of(table).model_fields
    )


def command_section(name: str) -> str:
    """What `glmfmri NAME --help` says."""
    command = make_app(COMMANDS)[name]
    arguments = command.assemble_argument_collection(parse_docstring=True)
    groups: dict[str, list[tuple[str, str, str]]] = {"Arguments": [], "Parameters": []}
    usage = []
    for argument in arguments:
        if not argument.show:
            continue
        is_positional = argument.field_info.is_positional
        names = [argument.name.lstrip("-").upper()] if is_positional else argument.parameter.name
        if is_positional or argument.required:
            usage.append(names[0] if is_positional else f"{names[0]} …")
        default = argument.field_info.default
        if default is True:
            names = [*names, *argument.negatives]
        row = (
            ", ".join(names),
            "" if default is False else _as_toml(default).strip('"'),
            _meaning(argument.parameter.help or "", alternatives(argument.hint)),
        )
        groups.setdefault(argument.parameter.group[0].name, []).append(row)
    description = inspect.getdoc(command.default_command).partition("\n\nParameters\n---")[0]
    return "\n\n".join(
        [
            f"## glmfmri {name}",
            f"```\nglmfmri {name} {' '.join([*usage, '[OPTIONS]'])}\n```",
            prose(description),
            *(f"**{title}**\n\n{option_table(rows)}" for title, rows in groups.items() if rows),
        ]
    )


def _meaning(text: str, forms: Iterable[Any]) -> str:
    """The help text, with any choices that it does not name."""
    choices = [str(c) for form in forms if get_origin(form) is Literal for c in get_args(form)]
    if len(choices) < 2 or all(choice in text.lower() for choice in choices):
        return prose(text)
    return f"{prose(text)} Choices: {', '.join(f'`{choice}`' for choice in choices)}."


def _as_toml(default: Any) -> str:
    if default is inspect.Parameter.empty or default in (None, (), [], {}):
        return ""
    return json.dumps(default, default=str)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
