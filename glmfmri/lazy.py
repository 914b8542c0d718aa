"""Packages whose public names load on first use, because their libraries are slow to import."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(
    package: str, by_module: Mapping[str, Iterable[str]], is_checked: bool = True
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """The `__all__`, `__getattr__` and `__dir__` of a package, from the names in each module.

    If `is_checked`, they gain the help and the argument checks of `glmfmri.public`.
    """
    homes = {name: module for module, names in by_module.items() for name in names}

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if not is_checked:
            return getattr(import_module(f"{package}.{homes[name]}"), name)
        from glmfmri import public

        return public.load(package, name, homes)

    return (names := sorted(homes)), get, lambda: sorted(names)
