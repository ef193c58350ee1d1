"""The parameters of a generalised model, and where the search for them starts.

They are the covariance parameters, the coefficients in the conditioned basis, and the family's m scalars on the scales
of their links.
"""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.classical import Classical
from lmerpy.numerics.charts import Line, Space
from lmerpy.numerics.covariances import outer_sums, scoring_step
from lmerpy.numerics.cutpoints import Gaps
from lmerpy.numerics.pirls import PIRLS, Conditional, Likelihood, Linearisation
from lmerpy.numerics.z_matrix import packed

_ROUGH = 3e-2  # the tolerance of modes that only give a start
_GROWTH = 0.3  # of a coefficient's longest step, with its size
_ONE_SD = np.array([0.16, 0.84])  # the normal distribution's probabilities at -1 and 1
_MOST_WIDENING = 2


class LaplaceProblem:
    def __init__(self, likelihood: Likelihood, points: int, y: Floats) -> None:
        """With `points` 0, the first predictor's coefficients are profiled: found with the modes, and not searched."""
        self.likelihood = likelihood
        self.basis = basis = likelihood.basis
        self.density = likelihood.density
        self.family = self.density.family
        self.points = points
        self.profiled = 0 if points else basis.columns_of[0].stop
        self.beta = slice(basis.covariances.size, basis.covariances.size + basis.p - self.profiled)
        self._y = y[None]
        self._own_typical = self._typical(self._y)
        self._own_guess = self._guess(self._y)
        self.resolutions = self._resolutions()
        regions = basis.covariances.regions(self.resolutions)
        m = len(self.family.scalars)
        scalars = Line(m) if self.family.thresholds is None else Gaps(m, 1 / basis.n)
        # Without a link, a response may lie any number of SDs from zero, which says nothing of the length of a step.
        origin = 0.0 if self.family.is_classical else self.typical(self._y)[0][:, self.profiled :]
        self.space = Space([*regions, Line(basis.p - self.profiled, _GROWTH, origin), scalars])
        inputs = len(self.density.programs.inputs)
        for_rows = (22 + 8 * inputs**2 + 3 * basis.p + 12 * (points - 1)) * basis.n
        self.batch_size = basis.batch_size(for_rows + 4 * m * (basis.pattern.q + 2 * m))

    def _resolutions(self) -> list[float]:
        """For each factor, the SD that one group's data resolve."""
        W = self._own_guess.W
        information = max(W[packed(a, a)].sum() * self.basis.units[a] ** 2 for a in range(self.density.active))
        return [min((factor.levels / information) ** 0.5, 1.0) for factor in self.basis.Z.factors]

    def joined(self, covariance_params: Floats, beta: Floats, scalars: Floats) -> Floats:
        """(B, P), from all coefficients (B, p) and the scalars (B, m) on the scales of their links."""
        return np.hstack([covariance_params, beta[:, self.profiled :], scalars])

    def scalars(self, params: Floats) -> Floats:
        return params[:, self.beta.stop :]

    def conditional(self, y: Floats, params: Floats) -> Conditional:
        beta = params[:, self.beta]
        if self.profiled:
            beta = np.hstack([np.zeros((len(beta), self.profiled)), beta])
        return self._conditional(y, beta, self.scalars(params))

    def _conditional(self, y: Floats, beta: Floats, scalars: Floats) -> Conditional:
        return Conditional(self.likelihood, y, self.basis.X_times(beta), np.ascontiguousarray(scalars))

    def typical(self, y: Floats) -> tuple[Floats, Floats]:
        """The coefficients (B, p) that come nearest to giving every row the typical parameters, and the scalars."""
        beta, scalars = self._own_typical if np.array_equal(y, self._y) else self._typical(y)
        return beta.copy(), scalars.copy()

    def _typical(self, y: Floats) -> tuple[Floats, Floats]:
        basis = self.basis
        family = self.family
        if isinstance(family, Classical) and family.is_classical:
            mean = family.near(y, self._weights).mean(axis=1, keepdims=True)
            levels = np.hstack([family.link.link(mean), self._moments(y, np.broadcast_to(mean, y.shape))])
        else:
            levels = np.array([self.density.typical(response) for response in y])
        if self.likelihood.offset is not None:
            levels[:, 0] -= self.likelihood.offset.mean()
        per_level = basis.X.sum(axis=1) / (basis.n * basis.units[basis.predictors] ** 2)
        return levels[:, basis.predictors] * per_level, levels[:, len(basis.units) :]

    @property
    def _weights(self) -> Floats:
        return self.density.weights.prod(axis=0)[0]

    def _moments(self, y: Floats, mu: Floats, scale: float = 1.0) -> Floats:
        """(B, m): a classical family's scalars, with the residuals multiplied by `scale`."""
        family = self.family
        assert isinstance(family, Classical)
        if not family.scalars:
            return np.zeros((len(y), 0))
        moments = family.moments(mu + scale * (y - mu), mu, self._weights)
        return np.column_stack([family.link_of(name).link(moments[name]) for name in family.scalars])

    def first_guess(self, y: Floats) -> Linearisation:
        """About the typical parameters or, in a classical family, a mean between y and its average."""
        return self._own_guess if np.array_equal(y, self._y) else self._guess(y)

    def _guess(self, y: Floats) -> Linearisation:
        conditional = self._conditional(y, *self.typical(y))
        family = self.family
        if not (isinstance(family, Classical) and family.is_classical):
            return conditional.linearised_at(conditional.fixed[: conditional.active])
        near = family.near(y, self._weights)
        eta = family.link.link((near + near.mean(axis=1, keepdims=True)) / 2)
        offset = self.likelihood.offset
        return conditional.linearised_at((eta if offset is None else eta - offset)[None])

    def params_at(self, y: Floats, covariance_params: Floats) -> tuple[Floats, PIRLS]:
        """All parameters, with the first predictor and the scalars fitted roughly to the given covariances."""
        basis = self.basis
        matrices = basis.covariances.matrices(covariance_params)
        beta, scalars = self.typical(y)
        first = basis.columns_of[0]
        level = beta[:, first].copy()
        beta[:, first] = 0
        modes = PIRLS(self._conditional(y, beta, scalars), matrices, level, self.first_guess(y), _ROUGH)
        if self.family.scalars and self.family.is_classical:
            mu = self.family.link.mean(modes.conditional.predictors(modes.point.eta)[0])
            left = max(1 - basis.pattern.q / (2 * basis.n), 0.5)  # the share of the variation that the modes leave
            scalars = self._moments(y, mu, left**-0.5)
            modes = PIRLS(self._conditional(y, beta, scalars), matrices, level, modes.linearisation, _ROUGH)
        beta[:, first] = modes.point.beta
        return self.joined(covariance_params, beta, scalars), modes

    def start(self, y: Floats) -> tuple[Floats, PIRLS]:
        """Starting parameters from one step of penalised quasi-likelihood, and the modes behind it."""
        covariances = self.basis.covariances
        pattern = self.basis.pattern
        params, modes = self.params_at(y, np.tile(covariances.neutral() / 2, (len(y), 1)))
        if not pattern.q or self.density.active > 1:  # the step would blame the effects for the held predictors' misfit
            return params, modes
        traces = modes.system.cholesky.determinant_gradients
        alpha = modes.refined.alpha[:, None]
        gradients = [trace - own for trace, own in zip(traces, outer_sums(pattern, alpha, alpha), strict=True)]
        changes = scoring_step(pattern, traces, gradients)
        moved = [matrix + change for matrix, change in zip(modes.covariances, changes, strict=True)]
        finite = [np.nan_to_num(matrix, posinf=0, neginf=0) for matrix in moved]
        params[:, : covariances.size] = covariances.inside(finite, self.resolutions)
        return (self._widened(params, modes.point.beta) if self.family.thresholds else params), modes

    def _widened(self, params: Floats, beta: Floats) -> Floats:
        """An ordinal model's start, on the scale of the latent residual. `beta` is the first predictor's.

        The typical gaps are those of the whole latent variable, which also varies with the predictors and the effects.
        That attenuates all estimates alike (Zeger, Liang and Albert 1988, Biometrics 44, 1049-1060).
        """
        basis = self.basis
        covariances = basis.covariances
        first = basis.columns_of[0]
        matrices = covariances.matrices(params)
        explained = np.var(beta @ basis.X[first], axis=1) + sum(np.linalg.trace(matrix) for matrix in matrices)
        residual = (np.ptp(self.family.link.link(_ONE_SD)) / 2) ** 2
        widening = np.fmin(np.sqrt(1 + explained / residual), _MOST_WIDENING)[:, None]
        coefficients = np.hstack([beta * widening, params[:, self.beta][:, first.stop - self.profiled :]])
        widened = [matrix * widening[..., None] ** 2 for matrix in matrices]
        return self.joined(covariances.inside(widened, self.resolutions), coefficients, self.scalars(params) * widening)

    def cautious_start(self, y: Floats) -> tuple[Floats, Linearisation]:
        """Constant parameters and little variance: inside the family's range when other starts are not."""
        covariances = self.basis.covariances
        small = covariances.inside(covariances.matrices(0 * covariances.neutral()), self.resolutions)
        beta, scalars = self.typical(y)
        conditional = self._conditional(y, beta, scalars)
        linearisation = conditional.linearised_at(conditional.fixed[: conditional.active])
        return self.joined(np.tile(small, (len(y), 1)), beta, scalars), linearisation
