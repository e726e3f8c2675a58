"""Saves a run so that it can be resumed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from bricks.extensions.base import Predicate, SimpleExtension
from bricks.extensions.records import beats, checked_choice, checked_name, require_record
from bricks.loop import SaveTarget, TrainingLog
from bricks.loop.saves import resume_command
from bricks.serialization.files import error_path
from bricks.serialization.messages import notify
from bricks.serialization.tables import as_number
from bricks.serialization.weights import by_path


class Checkpoint(SimpleExtension):
    """Saves the whole state of the run, for ``bricks resume``, ``load_parameters`` and ``load_log``.

    By default it saves every ten minutes, on an interrupt and at the end. ``after_training=False`` turns all three
    off, for a file that only your own triggers write. A condition's argument is a path to save to instead:
    ``checkpoint.add_condition(["after_epoch"], predicate, arguments=("other.bricks",))``.

    ``resume=True`` continues from ``path`` if it exists, and is the default in a job that Slurm has requeued.
    ``allow_changes`` lets it do so with a different graph or dataset. ``parameters`` are the shared variables that
    ``load_parameters`` gives, by default the model's, and ``weights_only`` saves nothing else.

    ``keep_last=k`` keeps the last k saves as run.iter1200.bricks and so on. ``keep_best`` names a record, and saves to
    run.best.bricks whenever ``choose_best`` prefers its new value; with no trigger at all, to ``path`` itself.

    >>> checkpoint = Checkpoint("run.bricks", after_epoch=True, keep_last=3, keep_best="valid_cost")
    """

    runs_last = collective = True
    unsaved_attributes = ("save_target", "parameters", "keep_best", "_best_path")

    def __init__(
        self,
        path: str | os.PathLike[str],
        parameters: Iterable[Any] | None = None,
        *,
        resume: bool | None = None,
        allow_changes: bool = False,
        weights_only: bool = False,
        keep_last: int | None = None,
        keep_best: str | None = None,
        choose_best: Callable[[Any, Any], Any] = min,
        **kwargs: Any,
    ) -> None:
        for option in kwargs.keys() & {"save_separately", "save_main_loop", "use_cpickle"}:
            raise TypeError(
                f"Checkpoint has no option {option}, because it pickles nothing. Read its parts with load_parameters "
                "and load_log, or save weights alone with weights_only=True."
            )
        if keep_last is not None and (keep_last is True or not isinstance(keep_last, Integral) or keep_last < 1):
            raise ValueError(f"keep_last is a number of saves from 1 up, not {keep_last!r}.")
        if resume and weights_only:
            raise ValueError("Weights alone cannot be resumed. Add a second Checkpoint for the whole run.")
        requeued = resume is None and os.environ.get("SLURM_RESTART_COUNT", "0") not in ("", "0")
        main = absolute_path(path, self)
        if main.suffix in (".safetensors", ".npz"):
            raise ValueError(f"Checkpoint does not write {main.suffix}. Use .bricks, and convert with bricks export.")
        if kwargs.setdefault("after_training", True):
            kwargs.setdefault("on_interrupt", True)
            kwargs.setdefault("every_n_minutes", 10)
        triggered = any(value for name, value in kwargs.items() if name != "name")
        self.save_target = SaveTarget(
            [main], resume or requeued, allow_changes, weights_only, int(keep_last or 0), triggered, requeued
        )
        self.parameters = parameters if isinstance(parameters, Mapping | None) else by_path(parameters)
        self.keep_best = None if keep_best is None else checked_name(keep_best)
        self.choose_best = checked_choice(choose_best)
        #: The value, by the record's name, at which the best file was saved.
        self.best: dict[str, float] = {}
        self._best_path = str(main.with_name(f"{main.stem}.best{main.suffix}") if triggered else main)
        super().__init__(**kwargs)
        if keep_best is not None:
            events = ["before_epoch", "after_batch", "after_epoch", "after_training"]
            self.add_condition(events, lambda log: bool(self._improvement(log)), (self._best_path,))

    @property
    def path(self) -> str:
        """Where the run is saved. After ``bricks resume FILE`` that is FILE, whatever the script asked for."""
        return str(self.save_target.place(self.save_target.paths[0]))

    @path.setter
    def path(self, path: str | os.PathLike[str]) -> None:
        self.save_target.paths[0] = absolute_path(path, self)

    def add_condition(
        self, callbacks_names: Sequence[str], predicate: Predicate | None = None, arguments: Sequence[Any] | None = None
    ) -> SimpleExtension:
        if arguments and isinstance(arguments[0], str | os.PathLike) and not isinstance(arguments, str):
            arguments = (str(absolute_path(arguments[0], self)), *arguments[1:])
            if Path(arguments[0]) not in self.save_target.paths:
                self.save_target.paths.append(Path(arguments[0]))
        return super().add_condition(callbacks_names, predicate, arguments)

    def _improvement(self, log: TrainingLog) -> dict[str, float]:
        """The watched record of the current row, if it beats the best file's. NaN and a tie never do."""
        name, row = self.keep_best, log.get(log.status["iterations_done"])
        if name is None or row is None or name not in row:
            return {}
        if (value := as_number(row[name])) is None:
            raise TypeError(f"keep_best needs a record that is one number, but {name!r} is {row[name]!r}.")
        return {name: value} if beats(value, self.best.get(name), self.choose_best) else {}

    def before_training(self) -> None:
        self._parameters()  # Two with one path are an error now, not at the first save.
        if self.keep_best is not None:
            require_record(self, self.keep_best)

    def _triggered(self, callback_name: str) -> list[tuple[Any, ...]]:
        # The main file comes last, so that it never knows of a best model that a kill has kept off the disk.
        found = super()._triggered(callback_name)
        return sorted(found, key=lambda arguments: not arguments) if found else found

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
            saved = self.path in self.main_loop.log.current_row.get("saved_to", ())
            if saved and not arguments and not self.save_target.weights_only:
                notify(f"Saved to {self.path}. Continue with: {resume_command(Path(self.path))}")

    def do(self, which_callback: str, *args: Any) -> None:
        _, from_user = self.parse_args(which_callback, args)
        path = absolute_path(from_user[0], self) if from_user else self.save_target.paths[0]
        if which_callback == "on_error" and not from_user:
            if not self.main_loop.status["training_started"]:
                return
            # The state may be half-way through an event, so it must not replace the last good checkpoint.
            path = error_path(Path(self.path))
        if from_user[:1] == (self._best_path,):
            self.best |= self._improvement(self.main_loop.log)
        self.main_loop.after_event(partial(self._save, path))

    def _save(self, path: Path) -> None:
        loop = self.main_loop
        written = loop.save(self, path, self._parameters())
        row = loop.log.current_row
        row["saved_to"] = tuple(dict.fromkeys((*row.get("saved_to", ()), str(written))))

    def _parameters(self) -> Mapping[str, Any]:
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


def absolute_path(path: str | os.PathLike[str], owner: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"{type(owner).__name__} needs a path, not {path!r}.")
    return Path(path).expanduser().resolve()
