"""The data frame that Bambi is given, and the functions by which its formulas reach lmerpy's own columns."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulae.transforms import Offset

from lmerpy.arrays import Floats
from lmerpy.bayes.bambi_terms import ColumnFunction, Translation, response_name
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.columns import Layout
from lmerpy.design.design import Grouping
from lmerpy.design.replay import new_codes, replay_scope, replay_variable
from lmerpy.design.rows import expression
from lmerpy.design.values import Factor
from lmerpy.errors import DataError
from lmerpy.formula.algebra import TermList
from lmerpy.formula.nodes import Name, Node

_NEW_GROUP = "\N{EMPTY SET}"


class BambiData:
    """`frame` has the rows used. Factors are ordered there, since Bambi would otherwise sort their levels."""

    def __init__(self, fit: BayesFit, translation: Translation) -> None:
        self.design = design = fit.design
        self.functions: dict[str, Callable[..., Any]] = {}
        self.columns: dict[str, Any] = {}
        for name in sorted(translation.own_spelling):
            value = design.values[name]
            self.columns[name] = _ordered(value.codes, value.levels) if isinstance(value, Factor) else value
        for name, spelling in translation.groupings.items():
            grouping = design.groupings[name]
            if isinstance(spelling, ColumnFunction):
                fitted = pd.Series(_ordered(grouping.codes, grouping.levels.map(str)))
                self._define(spelling, fitted, partial(self._new_groups, grouping))
            elif spelling not in self.columns:
                self.columns[spelling] = _ordered(grouping.codes, grouping.levels)

        sources = [(term, design.columns) for term in translation.common]
        sources += [
            (term, design.terms[place].columns) for place, terms in translation.groups.items() for term in terms
        ]
        for term, columns in sources:
            if isinstance(term.spelling, ColumnFunction):
                assert term.source is not None
                self._define(term.spelling, columns[term.places[0]].copy(), partial(self._new_column, *term.source))
        self.offset = self._offset(translation)

        taken = {*self.columns, *translation.reserved, *map(translation.common_name, translation.common)}
        self.response = response_name(design, taken)
        self.frame = pd.DataFrame({self.response: fit.observed, **self.columns})

    def _define(self, call: ColumnFunction, fitted: Any, for_new_data: Callable[[pd.DataFrame], Any]) -> None:
        for name in call.arguments:
            if name not in self.columns:
                column = self.design.table.series(name).iloc[self.design.positions].reset_index(drop=True)
                is_text = column.dtype == object or isinstance(column.dtype, pd.StringDtype)
                self.columns[name] = column.astype("category") if is_text else column  # as Bambi would

        def function(*columns: pd.Series) -> Any:
            for name, column in zip(call.arguments, columns, strict=True):
                if callable(column):  # Bambi has a function called offset, which it passes for lack of that column
                    raise DataError(f"The new data have no column {name!r}, which {call.text} needs. Add it.")
            data = pd.DataFrame(dict(zip(call.arguments, columns, strict=True)))
            # Functions such as lag() may have seen rows that the fit left out.
            return fitted if data.equals(self.frame[list(call.arguments)]) else for_new_data(data)

        self.functions[call.function] = function

    def _new_column(self, layout: Layout, place: int, data: pd.DataFrame) -> Floats:
        nodes = layout.source_of_column(place)
        if not nodes:
            return np.ones(len(data))
        index = layout.term_of_column[place]
        own = np.flatnonzero(layout.term_of_column == index).tolist()
        names = tuple(layout.names[column] for column in own)
        alone = Layout(TermList(False, (nodes,)), (layout.coded[layout.place_in_coded(index)],), names)
        scope = replay_scope(self.design, data)
        values = {node.text: replay_variable(scope, node, self.design.values[node.text]) for node in nodes}
        return alone.build(values, len(data))[own.index(place)]

    def _new_groups(self, grouping: Grouping, data: pd.DataFrame) -> pd.Series:
        labels = np.array([*grouping.levels.map(str), _NEW_GROUP], dtype=object)
        return pd.Series(labels[np.minimum(new_codes(self.design, data, grouping), grouping.size)])

    def _offset(self, translation: Translation) -> str | None:
        """One term for all offsets, which is all that Bambi predicts with. An array becomes a column of its own."""
        design = self.design
        if design.offset is None:
            return None
        given = design.options.offset
        nodes: list[Node] = list(design.formula.offsets)
        array_columns = []
        if isinstance(given, str):
            nodes.append(expression(given, design.table))
        elif given is not None:
            name = "offset" + "_" * sum(name.startswith("offset") for name in design.table.columns)
            self.columns[name] = design.offset - sum(self._fitted_offset(node) for node in nodes)
            nodes.append(Name(name))
            array_columns.append(name)
        call = translation.call("total offset", nodes)
        call = ColumnFunction(call.function, (*call.arguments, *array_columns))

        def for_new_data(data: pd.DataFrame) -> Any:
            scope = replay_scope(design, data)
            return Offset(pd.Series(sum(scope.numeric(node) for node in nodes)))

        self._define(call, Offset(pd.Series(design.offset)), for_new_data)
        return call.text

    def _fitted_offset(self, node: Node) -> Floats:
        return replay_scope(self.design, self.design.table.frame).numeric(node)[self.design.positions]


def _ordered(codes: np.ndarray, levels: Any) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(levels).infer_objects(), ordered=True)
