"""Log densities at extreme arguments, from their textbook formulas at 120 digits. Run: python densities.py

It needs mpmath. The parameters are on the scales of their links, and each case has the slope in every one.
"""

import itertools
import json
from pathlib import Path

if __name__ == "__main__":
    import mpmath as mp

    mp.mp.dps = 120
    lgamma = mp.loggamma

    def expit(x):
        return 1 / (1 + mp.exp(-x))

    def log_beta(a, b):
        return lgamma(a) + lgamma(b) - lgamma(a + b)

    def negative_binomial(y, mu, size):
        orders = lgamma(y + size) - lgamma(size) - lgamma(y + 1)
        return orders + size * mp.log(size / (size + mu)) + y * mp.log(mu / (size + mu))

    def nbinom2(y, eta, theta):
        return negative_binomial(y, mp.exp(eta), mp.exp(theta))

    def nbinom1(y, eta, phi):
        return negative_binomial(y, mp.exp(eta), mp.exp(eta - phi))

    def genpois(y, eta, phi):
        theta = mp.exp(eta - phi / 2)
        rate = theta + (1 - mp.exp(-phi / 2)) * y
        return mp.log(theta) + (y - 1) * mp.log(rate) - rate - lgamma(y + 1)

    def truncated_poisson(y, eta):
        return y * eta - mp.exp(eta) - lgamma(y + 1) - mp.log(1 - mp.exp(-mp.exp(eta)))

    def truncated_nbinom2(y, eta, theta):
        return nbinom2(y, eta, theta) - mp.log(1 - mp.exp(nbinom2(0, eta, theta)))

    def inflated_nbinom2(y, eta, zi, theta):
        return mp.log(expit(zi) * (y == 0) + expit(-zi) * mp.exp(nbinom2(y, eta, theta)))

    def beta_family(y, eta, phi):
        a = expit(eta) * mp.exp(phi)
        b = expit(-eta) * mp.exp(phi)
        return (a - 1) * mp.log(y) + (b - 1) * mp.log(1 - y) - log_beta(a, b)

    def ordbeta(y, eta, phi, lower, upper):
        if y in (0, 1):
            return mp.log(expit(eta - upper) if y else expit(lower - eta))
        return mp.log(expit(eta - lower) - expit(eta - upper)) + beta_family(y, eta, phi)

    def betabinomial(y, eta, phi):
        a = expit(eta) * mp.exp(phi)
        b = expit(-eta) * mp.exp(phi)
        return mp.log(mp.binomial(64, 64 * y)) + log_beta(64 * y + a, 64 * (1 - y) + b) - log_beta(a, b)

    def tweedie(y, eta, phi, logit):
        """As a Poisson mixture of gamma densities."""
        power = 1 + mp.mpf(1e-5) + (1 - 2 * mp.mpf(1e-5)) * expit(logit)
        rate = mp.exp((2 - power) * eta - phi) / (2 - power)
        shape = (2 - power) / (power - 1)
        scale = (power - 1) * mp.exp(phi + (power - 1) * eta)
        if y == 0:
            return -rate
        peak = y ** (2 - power) / (2 - power) / mp.exp(phi)
        counts = range(max(int(peak - 14 * mp.sqrt(peak)), 1), int(peak + 14 * mp.sqrt(peak)) + 60)
        terms = (j * mp.log(rate) - lgamma(j + 1) + j * shape * mp.log(y / scale) - lgamma(j * shape) for j in counts)
        return mp.log(mp.fsum(map(mp.exp, terms))) - rate - y / scale - mp.log(y)

    def exgaussian(y, mu, sigma, beta):
        ratio = mp.exp(sigma - beta)
        z = (y - mu + mp.exp(beta)) / mp.exp(sigma)
        return ratio**2 / 2 - ratio * z + mp.log(mp.ncdf(z - ratio)) - beta

    def shifted_lognormal(y, mu, sigma, ndt):
        return mp.log(mp.npdf(mp.log(y - mp.exp(ndt)), mu, mp.exp(sigma)) / (y - mp.exp(ndt)))

    grids = {
        nbinom1: ([0, 3, 1e5], [-30, 12], [-25, 8]),
        nbinom2: ([0, 3, 1e5], [-30, 12], [-12, 30]),
        genpois: ([0, 2, 1e4], [-20, 9], [1e-9, 8]),
        truncated_poisson: ([1, 2, 500], [-40, 0, 9]),
        truncated_nbinom2: ([1, 400], [-30, 8], [-20, 25]),
        inflated_nbinom2: ([0, 7], [-20, 7], [-40, 30], [20]),
        beta_family: ([1e-200, 0.5, 1 - 1e-12], [-25, 1e-3, 25], [-6, 16]),
        ordbeta: ([0, 0.3, 1], [-30, 30], [3], [-1], [-0.999999, 25]),
        betabinomial: ([0, 0.25, 1], [-25, 25], [-10, 25]),
        tweedie: ([0, 1e-8, 2, 900], [1], [-3, 4], [-4, 0, 4]),
        exgaussian: ([-40, 0.5, 14, 900], [0], [-9, 0], [-12, -2.7, 3]),
        shifted_lognormal: ([1 + 1e-6, 1e6], [0], [-3, 2], [-30, 0]),
    }
    lines = []
    for function, grid in grids.items():
        for y, *inputs in itertools.product(*grid):
            point = [mp.mpf(number) for number in (y, *inputs)]
            step = mp.mpf(10) ** -30
            value = function(*point)
            moved = [[*point[:k], point[k] + step, *point[k + 1 :]] for k in range(1, len(point))]
            slopes = [float((function(*near) - value) / step) for near in moved]
            lines.append(json.dumps([function.__name__, y, inputs, float(value), slopes]))
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
