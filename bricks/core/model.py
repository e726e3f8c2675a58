"""A graph seen as a model: its parameters by path, and loading values into them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from toolz import keyfilter, unique

from bricks.graph import ALGORITHM_STATE, PERSISTENT, ComputationGraph, SharedVariable, get_brick, has_roles
from bricks.graph.dtypes import convert

from .brick import Brick
from .parameters import index_by_path, parameter_path
from .renaming import Exclusion, without


class Model(ComputationGraph):
    """The graph behind some outputs, with its parameters by path. One that no brick owns goes by its name."""

    def get_top_bricks(self) -> list[Brick]:
        """The bricks of the graph that are not inside another of its bricks."""
        bricks = list(unique(brick for x in self.variables if (brick := get_brick(x)) is not None))
        inner = {inside for brick in bricks for child in brick.children for inside in child.walk()}
        return [brick for brick in bricks if brick not in inner]

    def get_parameter_dict(self) -> dict[str, SharedVariable]:
        """The parameters by path."""
        return _by_path(self.parameters)

    def get_persistent_dict(self) -> dict[str, SharedVariable]:
        """Everything that a weight file holds, by path: the parameters, and state such as running statistics."""
        persistent = (x for x in self.shared_variables if has_roles(x, [PERSISTENT]))
        return _by_path(x for x in persistent if not has_roles(x, [ALGORITHM_STATE]))

    def get_parameter_values(self) -> dict[str, np.ndarray]:
        """Copies of the values of ``get_persistent_dict``."""
        variables = self.get_persistent_dict()
        for variable in variables.values():
            variable.require_initialized()
        return {path: variable.get_value() for path, variable in variables.items()}

    def set_parameter_values(
        self, parameter_values: Mapping[str, Any], strict: bool = True, *, exclude: Exclusion = ()
    ) -> None:
        """Load values by path: all of them or, after an error, none.

        With ``strict=False``, paths that only one side has are reported in a warning, and the rest is loaded.
        ``exclude`` takes bricks, paths, or a test of a path. Those are left as they are, whatever the
        values hold for them, as for a head that has been resized.
        """
        if not isinstance(parameter_values, Mapping):
            raise TypeError(
                f"Expected arrays by path, not {type(parameter_values).__name__}. Use load_parameters(file)."
            )
        variables = self.get_persistent_dict()
        kept = set(without([*variables, *parameter_values], exclude))
        variables, parameter_values = (keyfilter(kept.__contains__, side) for side in (variables, parameter_values))
        arrays = {
            path: convert(value, variables[path].dtype, path)
            for path, value in parameter_values.items()
            if path in variables
        }
        unmatched = _listed("missing", [path for path in variables if path not in arrays])
        unmatched += _listed("not in the model", [str(path) for path in parameter_values if path not in variables])
        misshapen = _listed(
            "misshapen",
            [
                f"{path} is {array.shape} instead of {variables[path].dims}"
                for path, array in arrays.items()
                if array.shape != variables[path].dims
            ],
        )
        if misshapen or (unmatched and (strict or not arrays)):
            remedy = "\n  Pass strict=False to load only the paths that match." if arrays else ""
            remedy = "\n  To keep a layer that you have resized, pass its path in exclude=." if misshapen else remedy
            raise ValueError(f"The values do not fit the model, so none was loaded.{unmatched}{misshapen}{remedy}")
        if unmatched:
            warnings.warn(f"Loading only the {len(arrays)} paths that match.{unmatched}", stacklevel=2)
        # A value may be the borrowed storage of a parameter that is about to be overwritten.
        arrays = {path: array if array.flags.owndata else array.copy() for path, array in arrays.items()}
        for path, array in arrays.items():
            variables[path].set_value(array)


def _listed(label: str, items: list[str]) -> str:
    return f"\n  {label}: {', '.join(items)}" if items else ""


def _by_path(variables: Iterable[SharedVariable]) -> dict[str, SharedVariable]:
    entries = [(parameter_path(variable) or variable.name or "", variable) for variable in variables]
    if unnamed := [variable for path, variable in entries if not path]:
        raise ValueError(f"The parameter {unnamed[0]!r} is in no brick and has no name. Pass name= to shared().")
    return index_by_path(entries)
