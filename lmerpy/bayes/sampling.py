"""From a specification to its draws: the joint density, its modes, the chains' starts, and NUTS."""

from dataclasses import dataclass

import numpy as np

from lmerpy.bayes.conflicts import conflict_note, modes_note
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.fit import Draws, Sampling, Specification
from lmerpy.bayes.libraries import announcing_compilation
from lmerpy.bayes.modes import find_modes
from lmerpy.bayes.starts import plan_starts


@dataclass(frozen=True, eq=False)
class Sample:
    draws: Draws
    statistics: dict[str, np.ndarray]  # each (chains, draws)
    modes_note: str | None
    conflict_note: str | None


def sample(
    specification: Specification, sampling: Sampling, init: list[dict[str, float]] | None, rng: np.random.Generator
) -> Sample:
    with announcing_compilation(sampling.progress):
        joint = JointDensity(specification)
        searched = joint.in_default_form()  # the others' densities peak in the neck of a funnel
        landscape = find_modes(searched)
        starts = plan_starts(joint, searched, landscape, sampling.chains, init)

    from lmerpy.bayes.backend import nuts, sampled  # slow to import, so every check comes first

    points, statistics = nuts.sample(sampled.sampled_model(joint), starts, sampling, rng)
    return Sample(
        draws=joint.draws(points.reshape(-1, joint.size), rng),
        statistics=statistics,
        modes_note=modes_note(searched, landscape, points[..., : joint.population.size], init is not None),
        conflict_note=conflict_note(searched, landscape.modes[0]),
    )
