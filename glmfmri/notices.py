"""What glmfmri decided or left out, and the user should know."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

Level = Literal["info", "warning"]

_MOST_NAMES = 8
_MOST_WORDINGS = 3


class Notice(str):
    """A sentence for the user, with fields for programs.

    It is a string, so it prints and saves as its message. Code that needs to know what happened
    reads `code`, and never the words.

    >>> notice = Notice("untested_voxels", "12 voxels are constant.", scope=["Run 2"])
    >>> notice, notice.code
    ('Run 2: 12 voxels are constant.', 'untested_voxels')
    """

    code: str
    """A lasting name for the kind of notice, in lower case with underscores."""
    text: str
    """The message without its scope."""
    level: Level
    """A warning puts the result in doubt, and leads the report. Info is a decision to know of."""
    scope: tuple[str, ...]
    """The runs, subjects or models that it concerns. It is empty if it concerns them all."""

    def __new__(
        cls, code: str, text: str, level: Level = "info", scope: Iterable[str] = ()
    ) -> Self:
        names = tuple(scope)
        notice = super().__new__(cls, f"{_few(names)}: {text}" if names else text)
        notice.code, notice.text, notice.level, notice.scope = code, str(text), level, names
        return notice

    def __getnewargs__(self) -> Any:
        return self.code, self.text, self.level, self.scope

    def concerning(self, names: Iterable[str]) -> "Notice":
        """The same notice with another scope."""
        return Notice(self.code, self.text, self.level, names)


def as_notice(message: str) -> Notice:
    """A notice as it is, or one for a message that was saved without a code."""
    return message if isinstance(message, Notice) else Notice("", message)


def merge_notices(by_name: Mapping[str, Sequence[str]]) -> list[Notice]:
    """Give each notice once, with the runs or subjects that it concerns unless that is all.

    Warnings come first. A notice whose figures differ from one subject to the next would still
    fill the screen, and so would one that differs between runs. Where such a notice has many
    wordings, the first stands for the rest.
    """
    wordings: dict[str, dict[Notice, list[str]]] = {}
    for name, notices in by_name.items():
        for notice in dict.fromkeys(map(as_notice, notices)):
            wordings.setdefault(notice.code or notice, {}).setdefault(notice, []).append(name)
    merged = [notice for alike in wordings.values() for notice in _once(alike, len(by_name))]
    return sorted(merged, key=lambda notice: notice.level != "warning")


def _once(wordings: Mapping[Notice, list[str]], total: int) -> list[Notice]:
    """`wordings` maps the notices of one code to whom they concern, out of `total` in all."""
    names = [name for some in wordings.values() for name in some]
    is_one_each = len(set(names)) == len(names)
    is_per_run = any(notice.scope for notice in wordings)
    first = next(iter(wordings))
    if len(wordings) > _MOST_WORDINGS and (is_one_each or is_per_run) and first.level != "warning":
        text = f"{first} (That is for {names[0]}; the details differ for the others.)"
        return [Notice(first.code, text, first.level, dict.fromkeys(names))]
    return [
        notice if len(some) == total else Notice(notice.code, notice, notice.level, some)
        for notice, some in wordings.items()
    ]


def merge_faults(faults: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each fault, from pairs of a name and a message that may differ only in its files.

    >>> merge_faults([("run-1", "a/1.tsv has no 'rt'."), ("run-2", "a/2.tsv has no 'rt'.")])
    ["run-1: a/1.tsv has no 'rt'. The same holds for run-2."]
    """
    alike: dict[str, list[tuple[str, str]]] = {}
    for name, message in faults:
        alike.setdefault(re.sub(r"\S*[/\\]\S*\.\w+", "", message), []).append((name, message))
    return [
        f"{name}: {message}" + f" The same holds for {_few([n for n, _ in rest])}." * bool(rest)
        for (name, message), *rest in alike.values()
    ]


def _few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMES])
    return shown if len(names) <= _MOST_NAMES else f"{shown} and {len(names) - _MOST_NAMES} more"
