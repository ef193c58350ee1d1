"""What a saved model says of its residuals: its `correlation` and `dispformula`."""

from dataclasses import asdict, replace

import numpy as np

from lmerpy.design.design import Design, Options
from lmerpy.design.residual_design import times_key
from lmerpy.design.residual_forms import MMRM_STRUCTURES, NLME_STRUCTURES, Residuals, cor_struct, residuals_for
from lmerpy.storage.archive import shaped
from lmerpy.storage.columns import Entry


def encode_residuals(design: Design) -> Entry | None:
    residuals = design.options.residuals
    if residuals is None:
        return None
    entry: Entry = {"correlation": None, "dispformula": residuals.dispformula, "times": None}
    series = design.series
    if series is not None:
        entry["correlation"] = asdict(series.structure)
        # The file lacks the unused rows and levels that leave gaps.
        if not series.clocks or any(clock is not None for clock in series.clocks):
            entry["times"] = np.full((len(series.times), len(design.table)), np.nan)
            entry["times"][:, design.positions] = series.times
    return entry


def with_saved_residuals(entry: Entry | None, options: Options, rows: int) -> Options:
    if entry is None:
        return options
    structure = None
    recorded = options.recorded
    if entry["correlation"] is not None:
        if entry["correlation"]["name"] not in (*NLME_STRUCTURES, *MMRM_STRUCTURES):
            raise ValueError("its correlation structure is not known")
        structure = cor_struct(**entry["correlation"])
        if entry["times"] is not None:
            times = shaped(entry["times"], max(len(structure.covariates), 1), rows, what="the times")
            recorded = replace(recorded, row_times={times_key(structure): times})
    residuals = residuals_for(structure, entry["dispformula"]) or Residuals()
    return replace(options, residuals=residuals, recorded=recorded)
