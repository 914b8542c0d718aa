"""The contrasts that a job is to write, by name, checked before any voxel is read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from glmfmri.design import Design
from glmfmri.errors import ContrastError, NotEstimableError
from glmfmri.glm import Fit
from glmfmri.glm.across_runs import why_not_estimable
from glmfmri.glm.expressions import ContrastSpec, Weights, quote, split_named
from glmfmri.glm.fit import read_contrast
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.notices import Notice
from glmfmri.options import as_several
from glmfmri.public.arguments import check_type
from glmfmri.results.folder import Transaction

MISSING = "missing_contrast"


@dataclass(frozen=True)
class Request:
    """Named contrasts. If they are `optional`, one that cannot be estimated is only a notice."""

    weights: Mapping[str, Weights]
    optional: bool
    unreadable: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The expression of each contrast that names what these runs lack, and the reason."""
    shared: bool = False
    """Whether other subjects have the same contrasts, so that these runs may lack them all."""
    write_more: Callable[[Transaction, Fit], Sequence[str]] | None = None
    """Writes the further results that a stats model asks of the fit, and returns its notices."""
    gaps: Sequence[str] = ()
    """What else a stats model names that these runs lack."""

    @property
    def names(self) -> list[str]:
        return [*self.weights, *self.unreadable]

    def estimable(
        self, designs: Sequence[Design], has_ridge: bool = False
    ) -> tuple[dict[str, Weights], list[Notice]]:
        """The contrasts that these runs can estimate, and a notice for each of the others."""
        runs, refused = [*map(FactoredDesign.of, designs)], {}
        for name, weights in self.weights.items():
            if not (has_ridge and weights.task_only) and (why := why_not_estimable(runs, weights)):
                refused[name] = why
        estimable = {name: weights for name, weights in self.weights.items() if name not in refused}
        reasons = self.left_out(refused, any_remain=bool(estimable)).items()
        return estimable, [Notice(MISSING, f"{name!r} gets no map. {why}") for name, why in reasons]

    def left_out(self, refused: Mapping[str, str], any_remain: bool) -> dict[str, str]:
        """By name, why each contrast is `refused` or unreadable. It raises unless they may be."""
        if refused and not (self.optional and (self.shared or any_remain)):
            raise NotEstimableError(next(iter(refused.values())))
        return {**refused, **{name: why for name, (_, why) in self.unreadable.items()}}


def named_specs(texts: Sequence[str]) -> dict[str, ContrastSpec]:
    """The expressions of `NAME=EXPRESSION` texts, by name."""
    specs: dict[str, ContrastSpec] = {}
    for name, expression in map(split_named, texts):
        if name in specs:
            raise ContrastError(f"Two contrasts are called {name!r}. Give each its own NAME=.")
        specs[name] = expression
    return specs


def request_of(contrasts: Any, designs: Sequence[Design]) -> Request:
    """Contrasts as Python gives them: texts as on the command line, or a dict by name.

    With none, each condition is tested against baseline.
    """
    if isinstance(contrasts, Request):
        return contrasts
    check_type("In save, contrasts", contrasts, str | Sequence[str] | Mapping | None)
    if isinstance(contrasts, Mapping):
        specs = {str(name): spec for name, spec in contrasts.items()}
    else:
        specs = named_specs([str(text) for text in as_several(contrasts)])
    wanted = specs or against_baseline(designs)
    weights = {name: read_contrast(spec, designs) for name, spec in wanted.items()}
    return Request(weights, optional=not specs)


def share_contrasts(specs: Mapping[str, ContrastSpec], designs: Sequence[Design]) -> Request:
    """A study's contrasts for one subject, whose runs may lack some of the conditions."""
    weights, unreadable = {}, {}
    for name, spec in (specs or against_baseline(designs)).items():
        try:
            weights[name] = read_contrast(spec, designs)
        except ContrastError as error:
            unreadable[name] = str(spec), str(error)
    return Request(weights, True, unreadable, shared=True)


def against_baseline(designs: Sequence[Design]) -> dict[str, ContrastSpec]:
    """A t test of each term's canonical column, or an F test of its basis if it has none."""
    return {
        term: {term: 1.0} if term in basis else f"basis({quote(term)})"
        for design in designs
        for term, basis in design.terms.items()
    }


def weight_terms(rows: Iterable[Mapping[str, float]]) -> tuple[tuple[str, float], ...]:
    """The columns and weights of a contrast's `rows`, in a form that compares between subjects."""
    terms = (term for row in rows for term in sorted(row.items()))
    return tuple((column, round(float(weight), 9)) for column, weight in terms if weight)
