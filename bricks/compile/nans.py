"""``config.check_nans``: a call whose results hold a NaN fails before its updates, and is replayed for the cause."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bricks import tensor as T
from bricks.graph import Constant, RangeError, get_brick
from bricks.graph.dtypes import FLOATS
from bricks.graph.leaves import is_input
from bricks.graph.nan_search import Cause, find_cause

from .program import Program, explain_use


class NaNError(FloatingPointError):
    """Under ``config.check_nans``, a function would have returned or stored a NaN."""


def with_nan_check(program: Program) -> Program:
    """The program with one more output, which fails if any result holds a NaN."""
    flags = [T.isnan(x).any().astype("int32") for x in program.results if x.dtype in FLOATS]
    problem = "A result holds a NaN, though not when the graph is interpreted."
    remedy = "A value is likely on the edge of overflow or of a function's domain, where rounding decides."
    check = T.check_range(sum(flags, T.constant(0, dtype="int32")), 0, 0, problem, remedy)
    return replace(program, outputs=[*program.outputs, check])


def explaining_nans(program: Program, call: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """A call of ``program``, given one of ``with_nan_check(program)``."""

    def checked(*arguments: Any) -> list[Any]:
        try:
            return call(*arguments)[:-1]
        except RangeError as error:  # It may also be the program's own, such as an algorithm's check of its cost.
            cause = find_cause(program.results, dict(zip(program.inputs, program.convert(arguments), strict=True)))
            if cause and cause.is_nan:
                raise NaNError(_explain(cause, program) + "\nThis call changed nothing.") from None
            if cause:
                error.add_note(_explain(cause, program))
            raise

    return checked


def _explain(cause: Cause, program: Program, subject: str | None = None) -> str:
    x = cause.variable
    if x.owner is None:
        kind = "input" if is_input(x) else "constant" if isinstance(x, Constant) else "shared variable"
        name = brick.get_hierarchical_name(x) if (brick := get_brick(x)) else repr(x)
        return explain_use(x, program.results, f"The {kind} {name} holds a NaN before the call.")
    params = x.owner.params
    name = getattr(params.get("function"), "__name__", x.owner.primitive.name)
    operation = f"{name}{' by ' + params['operator'] if 'operator' in params else ''}({', '.join(cause.operands)})"
    steps = f", at step {', '.join(map(str, cause.steps))} of a scan" if cause.steps else ""
    subject = subject or f"The first {'NaN' if cause.is_nan else 'infinity'}"
    text = x.owner.origin.explain(f"{subject} comes from {operation}{steps}, in this line or its gradient.")
    return f"{text}\n{_explain(cause.earlier, program, 'That infinity')}" if cause.earlier else text
