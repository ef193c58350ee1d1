"""Writing a fit to a file, and reading it. docs/saving.md describes the format."""

import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError, SavedFitError, as_list, flag, listing, silenced, suggestion
from lmerpy.inference.lm_list import LmList
from lmerpy.models import checks
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic, specialises
from lmerpy.models.linear import LinearFit
from lmerpy.models.responses import for_family, read_response
from lmerpy.storage import archive, likelihood, posterior, version1_values
from lmerpy.storage.archive import CodeNeededError
from lmerpy.storage.columns import Entry
from lmerpy.storage.data import Keeping, check_functions, decode_data, encode_data
from lmerpy.storage.designs import decode_design, encode_design
from lmerpy.storage.families import decode_family
from lmerpy.storage.migrations import migrate

# Each kind of model: its class, its writer and its reader.
_KINDS: dict[str, tuple[type, Callable[..., Entry], Callable[..., Fit]]] = {
    "linear": (LinearFit, likelihood.encode_likelihood, likelihood.decode_linear),
    "generalised": (GeneralisedFit, likelihood.encode_likelihood, likelihood.decode_generalised),
    "by group": (LmList, likelihood.encode_list, likelihood.decode_list),
    "posterior": (BayesFit, posterior.encode_posterior, posterior.decode_posterior),
}
# What the zip, JSON and array readers raise on damage, and what entries of the wrong type or size lead to.
_DAMAGE = (
    zipfile.BadZipFile, EOFError, OSError, RuntimeError, TokenError, SyntaxError,
    ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError,
)  # fmt: skip


@generic
def save(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    keep_columns: bool | str | Sequence[str] = False,
    keep_rows: bool = False,
    keep_index: bool = True,
) -> None:
    """Write a fit of any kind to one file, which holds data and no code. An earlier file survives a failed write.

    The file holds the rows and columns that the model uses, so that it can be shared.

    keep_columns: further columns for a later `update`, or True for all.
    keep_rows: also write the rows that `subset`, missing values or zero weights left out, and unused levels.
    keep_index: False numbers the rows from 0, in place of their labels.

    >>> import tempfile
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(fit, f"{folder}/sleep.lmerpy")
    ...     fixef(load(f"{folder}/sleep.lmerpy")).equals(fixef(fit))
    True
    """
    path = _as_path(path)
    design = _design_of(fit)
    keeping = Keeping(_columns(design, keep_columns), flag("keep_rows", keep_rows), flag("keep_index", keep_index))
    kind = next((name for name, (fit_class, _, _) in _KINDS.items() if isinstance(fit, fit_class)), None)
    if kind is None:
        raise ArgumentError(f"save() does not apply to a {type(fit).__name__}.")
    _, encode_model, _ = _KINDS[kind]
    document = {
        "version": archive.VERSION,
        "kind": kind,
        "model": encode_model(fit),
        "design": encode_design(design),
        "data": encode_data(design, keeping),
    }
    _check_loads(document, fit)
    archive.write(document, path)


def read_fit(
    path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None, family: Any
) -> Fit | MetropolisDraws:
    """The work of `load`, which explains the arguments. The result is a plain fit, without methods."""
    with _as_path(path).open("rb") as file:
        try:
            fit = _decoded(archive.read(file), {} if functions is None else functions, family)
        except CodeNeededError:
            raise
        except SavedFitError as error:
            reason = str(error)
        except _DAMAGE as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            reason = f"It is truncated or damaged ({detail[:200]}). Use another copy, or save the fit again."
        else:
            if isinstance(fit, Fit):
                version1_values.warn_of_wrong_values(fit.design)
            return fit
    raise SavedFitError(f"Cannot load {os.fspath(path)!r}. {reason}")


def _decoded(document: Entry, functions: Any, family: Any) -> Fit | MetropolisDraws:
    migrate(document)
    if document["kind"] == "metropolis":
        return posterior.decode_walk(document["model"])
    if document["kind"] not in _KINDS:
        raise SavedFitError(f"It holds a kind of fit, {document['kind']!r}, that this release does not have. Upgrade.")
    check_functions(document["data"], functions)
    family = decode_family(document["model"]["family"], family) if "family" in document["model"] else None
    _, _, decode_model = _KINDS[document["kind"]]
    with silenced():  # the fit gave its warnings when it was made
        design = _decoded_design(document, functions, family)
        return decode_model(document, design, family)


def _decoded_design(document: Entry, functions: Any, family: Any) -> Design:
    table, options = decode_data(document["data"], functions)
    first_release = document["data"]["first_release"]
    if first_release:
        options = version1_values.with_outcomes(first_release, document["design"]["formula"], table, options)
    if family is not None:
        options = for_family(options, family, is_bayesian=document["kind"] == "posterior")
    design = decode_design(document["design"], table, options)
    return version1_values.with_wrapped_products(design) if first_release and first_release["products"] else design


def _check_loads(document: Entry, fit: Fit) -> None:
    """Refuse to write a file that would not load, while the user still has the fit."""
    try:
        _decoded(document, fit.design.options.functions, fit.family)
    except Exception as error:  # the user's own function may refuse blank rows in any manner
        own = document["data"]["functions"]
        raise ArgumentError(
            "The fit cannot be saved, since the rows that it used do not give the same model twice. If "
            f"{listing(own) if own else 'a term'} needs the excluded rows or unused levels, write them too with "
            "keep_rows=True, or put its result in a column, as you must if it draws random numbers. "
            "For one group of an lmList, save the whole list."
        ) from error


@specialises(save)
def save_walk(fit: MetropolisDraws, path: str | os.PathLike[str]) -> None:
    archive.write({"kind": "metropolis", "model": posterior.encode_walk(fit)}, _as_path(path))


def _design_of(fit: Fit) -> Design:
    """A bootstrap replicate shares its design, though not its response, with the fit that it came from."""
    if not isinstance(fit, LikelihoodFit):
        return fit.design
    if isinstance(fit, GeneralisedFit):
        own = read_response(fit.design, fit.family, is_vetted=True)[1].y
    else:
        own = checks.numeric_response(fit.design)
    return fit.design if np.array_equal(own, fit.y) else replace(fit.design, response=fit.response_value)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path must be the name of a file, not this {type(path).__name__}.")
    return Path(path).expanduser()


def _columns(design: Design, given: Any) -> list[str]:
    known = design.table.columns
    if given is None or isinstance(given, bool):
        return known if given else []
    names = [str(name) for name in as_list(given)]
    for name in names:
        if name not in known:
            raise ArgumentError(f"keep_columns names {name!r}, which is not in the data. {suggestion(name, known)}")
    return names
