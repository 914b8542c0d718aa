"""Every public function and class explains its arguments, and has an example that runs."""

import ast
import doctest
import inspect
import re
from dataclasses import dataclass
from itertools import pairwise

import pytest

import glmfmri as gf
from glmfmri import datasets, models, report
from glmfmri.options import Options, takes
from glmfmri.public.keywords import keywords_of

PUBLIC = {
    name: getattr(package, name)
    for package in (gf, datasets, models, report)
    for name in package.__all__
    if name != "__version__"
}


def explained_by(owner):
    """The names that a docstring quotes or lists, and the fields that have one of their own."""
    prose = re.split(r"Other Parameters|>>> ", inspect.cleandoc(owner.__doc__ or ""))[0]
    names = re.findall(r"`\.?(\w+)", prose)
    names += re.findall(r"\w+", " ".join(re.findall(r"^(\w.*)\n    ", prose, re.MULTILINE)))
    if inspect.isclass(owner):
        body = ast.parse(inspect.cleandoc("\n" + inspect.getsource(owner))).body[0].body
        for field, after in pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                names.append(field.target.id)
    return names


def unexplained(public):
    """The arguments that are neither described as options nor explained in a docstring."""
    explained, arguments, owners = {"progress"}, [], [public]
    if inspect.isclass(public):
        ours = (public.__module__, "glmfmri")
        owners = [base for base in public.__mro__ if base.__module__.startswith(ours)]
        if issubclass(public, Exception):
            return []
    if inspect.isfunction(public) or issubclass(public, Options):
        arguments = [keyword.name for keyword in keywords_of(public)]
        explained |= {keyword.name for keyword in keywords_of(public) if keyword.meaning}
    explained.update(*map(explained_by, owners))
    arguments = dict.fromkeys([*inspect.signature(public).parameters, *arguments])
    return [name for name in arguments if name not in explained and not name.startswith("_")]


class Settings(Options):
    width: float = 1.0
    """In mm."""
    height: float = 1.0


def test_the_search_finds_what_is_unexplained():
    @takes(Settings)
    def measure(image, mask, **options):
        """Measure an `image` within a mask, with these `options`."""

    @dataclass
    class Box:
        """A box of some `width`."""

        width: float
        depth: float
        height: float
        """In mm."""

    assert unexplained(measure) == ["mask", "height"]
    assert unexplained(Box) == ["depth"]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_argument_is_explained(name):
    assert unexplained(PUBLIC[name]) == []


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = PUBLIC[name]
    text = public.__doc__ or ""
    example = doctest.DocTestParser().get_doctest(text, {name: public}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted, f"The docstring of {name} has no example."
    assert not outcome.failed
