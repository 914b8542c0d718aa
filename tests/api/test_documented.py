"""Every public name and option is explained, in `help()` and in the manual."""

import ast
import inspect
import pickle
import pydoc
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import get_args

import pytest

import glmfmri as gf
from glmfmri import datasets
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.options import Options
from glmfmri.public.keywords import keywords_of

ROOT = Path(__file__).parents[2]
PAGES = [*(ROOT / "docs").rglob("*.md"), ROOT / "docs/start/notebook.ipynb"]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
PUBLIC = {
    name: getattr(package, name)
    for package in (gf, datasets)
    for name in package.__all__
    if name != "__version__"
}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}
CLASSES = {name: each for name, each in PUBLIC.items() if inspect.isclass(each)}
PUBLIC_PACKAGES = ("", ".datasets", ".design", ".io.formats", ".models", ".report")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_can_be_pickled(name):
    assert pickle.loads(pickle.dumps(FUNCTIONS[name])) is FUNCTIONS[name]


def hides_options(function):
    """Whether it takes any keywords without saying whose options they are."""
    # The public signature never has `**options`, so look at the function under it.
    rest = inspect.getfullargspec(inspect.unwrap(function)).varkw
    return rest is not None and not keywords_of(function)


def test_no_function_hides_its_options():
    # The keywords of load_contrast are the entities of file names, which are not options.
    assert [name for name in FUNCTIONS if hides_options(FUNCTIONS[name])] == [
        "load",
        "load_contrast",
    ]


def test_each_option_has_a_meaning():
    kinds = [kind for kind in CLASSES.values() if issubclass(kind, Options)]
    kinds += [get_step(name).options for name in REGISTRY]
    lacking = [
        (kind, each.name) for kind in kinds for each in keywords_of(kind) if not each.meaning
    ]
    assert lacking == []


def test_each_name_has_a_docstring():
    """The manual's reference is made of these."""
    # A dataclass without a docstring gets its signature as one.
    assert [n for n, each in PUBLIC.items() if (each.__doc__ or f"{n}(").startswith(f"{n}(")] == []


def test_each_method_and_property_has_a_docstring():
    members = [
        (f"{base.__name__}.{name}", member)
        for kind in CLASSES.values()
        for base in kind.__mro__
        if base.__module__.startswith("glmfmri")
        for name, member in vars(base).items()
        if not name.startswith(("_", "model_"))
        and isinstance(member, FunctionType | property | cached_property | classmethod)
    ]
    assert len(members) > 100 and [name for name, each in members if not each.__doc__] == []


def test_each_name_is_on_a_page_of_the_manual():
    assert [name for name in PUBLIC if not re.search(rf"\b{name}\b", MANUAL)] == []


def test_each_class_of_options_or_results_is_exported():
    def classes(hint):
        return [hint, *(each for inner in get_args(hint) for each in classes(inner))]

    used = []
    for function in FUNCTIONS.values():
        used += classes(function.__annotations__["return"])
        used += function.takes.kinds if hasattr(function, "takes") else ()
    ours = {each for each in used if getattr(each, "__module__", "").startswith("glmfmri")}
    assert len(ours) > 15 and ours - set(CLASSES.values()) == set()


def test_help_is_about_the_options():
    text = pydoc.render_doc(gf.Model, renderer=pydoc.plaintext)
    assert "censor_fd : float | None, default None" in text and "is above this, in mm" in text
    assert "model_validate" not in text
    assert len(text.splitlines()) < 4 * len(keywords_of(gf.Model))
    assert inspect.signature(gf.fit_glm).parameters["drift"].default == "cosine"
    assert "modulators" not in inspect.signature(gf.fit_trials).parameters


def test_pipelines_use_public_names_only():
    allowed = {
        f"glmfmri{package}": import_module(f"glmfmri{package}").__all__
        for package in PUBLIC_PACKAGES
    }
    private = [
        f"{script.name}: {node.module}.{alias.name}"
        for script in (ROOT / "pipelines").glob("*.py")
        for node in ast.walk(ast.parse(script.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("glmfmri")
        for alias in node.names
        if alias.name not in allowed.get(node.module, ())
    ]
    assert private == []
