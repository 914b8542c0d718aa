"""One methods text for a page, from the texts of its jobs, with no sentence twice."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby

from glmfmri.report.words import joined

Sentences = Mapping[str, list[str]]
"""By the name of an analysis or a task, the sentences of its job."""

_BETWEEN_SENTENCES = re.compile(r"(?<=\.)\s+(?=[A-Z“])")


def merge_methods(texts: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """A paragraph for each heading of `texts`, from its jobs' texts by their analyses' names.

    What holds for only some analyses names them. A sentence that an earlier paragraph has for the
    same analysis, or for the whole page, gives way to a pointer to that paragraph.

    >>> both = "Maps were smooth. The mask was {}. Tests were two-sided."
    >>> merge_methods({"Group": {"a": both.format("V1"), "b": both.format("MT")}})["Group"]
    'Maps were smooth. In “a”, the mask was V1. In “b”, the mask was MT. Tests were two-sided.'
    """
    said: dict[tuple[str, str | None], str] = {}  # by sentence and analysis, its latest heading
    paragraphs: dict[str, str] = {}
    for heading, by_name in texts.items():
        every = {name: _BETWEEN_SENTENCES.split(text.strip()) for name, text in by_name.items()}
        earlier = {
            (sentence, name): said.get((sentence, name)) or said.get((sentence, None))
            for name, sentences in every.items()
            for sentence in filter(None, sentences)
        }
        new: dict[str, list[str]] = {}
        for sentence, name in (key for key, where in earlier.items() if where is None):
            new.setdefault(name, []).append(sentence)
        others = [f"“{where}”" for where in paragraphs if where in earlier.values()]
        if new or len(others) > 1:  # which paragraphs hold together is itself news
            start = "Other details" if new else "Details"
            pointer = [f"{start} are as under {joined(others)}."] if others else []
            paragraphs[heading] = " ".join([*_worded(new), *pointer])
            said |= {(s, None if [*every] == [""] else name): heading for s, name in earlier}
    return paragraphs


def _worded(texts: Sentences) -> Iterator[str]:
    """Each sentence once. Neighbours that hold for the same few analyses become one."""

    def owners(sentence: str) -> list[str]:
        return [name for name, sentences in texts.items() if sentence in sentences]

    for names, sentences in groupby(_in_order(texts), owners):
        if len(names) == len(texts):
            yield from sentences
        else:
            called = joined((f"“{name}”" if name else "the main analysis" for name in names), 99)
            yield f"In {called}, {'; '.join(map(_as_clause, sentences))}."


def _in_order(texts: Sentences) -> list[str]:
    """Each sentence once. One that is new stands before the next of its text that is not."""
    merged: list[str] = []
    for sentences in texts.values():
        position = len(merged)
        for sentence in reversed(sentences):
            if sentence in merged:
                position = merged.index(sentence)
            else:
                merged.insert(position, sentence)
    return merged


def _as_clause(sentence: str) -> str:
    keeps_capital = re.match(r".[A-Z]|\w+'s", sentence)  # as in "TFCE" or "Cohen's"
    return (sentence if keeps_capital else sentence[0].lower() + sentence[1:]).removesuffix(".")
