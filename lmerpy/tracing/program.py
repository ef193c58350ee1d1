"""Expressions as instructions for the interpreter."""

from collections.abc import Sequence

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.tracing import interpreter
from lmerpy.tracing.expressions import Expression, in_order
from lmerpy.tracing.interpreter import Op

INPUT_ARRAYS = 5  # every call passes so many, so that the kernel is compiled once
_UNUSED = np.zeros((1, 1, 1))


class Program:
    """Computes `outputs` for every row. `code`, `constants`, `registers` and `series` are for `interpreter.run`."""

    def __init__(self, outputs: Sequence[Expression]) -> None:
        self.outputs = len(outputs)
        steps = in_order(outputs)
        last_use = {operand: line for line, step in enumerate(steps) for operand in step.operands}
        register_of: dict[Expression, int] = {}
        free: list[int] = []
        constants: list[float] = []
        code = []
        self.registers = 0
        for line, step in enumerate(steps):
            if not free:
                free.append(self.registers)
                self.registers += 1
            register_of[step] = free.pop()
            if step.op == Op.CONSTANT:
                operands = [len(constants)]
                constants.append(step.value)
            else:
                operands = list(step.value) if step.op == Op.INPUT else [register_of[part] for part in step.operands]
            code.append([step.op, register_of[step], *operands, *[operands[0]] * (3 - len(operands))])
            code += [
                [Op.OUTPUT, place, register_of[step], 0, 0] for place, output in enumerate(outputs) if output is step
            ]
            # A result never shares its register with an operand, which would keep the loop from vectorising.
            done = dict.fromkeys(part for part in (*step.operands, step) if last_use.get(part, line) == line)
            free += [register_of[part] for part in done]
        self.code = np.array(code, dtype=np.intp).reshape(-1, 5)
        self.constants = np.array(constants, dtype=np.float64)
        self.series = sum(step.op == Op.LOG_WRIGHT for step in steps) or None

    def __call__(self, *inputs: Floats) -> Floats:
        """(outputs, B, n), from arrays (k, B or 1, n or 1)."""
        arrays = [array if array.flags.carray else array.copy() for array in inputs]
        batch = max(array.shape[1] for array in arrays)
        out = np.empty((self.outputs, batch, max(array.shape[2] for array in arrays)))
        arrays += [_UNUSED] * (INPUT_ARRAYS - len(arrays))
        interpreter.run(self.code, self.constants, self.registers, tuple(arrays), out, self.series)
        return out

    def elementwise(self, *values: Floats | float) -> Floats:
        """(outputs, ...), where `values` broadcast to one shape and are the rows of the first input."""
        stacked = np.array(np.broadcast_arrays(*values), dtype=np.float64)
        flat = self(stacked.reshape(len(values), 1, -1))
        return flat.reshape(self.outputs, *stacked.shape[1:])
