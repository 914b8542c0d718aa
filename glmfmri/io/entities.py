"""BIDS entities: the key-label pairs in names such as sub-01_task-faces_bold.nii.gz."""

import re
from collections.abc import Mapping

Entities = Mapping[str, str]

ENTITY_NAMES = ("sub", "ses", "task", "acq", "ce", "dir", "run")
"""The entities that name a run."""
LABEL = "[A-Za-z0-9+]+"
_ENTITY = re.compile(rf"(?<![A-Za-z0-9+])([A-Za-z][A-Za-z0-9]*)-({LABEL})")
_INDICES = ("run", "echo")


def parse_entities(name: str) -> dict[str, str]:
    """The entities in a file's name or in a part of one, in their order.

    >>> parse_entities("sub-01_space-MNIPediatricAsym+2_bold.nii.gz")
    {'sub': '01', 'space': 'MNIPediatricAsym+2'}
    """
    return dict(_ENTITY.findall(name))


def comparable(key: str, value: str) -> str:
    """Indices are integers, so run-01 is run-1. Labels are text, so sub-01 is not sub-1."""
    return value.lstrip("0") or "0" if key in _INDICES else value


def has_entities(entities: Entities, wanted: Entities) -> bool:
    return all(
        key in entities and comparable(key, entities[key]) == comparable(key, value)
        for key, value in wanted.items()
    )


def tasks_of(entities: Entities) -> set[str]:
    """The task's label and, since pooled tasks are joined by +, its parts."""
    return {entities["task"], *entities["task"].split("+")} if "task" in entities else set()


def spell(entities: Entities) -> str:
    """The entities as a file's name has them, as in `sub-01_task-faces`."""
    return "_".join(f"{key}-{value}" for key, value in entities.items())
