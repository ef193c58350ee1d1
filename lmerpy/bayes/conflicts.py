"""What the user is told of a posterior with several modes, and of a prior that conflicts with the data."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.mixing import Mixing
from lmerpy.bayes.modes import Climber, Mode, PosteriorModes

_MIXED_RHAT = 1.05  # of the indicator of a mode
_STRAY_SHARE = 0.05  # of the draws, in modes of no mass
# The powers that leave of a prior only enough to keep the posterior proper. A normal one's SD grows by the root.
_WEAK = 1e-4
_WEAK_NORMAL = 1e-8
_CONFLICT = 4.0  # standard errors by which a prior moves an estimate; chance gives that once in 16,000


def _differences(joint: JointDensity, one: Mode, other: Mode, most: int) -> list[tuple[str, float, float]]:
    """The parameters, as the user knows them, that differ most between two modes, in the second one's SDs."""
    around = other.centre + other.axes.T
    named = joint.population.reported(np.vstack([one.centre, other.centre, around]))
    distances = {}
    for name, values in named.items():
        distances[name] = abs(values[0] - values[1]) / (np.linalg.norm(values[2:] - values[1]) or np.inf)
    names = sorted(named, key=lambda name: -distances[name])
    chosen = [name for name in names[:most] if name == names[0] or distances[name] > _CONFLICT / 2]
    return [(name, named[name][0], named[name][1]) for name in chosen]


@np.errstate(all="ignore")
def modes_note(joint: JointDensity, landscape: PosteriorModes, points: Floats, has_own_starts: bool) -> str | None:
    """For the unconstrained population parameters (chains, draws, d)."""
    if len(landscape.modes) == 1:
        return None
    nearest = landscape.nearest(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])
    shares = np.bincount(nearest.ravel(), minlength=len(landscape.modes)) / nearest.size
    needed = landscape.needed
    if needed > 1:
        indicators = (nearest == np.arange(needed)[:, None, None]).astype(float)
        if np.all(Mixing(indicators).Rhat() < _MIXED_RHAT):
            return None
        other = 1
    elif has_own_starts and 1 - shares[0] > _STRAY_SHARE:
        other = 1 + int(np.argmax(shares[1:]))
    else:
        return None
    differences = _differences(joint, landscape.modes[0], landscape.modes[other], 2)
    where = "; ".join(f"{name!r} is {first:.4g} and {second:.4g}" for name, first, second in differences)
    return (
        "The posterior has more than one mode, and the chains did not move between them, so the pooled draws misweight "
        f"the modes. Two of them hold about {landscape.masses[0]:.0%} and {landscape.masses[other]:.0%} of the mass, "
        f"but {shares[0]:.0%} and {shares[other]:.0%} of the draws. There {where}. Use priors that agree with the "
        "data, or if a slope differs between and within groups, estimate each with center(x, by=g) + ave(x, g)."
    )


@np.errstate(all="ignore")
def conflict_note(joint: JointDensity, mode: Mode) -> str | None:
    """Compares the posterior's main mode with the mode under the same priors made very wide."""
    if joint.specification.prior_only:
        return None
    population = joint.population
    is_normal = [scalar.prior.distribution == "normal" for scalar in population.scalars]
    climber = Climber(joint, np.where(is_normal, _WEAK_NORMAL, _WEAK))
    alone = max((climber.climb(start) for start in (joint.start(), mode.centre)), key=lambda found: found.height)
    if not alone.is_peak or np.max(np.abs(mode.centre - alone.centre) / alone.sds) < _CONFLICT:
        return None

    # On the log scale an SD can move far towards zero, where the likelihood no longer changes.
    values = population.priors.constrained(np.array([mode.centre, alone.centre]))
    log_likelihoods, _ = joint.given_population.at_each(np.pad(values, ((0, 0), (0, joint.size - population.size))))
    if not log_likelihoods[1] - log_likelihoods[0] > _CONFLICT**2 / 2:
        return None

    log_priors = population.priors.log_densities(values)
    blamed = int(np.argmax(log_priors[0] - log_priors[1]))
    moved = "; ".join(
        f"{name!r} is about {posterior:.3g}, where the data alone give {likelihood:.3g}"
        for name, posterior, likelihood in _differences(joint, mode, alone, 2)
    )
    return f"The prior and the data conflict: {moved}. {_remedy(joint, blamed)}"


def _remedy(joint: JointDensity, place: int) -> str:
    population = joint.population
    scalar = population.scalars[place]
    if not population.places.scales.start <= place < population.places.fractions.stop:
        return f"If the prior of {scalar.name!r}, {scalar.prior}, was not meant to be so strong, widen or move it."
    return (
        f"The prior on the covariance of the effects of {scalar.name.rpartition('|')[2]} is the cause. If it was not "
        "meant to be so strong, give a wider one, such as prior_covariance=lkj()."
    )
