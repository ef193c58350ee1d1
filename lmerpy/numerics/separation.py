"""Find coefficients that have no finite estimate, by the linear programme of Konis (2007, DPhil, Oxford)."""

import numpy as np

from lmerpy.arrays import Floats

_LEAST_HELP = 1e-6  # a rise in a row's eta beyond the linear programme's tolerance


def separating_directions(columns: Floats, sides: Floats) -> tuple[Floats, int]:
    """Coefficients (d, p) of well-conditioned columns (p, n) that run to infinity, and how many rows they fit exactly.

    `sides` (n,) is 1 or -1 where a row's likelihood rises for ever with eta, or against it, and else 0.
    """
    from scipy.optimize import linprog  # slow to import

    cells, counts = np.unique(np.column_stack([sides, columns.T]), axis=0, return_counts=True)
    side = cells[:, 0]
    rows = cells[:, 1:]
    signed = rows[side != 0] * side[side != 0, None]
    pinned = rows[side == 0]
    separated = np.zeros(len(signed), dtype=bool)
    directions = np.zeros((0, len(columns)))
    while not separated.all():
        # Any direction that harms no row, and helps one that no earlier direction did.
        cost = -signed[~separated].sum(axis=0)
        found = linprog(cost, -signed, np.zeros(len(signed)), pinned, np.zeros(len(pinned)), bounds=(-1, 1))
        if found.x is None:
            break
        helped = signed @ found.x > _LEAST_HELP
        if not np.any(helped & ~separated):
            break
        separated |= helped
        directions = np.vstack([directions, found.x])
    return directions, int(counts[side != 0][separated].sum())
