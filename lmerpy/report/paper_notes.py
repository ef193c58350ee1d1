"""The notes that fits and results print, in the words of a paper's table."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ConvergenceWarning, RankWarning, SeparationWarning, SingularFitWarning
from lmerpy.models import fit_notes

_ADJUSTMENT = re.compile(r"(Conf-level|P value) adjustment: (\w+) method for (.*)")
_METHODS = {
    "tukey": "Tukey's method",
    "holm": "Holm's method",
    "bonferroni": "Bonferroni's method",
    "sidak": "Sidak's method",
    "scheffe": "Scheffé's method",
    "fdr": "Benjamini and Hochberg's method",
    "dunnettx": "an approximation to Dunnett's method",
    "mvt": "the multivariate t method",
}
_DF_METHOD = "Degrees-of-freedom method: "
_REWORDED = {
    r"refitting.*": "Refitted by maximum likelihood",
    r"Effect Size for ANOVA \((.*)\)": r"Effect sizes are from \1 F tests",
    r"Results are averaged over the levels of: (.*)": r"Results are averaged over the levels of \1",
    r"sigma used for effect sizes: (.*)": r"Effect sizes are in units of an SD of \1",
    r"Separation: .*": "Some estimates are not finite (separation)",
    r".*\. Try .*": "The draws do not pass all diagnostics",  # as each of the sampler's findings ends
}
_LEFT_OUT = re.compile(r"^Confidence level used|^HPD interval probability|may be misleading|^Data: |:$")
_SHORT_NOTES: dict[type, str] = {
    SingularFitWarning: "a parameter is estimated at its boundary (singular fit).",
    SeparationWarning: "some estimates are not finite (separation).",
    RankWarning: "the data do not identify all parameters.",
    ConvergenceWarning: "the optimum is in doubt.",
}


def _reworded(note: str) -> str:
    for pattern, words in _REWORDED.items():
        found = re.fullmatch(pattern, note, re.DOTALL)
        if found:
            return found.expand(words)
    return note.replace("nonEst", "a dash")


def _adjustments(notes: Sequence[str]) -> Iterator[str]:
    adjusted: dict[str, list[str]] = {}
    for found in filter(None, map(_ADJUSTMENT.match, notes)):
        what = "intervals" if found[1] == "Conf-level" else "p-values"
        adjusted.setdefault(f"{_METHODS[found[2]]} for {found[3]}", []).append(what)
    for method, parts in adjusted.items():
        yield f"{' and '.join(parts).capitalize()} are adjusted by {method}."


def paper_notes(heading: str, notes: Sequence[str]) -> Iterator[str]:
    """The method or the models that the heading names, and what the notes state, without their advice."""
    for line in heading.splitlines():
        if line and not _LEFT_OUT.search(line):
            yield _reworded(line).rstrip(".") + "."
    is_robust = any(note.startswith("Standard errors: ") for note in notes)  # that note names the df too
    for note in notes:
        if note.startswith(_DF_METHOD):
            method = note.removeprefix(_DF_METHOD)
            if not is_robust and method != "asymptotic":
                yield f"Degrees of freedom by {method.title()}'s method."
        elif not (_LEFT_OUT.search(note) or _ADJUSTMENT.match(note)):
            yield _first_sentence(_reworded(note))
    yield from _adjustments(notes)


def _first_sentence(note: str) -> str:
    """Of a note or a warning, whose later sentences give advice."""
    sentence = re.split(r"(?<=\.) (?=[A-Z])", re.sub(r"^(NOTE|Note): ", "", " ".join(note.split())))[0]
    return sentence[:1].upper() + sentence[1:].rstrip(".") + "."


def short_notes(fit: Any) -> list[str]:
    """What a reader must know of a fit, each as the rest of a sentence that may begin with the fit's name."""
    is_sampled = isinstance(fit, BayesFit)
    response = fit.specification.response if is_sampled else getattr(fit, "response", None)
    notes = []
    if response and response.success not in (None, "TRUE"):
        notes.append(f"success is {response.success!r}.")
    if fit.design.residuals is not None and len(fit.design.residuals.columns):
        notes.append("the residual SD is that of the reference, to which the ratios compare.")
    if not is_sampled:
        notes += [_SHORT_NOTES.get(category) or _first_sentence(note) for note, category in fit_notes.findings(fit)]
    elif fit.specification.prior_only:
        notes.append("the draws are from the prior.")
    elif findings(fit):
        notes.append("the draws do not pass all diagnostics.")
    return list(dict.fromkeys(notes))
