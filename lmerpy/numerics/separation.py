"""Find coefficients that have no finite estimate, by the linear programme of Konis (2007, DPhil, Oxford)."""

import numpy as np

from lmerpy.arrays import Floats


def separating_directions(columns: Floats, sides: Floats) -> tuple[Floats, int]:
    """Coefficients (d, p) of well-conditioned columns (p, n) that run to infinity, and how many rows they fit exactly.

    `sides` (n,) is 1 or -1 where a row's likelihood rises for ever with eta, or against it, and else 0.
    """
    from scipy.optimize import linprog  # slow to import

    cells, counts = np.unique(np.column_stack([sides, columns.T]), axis=0, return_counts=True)
    side, rows = cells[:, 0], cells[:, 1:]
    signed, pinned = rows[side != 0] * side[side != 0, None], rows[side == 0]
    separated, directions = np.zeros(len(signed), dtype=bool), np.zeros((0, len(columns)))
    while not separated.all():
        # Any direction that harms no row, and helps one that no earlier direction did.
        cost = -signed[~separated].sum(axis=0)
        found = linprog(cost, -signed, np.zeros(len(signed)), pinned, np.zeros(len(pinned)), bounds=(-1, 1))
        if found.x is None or not np.any((helped := signed @ found.x > 1e-6) & ~separated):
            break
        separated |= helped
        directions = np.vstack([directions, found.x])
    return directions, int(counts[side != 0][separated].sum())
