"""Write the typing files from which editors and type checkers learn every option.

Run `make stubs` after changing a public function, its docstring or an option.
"""

import ast
import inspect
import subprocess
import sys
from collections.abc import Iterator
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from glmfmri.options import Options
from glmfmri.public.keywords import Keyword, alternatives, documentation, keywords_of, type_text

ROOT = Path(__file__).parents[1]
PACKAGES = ("glmfmri", "glmfmri.datasets")

_HEADER = """\
# Written by `make stubs` from the functions and their option classes. Do not edit it by hand.
# ruff: noqa: E501, RUF022, RUF100
"""
_ALWAYS = {
    "Any": "from typing import Any",
    "Iterable": "from collections.abc import Iterable",
    "Literal": "from typing import Literal",
    "Mapping": "from collections.abc import Mapping",
    "PathLike": "from os import PathLike",
    "overload": "from typing import overload",
}


class Stub:
    """The text of one package's `__init__.pyi`."""

    def __init__(self, package: str) -> None:
        self.package = import_module(package)
        self.imports = set(_ALWAYS.values())
        self.bound: dict[str, Any] = {}

    def source(self) -> str:
        """Correct, but not yet formatted."""
        names = sorted(self.package.__all__)
        blocks = [block for name in names for block in self._declare(name)]
        return "\n".join([_HEADER, *sorted(self.imports), f"__all__ = {names!r}", *blocks])

    def formatted(self) -> str:
        text, fix = self.source(), ["check", "--select", "I,F401", "--fix-only", "--unsafe-fixes"]
        for command in (fix, ["format"]):
            ruff = [sys.executable, "-m", "ruff", *command, "-q", "--stdin-filename", "stub.pyi"]
            text = subprocess.check_output(ruff, input=text, cwd=ROOT, encoding="utf-8")
        return text

    def _declare(self, name: str) -> Iterator[str]:
        found = getattr(self.package, name)
        if isinstance(found, str):
            yield f"{name}: str"
        elif inspect.isfunction(found):
            yield from self._functions(inspect.unwrap(found, stop=_is_plain))
        elif issubclass(found, Options):
            self.imports.add(f"from {found.__module__} import {name} as _{name}")
            keywords = ", ".join(map(self._parameter, keywords_of(found)))
            yield f"class {name}(_{name}):\n    {_quoted(documentation(found))}"
            yield f"    def __init__(self, *, {keywords}) -> None: ..."
        else:
            self.imports.add(f"from {found.__module__} import {name} as {name}")

    def _functions(self, function: Any) -> Iterator[str]:
        """The function as its source declares it, or each of its overloads."""
        module = sys.modules[function.__module__]
        tree = ast.parse(inspect.getsource(module))
        nodes = [n for n in tree.body if getattr(n, "name", None) == function.__name__]
        if hasattr(function, "step"):
            self.imports.add("from glmfmri.parallel import Progress")
            nodes = [_as_if_written(function, tree)]
        for overload in nodes[:-1]:
            if overload.args.vararg:
                overload.args = _completed(overload.args, nodes[-1].args)
        for node in nodes[:-1] or nodes:
            self._write_out(node, keywords_of(function), module, tree)
            decorator = "@overload\n" if len(nodes) > 1 else ""
            head = f"def {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
            head = head.replace("=no_progress", "=True")
            yield f"{decorator}{head}:\n    {_quoted(documentation(function))}"

    def _write_out(self, node: Any, keywords: list[Keyword], module: Any, tree: ast.Module) -> None:
        """Put the options in place of `**options`, and import what the annotations name."""
        arguments, options = node.args, {keyword.name: keyword for keyword in keywords}
        node.returns = self._imported(node.returns, module, tree)
        for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
            if each.arg in options:
                each.annotation = _parsed(self._type(options.pop(each.arg)))
            else:
                each.annotation = self._imported(each.annotation, module, tree)
            if each.arg == "progress":
                each.annotation = _parsed("bool | Progress")
        for keyword in options.values():
            arguments.kwonlyargs.append(ast.arg(keyword.name, _parsed(self._type(keyword))))
            arguments.kw_defaults.append(_parsed(repr(keyword.default)))
        if keywords:
            arguments.kwarg = None

    def _parameter(self, keyword: Keyword) -> str:
        return f"{keyword.name}: {self._type(keyword)} = {keyword.default!r}"

    def _type(self, keyword: Keyword) -> str:
        forms = list(keyword.forms)
        while forms:
            form = forms.pop()
            forms += [each for inner in get_args(form) for each in alternatives(inner)]
            if isinstance(form, type) and form.__module__.startswith("glmfmri"):
                self._bind(form.__name__, form, f"from {form.__module__} import {form.__name__}")
        return type_text(keyword.forms, for_checker=True)

    def _imported(self, annotation: ast.expr, module: Any, tree: ast.Module) -> ast.expr:
        stub = self

        class Resolver(ast.NodeTransformer):
            def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
                return node if ast.unparse(node.value) == "Literal" else self.generic_visit(node)

            def visit_Constant(self, node: ast.Constant) -> ast.AST:
                return self.visit(_parsed(node.value)) if isinstance(node.value, str) else node

            def visit_Name(self, node: ast.Name) -> ast.AST:
                meant = vars(module).get(node.id)
                if get_origin(meant) is Literal:  # an editor then offers the choices
                    return _parsed(type_text([meant], for_checker=True))
                if statement := _import_of(node.id, module, tree):
                    return _parsed(stub._bind(node.id, meant, statement))
                return node

        return Resolver().visit(annotation)

    def _bind(self, name: str, meant: Any, statement: str) -> str:
        """Import an object, and return what it is called here."""
        if name in _ALWAYS and statement != _ALWAYS[name]:
            name, statement = f"_{name}", f"{statement} as _{name}"
        elif isinstance(meant, type) and name in self.package.__all__:
            return f"_{name}" if issubclass(meant, Options) else name
        if self.bound.setdefault(name, meant) != meant:
            raise ValueError(f"Public signatures have two types called {name}. Rename one.")
        self.imports.add(statement)
        return name


def _completed(stated: ast.arguments, whole: ast.arguments) -> ast.arguments:
    """A function's `whole` arguments, with those that one of its overloads has `stated`."""
    arguments = deepcopy(whole)
    arguments.posonlyargs[: len(stated.posonlyargs)] = stated.posonlyargs
    for keyword, default in zip(stated.kwonlyargs, stated.kw_defaults, strict=True):
        index = [each.arg for each in whole.kwonlyargs].index(keyword.arg)
        arguments.kwonlyargs[index] = keyword
        arguments.kw_defaults[index] = default and whole.kw_defaults[index]
    return arguments


def _as_if_written(function: Any, tree: ast.Module) -> Any:
    """The definition of a function that is made from a step, whose inputs are in `tree`."""
    step = function.step
    inputs = next(n for n in tree.body if getattr(n, "name", None) == step.inputs.__name__)
    arguments = [ast.unparse(node) for node in inputs.body if isinstance(node, ast.AnnAssign)]
    arguments = ["*" if text == "_: KW_ONLY" else text for text in arguments]
    arguments += [] if "*" in arguments else ["*"]
    head = f"{function.__name__}({', '.join(arguments)}, progress: Any = no_progress, **options)"
    return ast.parse(f"def {head} -> {step.result.__name__}: ...").body[0]


def _is_plain(function: Any) -> bool:
    return "__signature__" not in vars(function)


def _import_of(name: str, module: Any, tree: ast.Module) -> str | None:
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                return f"{origin}import {ast.unparse(alias)}"
    return f"from {module.__name__} import {name}" if name in vars(module) else None


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _quoted(text: str) -> str:
    lines = text.replace("\\", "\\\\").replace("\n", "\n    ")
    return f'"""{lines}\n    """' if "\n" in text else f'"""{lines}"""'


def stub_path(package: str) -> Path:
    return ROOT.joinpath(*package.split("."), "__init__.pyi")


if __name__ == "__main__":
    for each in PACKAGES:
        stub_path(each).write_text(Stub(each).formatted(), encoding="utf-8")
