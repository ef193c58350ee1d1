"""A fit declares exactly the methods that apply to it, and type checkers see them."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import lmerpy as lp
from lmerpy import views
from lmerpy.bayes.stan import DEFAULTS
from lmerpy.inference.bootstrap import Bootstrap
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts
from lmerpy.inference.profile import Profile
from lmerpy.inference.psychometric import Thresholds
from lmerpy.models.effects import RandomEffects

GENERICS = [name for name in lp.__all__ if hasattr(getattr(lp, name), "dispatch")]
FIT_CLASSES = [lp.LmerFit, lp.GlmerFit, lp.ClmmFit, lp.NlmerFit, lp.LmListFit, lp.StanFit, lp.MetropolisFit]


def later_parameters(function):
    """All but the first, which is the fit or `self`."""
    return list(inspect.signature(function).parameters.values())[1:]


@pytest.mark.parametrize("fit_class", FIT_CLASSES)
def test_a_function_is_a_method_of_exactly_the_fits_that_it_serves(fit_class):
    served = {}
    for name in GENERICS:
        function = getattr(lp, name)
        version = function.dispatch(fit_class)
        if version is not function.dispatch(object):
            served[name] = version
    assert "summary" in served
    assert {name for name in GENERICS if hasattr(fit_class, name)} == set(served)
    for name, version in served.items():
        method = getattr(fit_class, name)
        assert inspect.unwrap(method) is inspect.unwrap(version), name
        assert later_parameters(method) == later_parameters(version), name
        assert method.__doc__, name


@pytest.mark.parametrize(
    ("result_class", "name"),
    [
        *[(kind, "plot") for kind in (Bootstrap, MarginalMeans, MeansAndContrasts, Profile, Thresholds)],
        *[(RandomEffects, name) for name in ("plot", "dotplot", "qqmath")],
    ],
)
def test_a_results_figure_has_the_parameters_of_the_function(result_class, name):
    version = getattr(lp, name).dispatch(result_class)
    assert later_parameters(getattr(result_class, name)) == later_parameters(version)
    called = views.qqmath if name == "qqmath" else views.plot
    assert called.dispatch(result_class) is inspect.unwrap(version)


def test_the_bayesian_fitters_share_their_defaults():
    parameters = inspect.signature(lp.stan_glmer).parameters.values()
    defaults = {keyword.name: keyword.default for keyword in parameters if keyword.kind is keyword.KEYWORD_ONLY}
    assert defaults == DEFAULTS | {"correlation": None}  # which the design keeps


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_every_way_to_a_fit_gives_one_with_methods(tmp_path):
    herds = lp.load_dataset("cbpp")
    linear = lp.lmer("incidence ~ period + (1 | herd)", herds)
    counts = linear.update(family="poisson")
    separate = lp.lmList("incidence ~ 1 | herd", herds)
    for name, fit in {"linear": linear, "counts": counts, "separate": separate}.items():
        fit.save(tmp_path / name)
    seen = []
    linear.bootMer(lambda replicate: seen.append(replicate) or 0.0, nsim=2, seed=1)
    linear_fits = [
        linear.refit(),
        linear.refitML(),
        linear.update(". ~ period"),
        counts.update(family="gaussian"),
        lp.glmer(linear.formula, herds, "gaussian"),
        lp.glm("incidence ~ period", herds),
        lp.load(tmp_path / "linear"),
        pickle.loads(pickle.dumps(linear)),
        *separate.values(),
        *lp.load(tmp_path / "separate").values(),
        *seen,
    ]
    assert {type(fit) for fit in linear_fits} == {lp.LmerFit}
    assert {type(fit) for fit in (counts, counts.refit(), lp.load(tmp_path / "counts"))} == {lp.GlmerFit}
    assert type(lp.load(tmp_path / "separate")) is lp.LmListFit


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
def test_a_loaded_fit_keeps_its_numbers_in_a_pickle_but_not_for_another_response(tmp_path):
    herds = lp.load_dataset("cbpp")
    herds.loc[herds["period"] == "4", "incidence"] = 0  # separation, so that the solution is saved too
    fit = lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", herds, "binomial")
    fit.save(tmp_path / "fit")
    loaded = lp.load(tmp_path / "fit")
    assert loaded.saved.solution is not None
    copy = pickle.loads(pickle.dumps(loaded))
    assert copy.vcov().equals(fit.vcov())
    assert copy.ranef()["herd"].equals(fit.ranef()["herd"])
    modes = loaded.bootMer(lambda replicate: replicate.ranef()["herd"].iloc[0, 0], nsim=3, seed=1)
    assert modes.t0.item() not in modes.t.to_numpy()


def test_a_function_names_the_fit_that_it_does_not_serve():
    fit = lp.lm("Reaction ~ Days", lp.load_dataset("sleepstudy"))
    with pytest.raises(lp.ArgumentError, match=r"posterior_predict\(\) does not apply to a fit made by lm\(\)"):
        lp.posterior_predict(fit)
    with pytest.raises(lp.ArgumentError, match=r"confint\(\) has no argument 'levle'"):
        lp.lmList("Reaction ~ Days | Subject", lp.load_dataset("sleepstudy")).confint(levle=0.9)


PROGRAM = """
from lmerpy import StanFit, lmList, lmer

def use(bayesian: StanFit) -> None:
    fit = lmer("y ~ (1 | g)", {})
    fit.update(REML=False).summary(ddf="Kenward-Roger").sigma + fit.sigma()
    fit.ranef().dotplot(level=0.9)
    fit.profile().plot()
    lmList("y ~ x | g", {})["a"].fixef()
    bayesian.update(seed=1).summary(probs=[0.5])
    bayesian.posterior_predict()
    fit.posterior_predict()  # wrong
    fit.sumary()  # wrong
    fit.summary(dff="Kenward-Roger")  # wrong
    bayesian.anova()  # wrong
    bayesian.summary(ddf="Kenward-Roger")  # wrong
"""


def test_mypy_finds_the_wrong_calls_and_no_others(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    checked = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    errors = [line.rpartition("program.py:")[2] for line in checked.stdout.splitlines() if ": error:" in line]
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(error.partition(":")[0]) for error in errors] == wrong, checked.stdout
