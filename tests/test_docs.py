"""The manual is true: its examples run, its reference is complete, and its messages exist."""

import ast
import inspect
import re
import runpy
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import lmerpy
from lmerpy import LmerpyError, LmerpyWarning, glmer, limits, lmer, load_dataset

ROOT = Path(__file__).parent.parent
PUBLIC = {name: getattr(lmerpy, name) for name in lmerpy.__all__}


def read(page):
    return (ROOT / page).read_text("utf-8")


def run_examples(page):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)), names)
    return names


def code_in_column(text, column):
    """The code spans in one column of the tables in `text`."""
    rows = [re.split(r"(?<!\\)\|", line) for line in text.splitlines() if line.startswith("|")]
    return [code.replace(r"\|", "|") for row in rows for code in re.findall(r"`([^`]+)`", row[column + 1])]


def test_the_vignette_prints_the_analysis(capsys):
    runpy.run_path(str(ROOT / "vignettes" / "sleepstudy.py"))
    printed = capsys.readouterr().out
    for expected in ("REML criterion at convergence: 1743.6", "sd_Days|Subject", "42.139"):
        assert expected in printed


def test_the_readmes_example_runs(capsys):
    run_examples("README.md")
    assert "7.072e-10" in capsys.readouterr().out


@pytest.mark.parametrize("listing", ["README.md", "docs/index.md", "mkdocs.yml"])
def test_every_page_can_be_found(listing):
    pages = {page.name for page in ROOT.glob("docs/*.md") if not page.name.startswith(("api-", "index"))}
    assert pages - set(re.findall(r"[\w-]+\.md", read(listing))) == set()


def test_every_limit_is_stated():
    page = read("docs/limits.md")
    for name, limit in vars(limits).items():
        if name.isupper():
            line = next(line for line in page.splitlines() if f"`{name}`" in line)
            assert f"{limit:,}".replace("+", "") in line


def test_the_reference_has_every_public_name_once():
    pages = "".join(map(read, ROOT.glob("docs/api-*.md")))
    listed = re.findall(r"^::: lmerpy\.(\w+)$", pages, re.MULTILINE)
    assert sorted(PUBLIC.keys() - listed) == []
    assert len(set(listed)) == len(listed)


def test_every_public_function_has_an_example():
    is_message = {name for name, each in PUBLIC.items() if inspect.isclass(each) and issubclass(each, Exception)}
    assert [name for name, each in PUBLIC.items() if name not in is_message and ">>>" not in (each.__doc__ or "")] == []


CALLS = read("docs/from-r.md").partition("## Call by call")[2].partition("## What is missing")[0]
LIKELIHOOD_CALLS, _, BAYESIAN_CALLS = CALLS.partition("### rstanarm")


@pytest.fixture(scope="module")
def fits_for_r_users():
    return vars(lmerpy) | run_examples("docs/from-r.md")


@pytest.mark.parametrize("call", code_in_column(LIKELIHOOD_CALLS, 1))
def test_translations_from_r_run(call, fits_for_r_users):
    with warnings.catch_warnings(action="ignore", category=LmerpyWarning):
        assert eval(call, fits_for_r_users) is not None
    plt.close("all")


@pytest.mark.parametrize("call", code_in_column(BAYESIAN_CALLS, 1))
def test_bayesian_translations_fit_the_signatures(call):
    """Sampling takes too long for here, so only names and arguments are checked."""
    for node in ast.walk(ast.parse(call)):
        if isinstance(node, ast.Name):
            assert node.id in ("b", "b0", "new", "sleep") or hasattr(lmerpy, node.id)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            function = getattr(lmerpy, node.func.id)
            function = function.dispatch(lmerpy.bayes.fit.BayesFit) if hasattr(function, "dispatch") else function
            inspect.signature(function).bind(*node.args, **{each.arg: None for each in node.keywords})


MESSAGES = code_in_column(read("docs/troubleshooting.md").partition("## No message")[0], 0)


def as_pattern(message):
    return ".*".join(map(re.escape, message.split("…")))


@pytest.fixture(scope="module")
def strings_in_source():
    nodes = (node for file in (ROOT / "lmerpy").rglob("*.py") for node in ast.walk(ast.parse(read(file))))
    texts = (node.values if isinstance(node, ast.JoinedStr) else [node] for node in nodes)
    return "\n".join("".join(str(p.value) if isinstance(p, ast.Constant) else "?" for p in parts) for parts in texts)


@pytest.mark.parametrize("message", MESSAGES)
def test_quoted_messages_are_in_the_source(message, strings_in_source):
    assert re.search(as_pattern(message), strings_in_source)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("boundary (singular) fit", lambda d: lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff2"))),
        ("model matrix is rank deficient", lambda d: lmer("Reaction ~ Days + I(2 * Days) + (1 | Subject)", d)),
        ("cannot identify the variances of", lambda d: lmer("Reaction ~ Subject + (1 | Subject)", d)),
        ("can predict the response perfectly", lambda d: glmer("I(Days > 4) ~ Days + (1 | Subject)", d, "binomial")),
        ("The data have no column", lambda d: lmer("RT ~ (1 | Subject)", d)),
        ("is undefined in", lambda d: lmer("log(Reaction - 200) ~ (1 | Subject)", d)),
        ("levels for … rows", lambda d: lmer("Reaction ~ (1 | Subject)", d, subset="Days == 0")),
        ("random effects for … rows", lambda d: lmer("Reaction ~ (Days | Subject)", d, subset="Days < 2")),
        ("is outside the … family's range", lambda d: glmer("Reaction ~ (1 | Subject)", d, "poisson")),
        ("is one random term, so the model has no fixed slope", lambda d: lmer("Reaction ~ Days + 1 | Subject", d)),
        ("in a formula. Write I(", lambda d: lmer("Reaction ~ Days^2 + (1 | Subject)", d)),
        ("There is no setting", lambda d: lmerpy.lmerControl(optimizer="bobyqa")),
    ],
)
def test_the_stated_causes_give_the_messages(message, cause, sleep):
    assert message in MESSAGES
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            cause(sleep)
            said = [str(each.message) for each in caught]
        except LmerpyError as error:
            said = [str(error)]
    assert re.search(as_pattern(message), "\n".join(said))
