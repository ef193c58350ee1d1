"""The notes that results print, in the words of a paper's table."""

import re
from collections.abc import Iterator, Sequence

from lmerpy.report.table_rows import first_sentence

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
            yield first_sentence(_reworded(note))
    yield from _adjustments(notes)
