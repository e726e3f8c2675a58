"""Saves a run so that it can be resumed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bricks.extensions.base import Predicate, SimpleExtension
from bricks.loop import SaveTarget
from bricks.loop.saves import resume_command
from bricks.serialization.messages import notify
from bricks.serialization.weights import by_path


class Checkpoint(SimpleExtension):
    """Saves the whole state of the run, for ``bricks resume``, ``load_parameters`` and ``load_log``.

    By default it saves every ten minutes, on an interrupt and at the end. ``after_training=False`` turns all three
    off, for a file that only your own triggers write. A condition's argument is a path to save to instead:
    ``checkpoint.add_condition(["after_epoch"], predicate, arguments=("best.bricks",))``.

    ``resume=True`` continues from ``path`` if it exists, and is the default in a job that Slurm has requeued.
    ``allow_changes`` lets it do so with a different graph or dataset. ``parameters`` are the shared variables that
    ``load_parameters`` gives, by default the model's, or without one the algorithm's.
    """

    runs_last = True
    unsaved_attributes = ("save_target", "parameters")

    def __init__(
        self,
        path: str | os.PathLike[str],
        parameters: Iterable[Any] | None = None,
        *,
        resume: bool | None = None,
        allow_changes: bool = False,
        **kwargs: Any,
    ) -> None:
        for option in kwargs.keys() & {"save_separately", "save_main_loop", "use_cpickle"}:
            raise TypeError(
                f"Checkpoint has no option {option}, because it pickles nothing. Read its parts with load_parameters "
                "and load_log, or write weights alone with save_parameters."
            )
        if resume is None:
            resume = os.environ.get("SLURM_RESTART_COUNT", "0") not in ("", "0")
        self.save_target = SaveTarget([_absolute(path)], resume, allow_changes)
        self.parameters = None if parameters is None else by_path(parameters)
        if kwargs.setdefault("after_training", True):
            kwargs.setdefault("on_interrupt", True)
            kwargs.setdefault("every_n_minutes", 10)
        super().__init__(**kwargs)

    @property
    def path(self) -> str:
        """Where the run is saved. After ``bricks resume FILE`` that is FILE, whatever the script asked for."""
        return str(self.save_target.place(self.save_target.paths[0]))

    @path.setter
    def path(self, path: str | os.PathLike[str]) -> None:
        self.save_target.paths[0] = _absolute(path)

    def add_condition(
        self, callbacks_names: Sequence[str], predicate: Predicate | None = None, arguments: Sequence[Any] | None = None
    ) -> SimpleExtension:
        if arguments and isinstance(arguments[0], str | os.PathLike) and not isinstance(arguments, str):
            arguments = (str(_absolute(arguments[0])), *arguments[1:])
            if Path(arguments[0]) not in self.save_target.paths:
                self.save_target.paths.append(Path(arguments[0]))
        return super().add_condition(callbacks_names, predicate, arguments)

    def dispatch(self, callback_name: str, *args: Any) -> None:
        # An interrupted run was saved before these events, whose effects a resumed run must not see.
        if callback_name not in ("on_interrupt", "after_training") or not self.main_loop.interrupted:
            super().dispatch(callback_name, *args)

    def handles(self, callback_name: str) -> bool:
        return self._overrides("dispatch", Checkpoint) or self._has_work(callback_name)

    def save_on_interrupt(self) -> None:
        """Called by the main loop when it stops for a signal, before any extension hears of that."""
        on_interrupt = self._triggered("on_interrupt")
        for arguments in on_interrupt or [a for a in self._triggered("after_training") if not a]:
            self.do("on_interrupt", *arguments)
            if not arguments:
                notify(f"Saved to {self.path}. Continue with: {resume_command(Path(self.path))}")

    def do(self, which_callback: str, *args: Any) -> None:
        _, from_user = self.parse_args(which_callback, args)
        path = _absolute(from_user[0]) if from_user else self.save_target.paths[0]
        if which_callback == "on_error" and not from_user:
            if not self.main_loop.status["training_started"]:
                return
            # The state may be half-way through an event, so it must not replace the last good checkpoint.
            path = Path(self.path).with_suffix(".error" + path.suffix)
        self.main_loop.after_event(partial(self._save, path))

    def _save(self, path: Path) -> None:
        loop = self.main_loop
        written = loop.save(self, path, self._parameters())
        row = loop.log.current_row
        row["saved_to"] = tuple(dict.fromkeys((*row.get("saved_to", ()), str(written))))

    def _parameters(self) -> dict[str, Any]:
        loop = self.main_loop
        if self.parameters is not None:
            return self.parameters
        if hasattr(loop.model, "get_persistent_dict"):
            return loop.model.get_persistent_dict()
        if not hasattr(loop.algorithm, "state_variables"):
            found = getattr(loop.algorithm, "parameters", ())
            return by_path(v for v in found if hasattr(v, "get_value") and v.name) if isinstance(found, list) else {}
        from bricks.core import parameter_path

        trained = {id(parameter) for parameter in getattr(loop.algorithm, "parameters", ())}
        variables = loop.algorithm.state_variables().items()
        by_path(v for _, v in variables if parameter_path(v))  # Refuses two parameters with one path.
        return {name: v for name, v in variables if id(v) in trained or parameter_path(v)}


def _absolute(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"Checkpoint needs the name of a file, such as 'run.bricks', not {path!r}.")
    return Path(path).expanduser().resolve()
