"""Run the manual's examples, and rewrite the outputs and pictures that its pages show.

python -m tools.manual.examples [--keep FOLDER] [PAGE ...]

Each page runs from top to bottom in a folder of its own, which starts with what the page
docs/start/example-study.md makes. `--keep` holds that study in a folder for later calls.
CONTRIBUTING.md says what each kind of block does.
"""

import argparse
import io
import math
import os
import re
import shlex
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from glmfmri.cli import main
from glmfmri.errors import GlmfmriWarning

ROOT = Path(__file__).parents[2]
EXAMPLE_STUDY = ROOT / "docs/start/example-study.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
RUNNABLE = ("sh", "python", "toml", "setup")
GAP = "..."
"""A shown line that stands for any number of printed ones."""

_BLOCK = re.compile(
    r"^(?:<!-- file: (?P<file>\S+) -->\n+)?```(?P<kind>\S*)\n(?P<text>.*?)^```"
    r"|^<!-- setup\n(?P<setup>.*?)^-->",
    re.S | re.M,
)
_NUMBER = re.compile(r"[-+−]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")
_DURATION = re.compile(r"\b[Ii]n [\d.]+ (s|min)\b")


class Block(NamedTuple):
    kind: str
    text: str
    file: str | None
    """The name under which the text is saved, if it is a file."""
    span: tuple[int, int]
    """Where the text stands in its page."""


def blocks_of(page: Path) -> list[Block]:
    blocks = []
    for match in _BLOCK.finditer(page.read_text(encoding="utf-8")):
        kind, part = ("setup", "setup") if match["setup"] else (match["kind"], "text")
        file = match["file"] or ("model.toml" if kind == "toml" else None)
        blocks.append(Block(kind, match[part], file, match.span(part)))
    return blocks


def commands_in(script: str) -> list[list[str]]:
    """The words of each command in a block of shell."""
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def copy_study(study: Path, folder: Path) -> None:
    """Images are linked, since they are large and no example changes one in place."""

    def copy(source: str, target: str) -> None:
        (os.link if ".nii" in source else shutil.copy2)(source, target)

    shutil.copytree(study, folder, copy_function=copy, dirs_exist_ok=True)


def run_page(page: Path, folder: Path) -> list[tuple[Block, str]]:
    """Run a page in `folder`. Give each block of output, with what the example above it printed."""
    blocks, namespace, printed, shown = blocks_of(page), {"__name__": "example"}, "", []
    with chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore", GlmfmriWarning)
        for position, block in enumerate(blocks):
            if block.file:
                Path(block.file).parent.mkdir(parents=True, exist_ok=True)
                Path(block.file).write_text(block.text, encoding="utf-8")
                if block.kind == "toml" and not _is_used(block, blocks[position + 1 :]):
                    _run_model(block.file)
            elif block.kind == "setup":
                _run(block, namespace)
            elif block.kind in RUNNABLE:
                printed = _run(block, namespace).replace(f"{folder.resolve()}{os.sep}", "")
            elif block.kind == "text":
                shown.append((block, printed))
    return shown


def _is_used(model: Block, later: list[Block]) -> bool:
    """Whether an example names the model file before another block replaces it."""
    for block in later:
        if block.file == model.file:
            break
        if block.kind in RUNNABLE and not block.file and model.file in block.text:
            return True
    return False


def _run_model(file: str) -> None:
    """A model file that its page only shows is run on a copy of the example study's results."""
    with tempfile.TemporaryDirectory(prefix="results-", dir=".") as out:
        copy_study(Path("results"), Path(out))
        flags = f"--model {shlex.quote(file)} --no-report"
        script = f"glmfmri run bids {out} participant {flags} --allow-drop\n"
        _run(Block("sh", f"{script}glmfmri run bids {out} group {flags}", None, (0, 0)), {})


def _run(block: Block, namespace: dict) -> str:
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        if block.kind != "sh":
            exec(block.text, namespace)
        for program, *words in commands_in(block.text) if block.kind == "sh" else ():
            if program != "glmfmri":
                raise ValueError(f"Only glmfmri is run. Mark the block with {program} as bash.")
            if main([name for word in words for name in _expanded(word)]):
                raise RuntimeError(f"glmfmri {shlex.join(words)} failed:\n{printed.getvalue()}")
    return printed.getvalue()


def _expanded(word: str) -> list[str]:
    """A pattern of paths gives its files, as in a shell."""
    is_pattern = "*" in word and "/" in word and " " not in word and "=" not in word
    return (sorted(map(str, Path().glob(word))) if is_pattern else []) or [word]


def refreshed(shown: str, printed: str) -> str:
    """The printed lines that `shown` quotes, or all of them if it quotes none or is out of date.

    A line is recognised by its words, whatever its numbers are.
    """
    lines, position, quoted, may_skip = _lines(printed), 0, [], False
    for wanted in _lines(shown):
        if wanted.strip() == GAP:
            quoted.append(wanted)
            may_skip = True
            continue
        reach = range(position, len(lines) if may_skip else min(position + 1, len(lines)))
        alike = [k for k in reach if _words(lines[k]) == _words(wanted)]
        if not alike:
            return "".join(f"{line}\n" for line in lines)
        best = next((k for k in alike if agrees(wanted, lines[k])), alike[0])
        quoted.append(lines[best])
        position, may_skip = best + 1, False
    return "".join(f"{line}\n" for line in [*quoted, *([] if may_skip else lines[position:])])


def agrees(shown: str, printed: str) -> bool:
    """Whether two outputs have the same words, and numbers within 2% or one in the last digit.

    Libraries and processors round differently, and durations are never the same.
    """
    shown, printed = (_DURATION.sub("in a while", text) for text in (shown, printed))
    pairs = zip(_NUMBER.findall(shown), _NUMBER.findall(printed), strict=False)
    return _words(shown) == _words(printed) and all(_is_close(*pair) for pair in pairs)


def _is_close(shown: str, printed: str) -> bool:
    digits, _, exponent = shown.partition("e")
    decimals = len(digits.partition(".")[2])
    last_digit = 10.0 ** (int(exponent or 0) - decimals) if decimals or exponent else 0
    first, second = (float(text.replace(",", "").replace("−", "-")) for text in (shown, printed))
    return math.isclose(first, second, rel_tol=0.02, abs_tol=1.01 * last_digit)


def _words(text: str) -> list[str]:
    return _NUMBER.sub("0", text).split()


def _lines(text: str) -> list[str]:
    """Without lines of progress, which appear only on a slow machine."""
    lines = [line.rstrip() for line in text.strip("\n").splitlines()]
    return [line for line in lines if not re.fullmatch(r"[^\s].*: \d+%", line)]


def _pictures(page: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each picture that the page both draws and shows, with its place in the manual."""
    for target in re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text(encoding="utf-8")):
        if (drawn := folder / Path(target).name).exists():
            yield drawn, page.parent / target


def update_page(page: Path, folder: Path) -> None:
    from tools.manual.figures import save_small

    text = page.read_text(encoding="utf-8")
    for block, printed in reversed(run_page(page, folder)):
        if not agrees(block.text, new := refreshed(block.text, printed)):
            text = text[: block.span[0]] + new + text[block.span[1] :]
    page.write_text(text, encoding="utf-8")
    for drawn, target in _pictures(page, folder):
        save_small(drawn, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = (given.keep or Path(scratch, "study")).absolute()
        if not study.exists():
            study.mkdir(parents=True)
            update_page(EXAMPLE_STUDY, study)
        for number, page in enumerate(path.resolve() for path in given.pages):
            if page != EXAMPLE_STUDY and any(block.kind in RUNNABLE for block in blocks_of(page)):
                print(page.relative_to(ROOT), flush=True)
                copy_study(study, folder := Path(scratch, str(number)))
                update_page(page, folder)
