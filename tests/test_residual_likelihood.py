"""Correlated and unequal residuals against the dense textbook likelihood, on random designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.tsa.arima_process import arma_acf

import lmerpy as lp
from lmerpy.design.replay import new_matrices
from lmerpy.inference.forecasts import forecast_for

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")

TIMES = 6


def study(seed, subjects=14, items=7):
    """Shuffled rows with gaps in time, items crossed with subjects, and sessions within them."""
    rng = np.random.default_rng(seed)
    subject, time = np.divmod(np.arange(subjects * TIMES), TIMES)
    n = len(time)
    item = rng.integers(items, size=n)
    data = pd.DataFrame({"id": subject, "t": time, "item": item, "session": time // 3, "arm": subject % 2})
    data = data.assign(x=rng.normal(size=n), z=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    data["hours"] = time + rng.uniform(0, 0.8, n)
    lags = np.abs(np.subtract.outer(range(TIMES), range(TIMES)))
    noise = rng.multivariate_normal(np.zeros(TIMES), 0.55**lags, subjects).ravel() * np.exp(0.3 * data["z"])
    effects = rng.normal(size=(2, subjects))[:, subject]
    data["y"] = 1 + effects[0] + (0.5 + effects[1]) * data["x"] + rng.normal(size=items)[item] + noise
    return data.sample(frac=0.85, random_state=seed)


def correlations(structure, values, data):
    """(n, n), from each structure's definition and its reported values."""
    columns = data[[node.text for node in structure.covariates]].to_numpy(float)
    distance = np.linalg.norm(columns[:, None] - columns, axis=2)
    own = [value for name, value in values.items() if name.startswith("cor_") and "|" not in name]
    if structure.name in ("corAR1", "corCAR1"):
        matrix = own[0] ** distance
    elif structure.name == "corARMA":
        ar = [1, *-np.array(own[: structure.p])]
        matrix = arma_acf(ar, [1, *own[structure.p :]], TIMES)[distance.astype(int)]
    elif structure.name == "corCompSymm":
        matrix = np.full(distance.shape, own[0])
    elif structure.name == "corSymm":
        full = np.zeros((TIMES, TIMES))
        full[np.tril_indices(TIMES, -1)] = own
        matrix = (full + full.T)[np.ix_(data["t"], data["t"])]
    else:
        matrix = np.exp(-((distance / own[0]) ** (1 if structure.name == "corExp" else 2))) * (1 - sum(own[1:]))
    matrix = matrix * (data["id"].to_numpy()[:, None] == data["id"].to_numpy())
    np.fill_diagonal(matrix, 1)
    return matrix


class Dense:
    """The model as a function of the variance parameters that `confint` names."""

    def __init__(self, fit, data):
        self.fit = fit
        self.data = data
        self.X = lp.model_matrix(fit).to_numpy()
        self.y = data["y"].to_numpy()
        count = len(fit.parameter_names) - self.X.shape[1]
        self.names = fit.parameter_names[:count]
        self.estimates = fit.parameter_values(fit.estimates)[0, :count]

    def parts(self, point):
        values = dict(zip(self.names, point, strict=True))
        data = self.data
        sds = values["sigma"] * np.exp(values.get("disp_z", 0) * data["z"].to_numpy()) / np.sqrt(lp.weights(self.fit))
        structure = self.fit.design.options.residuals.correlation
        R = np.outer(sds, sds) * (np.eye(len(sds)) if structure is None else correlations(structure, values, data))
        G = np.zeros_like(R)
        for term in self.fit.design.terms:
            group = term.grouping.name
            root = np.diag([values[f"sd_{name}|{group}"] for name in term.names])
            rho = values.get(f"cor_x.(Intercept)|{group}", 0)
            Sigma = root @ (rho + (1 - rho) * np.eye(len(root))) @ root
            G += term.columns.T @ Sigma @ term.columns * (term.grouping.codes[:, None] == term.grouping.codes)
        return G, R

    def V(self, point):
        return sum(self.parts(point))

    def gls(self, point):
        W = np.linalg.inv(self.V(point))
        Phi = np.linalg.inv(self.X.T @ W @ self.X)
        return W, Phi, Phi @ self.X.T @ W @ self.y

    def criterion(self, point):
        W, Phi, beta = self.gls(point)
        r = self.y - self.X @ beta
        value = len(r) * np.log(2 * np.pi) - np.linalg.slogdet(W)[1] + r @ W @ r
        return value - self.fit.reml * (np.linalg.slogdet(Phi)[1] + len(beta) * np.log(2 * np.pi))

    def slopes(self, function, point, step=1e-4):
        return np.array([(function(point + e) - function(point - e)) / (2 * step) for e in step * np.eye(len(point))])

    def observed_covariance(self):
        return 2 * np.linalg.inv(self.slopes(lambda point: self.slopes(self.criterion, point), self.estimates))


CASES = [
    ("y ~ x + (x | id) + (1 | item)", lp.corAR1("~ t | id"), {"dispformula": "~ z", "weights": "w"}),
    ("y ~ x + (1 | item)", lp.corCAR1("~ hours | id"), {"REML": False}),
    ("y ~ x + (x | item) + (1 | id)", None, {"dispformula": "~ z"}),
    ("y ~ x + (1 | item) + (0 + x | id)", lp.corARMA("~ t | id", p=2), {}),
    ("y ~ x + (1 | item) + (0 + x | id)", lp.corCompSymm("~ t | id"), {"dispformula": "~ z"}),
    ("y ~ x + (1 | item) + (0 + x | id)", lp.corGaus("~ hours | id", nugget=True), {}),
    ("y ~ x + (1 | item) + (0 + x | id)", lp.corExp("~ hours + w | id"), {"weights": "w"}),
    ("y ~ x * arm + factor(item)", lp.corARMA("~ t | id", p=1, q=1), {"dispformula": "~ z"}),
    ("y ~ x + arm", lp.corExp("~ hours | id"), {"dispformula": "~ z"}),
    ("y ~ x", lp.corSymm("~ t | id"), {"dispformula": "~ z", "weights": "w"}),
]


def fitted_case(case, seed):
    formula, correlation, options = case
    data = study(seed, subjects=24)
    fit = (lp.lmer if "|" in formula else lp.gls)(formula, data, correlation=correlation, **options)
    return fit, Dense(fit, data)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}, {case[1]}")
def test_the_fit_and_its_tests_are_the_textbook_ones(case):
    fit, dense = fitted_case(case, 1)
    point = dense.estimates
    W, Phi, beta = dense.gls(point)
    G, R = dense.parts(point)
    X = dense.X
    assert -2 * lp.logLik(fit) == pytest.approx(dense.criterion(point), abs=1e-7)
    assert np.abs(dense.slopes(dense.criterion, point, 1e-6)).max() < 5e-3
    np.testing.assert_allclose(lp.fixef(fit), beta, 1e-8)
    np.testing.assert_allclose(lp.vcov(fit), Phi, 1e-7)
    hat = np.eye(len(W)) - R @ (W - W @ X @ Phi @ X.T @ W)
    np.testing.assert_allclose(lp.fitted(fit), hat @ dense.y, atol=1e-8)
    residuals = dense.y - hat @ dense.y
    assert np.sum(lp.residuals(fit, "normalized") ** 2) == pytest.approx(residuals @ np.linalg.solve(R, residuals))
    np.testing.assert_allclose(lp.hatvalues(fit), hat.diagonal(), atol=1e-8)
    rows = np.flatnonzero(dense.data["id"] == 3)
    if case[1] is not None:
        rows = rows[np.argsort(dense.data["t"].to_numpy()[rows])]
    np.testing.assert_allclose(lp.getVarCov(fit, 3, group="id"), (G + R)[np.ix_(rows, rows)], atol=1e-9)

    covariance = dense.observed_covariance()
    by_point = dense.slopes(lambda moved: dense.gls(moved)[1].diagonal(), point)
    df = 2 * Phi.diagonal() ** 2 / np.sum(by_point * (covariance @ by_point), axis=0)
    np.testing.assert_allclose(lp.summary(fit).coefficients["df"], df, 2e-3)
    if "disp_z" in dense.names:
        places = [dense.names.index("sigma"), dense.names.index("disp_z")]
        scales = np.array([1 / lp.sigma(fit), 1])
        expected = covariance[np.ix_(places, places)] * np.outer(scales, scales)
        np.testing.assert_allclose(lp.vcov(fit, component="disp"), expected, 5e-3, 1e-6)
    if not fit.reml:
        return

    # Kenward and Roger (1997), without the second derivatives of V.
    dV = dense.slopes(dense.V, point, 1e-6)
    if fit.design.terms:
        projected = (W - W @ X @ Phi @ X.T @ W) @ dV
        covariance = 2 * np.linalg.inv(np.einsum("aij,bji->ab", projected, projected))
    moved = dV @ W @ X
    P = X.T @ W @ moved
    inner = moved.mT[:, None] @ (W @ moved) - P[:, None] @ Phi @ P
    adjusted = Phi + 2 * Phi @ np.einsum("ab,abij->ij", covariance, inner) @ Phi
    table = lp.summary(fit, ddf="Kenward-Roger").coefficients
    np.testing.assert_allclose(table["Std. Error"], np.sqrt(adjusted.diagonal()), 2e-4)
    df = 2 * Phi.diagonal() ** 2 / np.sum(by_point * (covariance @ by_point), axis=0)
    np.testing.assert_allclose(table["df"], df, 2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_many_levels_that_the_residuals_join_keep_a_sparse_factor(seed):
    data = study(seed, subjects=150)
    data["y"] += np.random.default_rng(seed).normal(size=(150, 2))[data["id"], data["session"]]
    formula = ["y ~ x + (1 | id/session)", "y ~ x + (1 | id:session)", "y ~ (x | id:session) + (1 | item)"][seed]
    fit = lp.lmer(formula, data, correlation=lp.corAR1("~ t | id"))
    dense = Dense(fit, data)
    assert fit.problem.paired.pattern.links is not None
    assert lp.REMLcrit(fit) == pytest.approx(dense.criterion(dense.estimates), abs=1e-6)
    params = fit.estimates.params + 0.05
    steps = 1e-6 * np.eye(params.shape[1])
    changes = [
        fit.solution.at(params + step, True).value - fit.solution.at(params - step, True).value for step in steps
    ]
    np.testing.assert_allclose(fit.solution.at(params, True).gradient[0], np.ravel(changes) / 2e-6, 1e-4, 1e-4)


@pytest.mark.parametrize("case", [CASES[0], CASES[3], CASES[8]], ids=lambda case: str(case[1]))
def test_a_known_groups_new_rows_are_predicted_from_its_residuals(case):
    formula, correlation, options = case
    everything = study(2, subjects=24)
    is_new = (np.arange(len(everything)) % 7 == 0) & everything.duplicated("id")
    old = ~is_new.to_numpy()
    fitter = lp.lmer if "|" in formula else lp.gls
    fit = fitter(formula, everything[old], correlation=correlation, **options)
    dense = Dense(fitter(formula, everything, correlation=correlation, **options), everything)
    V = dense.V(Dense(fit, everything[old]).estimates)
    kriging = V[~old][:, old] @ np.linalg.inv(V[old][:, old])
    X = dense.X[~old] - kriging @ dense.X[old]
    variance = np.diagonal(V[~old][:, ~old] - kriging @ V[old][:, ~old] + X @ lp.vcov(fit).to_numpy() @ X.T)

    new = everything[~old]
    found = lp.predict(fit, new, interval="prediction", se_fit=True)
    np.testing.assert_allclose(found["fit"], X @ lp.fixef(fit) + kriging @ dense.y[old], atol=1e-8)
    forecast = forecast_for(fit, new_matrices(fit.design, new, []), new, None, True)
    unexplained = fit.effects_unit**2 * forecast.residual_variance(fit.estimates.params)
    np.testing.assert_allclose(found["se.fit"] ** 2 + unexplained, variance, 1e-7)
    quantiles = (found["upr"] - found["fit"]) / np.sqrt(variance)
    assert quantiles.between(stats.t.ppf(0.975, 200), stats.t.ppf(0.975, 5)).all()
    np.testing.assert_allclose(lp.predict(fit, everything[old]), lp.fitted(fit), atol=1e-9)


@pytest.mark.parametrize("structure", ["us", "csh", "ar1h", "toeph", "adh"])
@pytest.mark.parametrize("ddf", ["Satterthwaite", "Kenward-Roger"])
def test_two_visits_give_the_paired_t_test(structure, ddf):
    pairs = np.random.default_rng(4).multivariate_normal([0, 0.5], [[1, 0.6], [0.6, 3]], 9)
    data = {"y": pairs.ravel(), "visit": np.tile([1, 2], 9), "id": np.repeat(range(9), 2)}
    row = lp.summary(lp.mmrm(f"y ~ visit + {structure}(visit | id)", data), ddf).coefficients.loc["visit"]
    paired = stats.ttest_rel(pairs[:, 1], pairs[:, 0])
    np.testing.assert_allclose(row[["t value", "df", "Pr(>|t|)"]], [paired.statistic, 8, paired.pvalue], 1e-4)


@pytest.mark.parametrize("term", ["ar1(0 + factor(t) | id)", "cs(0 + factor(session) | id)"])
def test_kenward_roger_does_not_depend_on_the_spelling_of_a_covariance(term):
    data = study(5, subjects=30)
    structured = lp.lmer(f"y ~ x + arm + (1 | item) + {term}", data)
    if term.startswith("cs"):
        other = lp.lmer("y ~ x + arm + (1 | item) + (0 + factor(session) | id)", data)
    else:
        other = lp.lmer("y ~ x + arm + (1 | item)", data, correlation=lp.corExp("~ t | id", nugget=True))
    tables = [lp.summary(fit, "Kenward-Roger").coefficients for fit in (structured, other)]
    np.testing.assert_allclose(*tables, 1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_no_range_and_nugget_on_a_grid_fit_noise_better(seed):
    """With no true correlation there are optima at both ends: in the closest pairs, and in whole groups."""
    data = study(seed)
    data["y"] = np.random.default_rng(seed).normal(size=len(data))
    fit = lp.gls("y ~ x", data, lp.corGaus("~ hours + w | id", nugget=True))
    grid = np.array([[reach, nugget] for reach in np.linspace(-3, 4, 29) for nugget in np.linspace(0.02, 1, 15)])
    assert min(fit.solution.at(point[None], True).criterion[0] for point in grid) > lp.REMLcrit(fit) - 1e-3
