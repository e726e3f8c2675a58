"""Before anything is timed, the contenders must be seen to compute the same thing."""

from __future__ import annotations

import numpy as np

from .contenders import Contender, Failure
from .jobs import Trial

FIRST_TOLERANCE = 1e-4


def require_agreement(trials: dict[Contender, Trial]) -> None:
    """Compare each contender with the last, which is a peer if any ran."""
    *others, (reference, expected) = trials.items()
    for contender, trial in others:
        if problem := _difference(trial, expected):
            raise Failure(f"{contender.title} and {reference.title} disagree: {problem}.")


def _difference(trial: Trial, expected: Trial) -> str | None:
    if trial.first.shape != expected.first.shape or not np.allclose(trial.first, expected.first, FIRST_TOLERANCE, 0):
        return f"the first results are {trial.first} and {expected.first}"
    if unmatched := trial.moves.keys() ^ expected.moves.keys():
        return f"only one of them trains {sorted(unmatched)}"
    for name, move in expected.moves.items():
        error, length = np.linalg.norm(trial.moves[name] - move), np.linalg.norm(move)
        if not error < expected.tolerance * length:  # Also true for NaN, and for a weight that stood still.
            return f"{name} moved by {length:.3g} in the second, and ended {error:.3g} away from that in the first"
    return None
