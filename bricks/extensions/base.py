"""The classes that extensions derive from."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral, Real
from time import monotonic
from typing import Any

from bricks.extensions.records import OnLogRecord, require_in_time, require_record, unknown
from bricks.loop import CALLBACKS, MainLoop, TrainingLog
from bricks.serialization.kinds import is_users

Predicate = Callable[[TrainingLog], Any]


class TrainingExtension:
    """Hooks into the main loop. Override single callbacks, or ``dispatch`` to receive them all.

    Checkpoints save an extension's attributes under its ``name``, with no code on its part. To leave some out, list
    them in ``unsaved_attributes``, which adds to the lists of the base classes. To take control, define
    ``state_dict`` and ``load_state_dict``.
    """

    unsaved_attributes: tuple[str, ...] = ("_main_loop", "_name")
    #: Whether this extension handles each event after the others, wherever it stands in the list.
    runs_last = False
    #: In a distributed run, whether only rank 0 runs this extension, as suits one that prints or writes.
    first_rank_only = False
    #: In a distributed run, whether the ranks talk to each other in this extension. All then run it at the same
    #: events, with a batch or without, and rank 0 decides whether a trigger fires.
    collective = False
    # Defaults for subclasses that do not call __init__.
    _main_loop: MainLoop | None = None
    _name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"{type(self).__name__} takes triggers by keyword, as in after_n_epochs=5, not {name!r}.")
        self._name = name

    @property
    def name(self) -> str:
        return self._name or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def main_loop(self) -> MainLoop:
        if self._main_loop is None:
            raise ValueError(f"{self.name} has no main loop yet. Pass it to MainLoop(extensions=[...]) and call run().")
        return self._main_loop

    @main_loop.setter
    def main_loop(self, main_loop: MainLoop) -> None:
        self._attach(main_loop)

    def _attach(self, main_loop: MainLoop) -> None:
        self._main_loop = main_loop

    def dispatch(self, callback_name: str, *args: Any) -> None:
        """Handle one event of the main loop."""
        getattr(self, callback_name)(*args)

    def handles(self, callback_name: str) -> bool:
        """Whether ``dispatch`` may do anything for this callback. The loop spends no time on those that do not."""
        return self._overrides("dispatch", TrainingExtension) or self._overrides(callback_name, TrainingExtension)

    def _overrides(self, method: str, base: type) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(base, method)

    def members(self) -> Iterator[TrainingExtension]:
        """This extension and those inside it."""
        yield self

    def parts(self) -> list[tuple[TrainingExtension, Callable[..., None]]]:
        """The calls that ``dispatch`` amounts to, each with its extension. A signal can stop the loop between two."""
        return [(self, self.dispatch)]

    def runs_when_idle(self) -> bool:
        """Whether this gets the batch callbacks on a rank that has no batch. The library's extensions read none."""
        return not is_users(type(self).__module__) or any(member.collective for member in self.members())

    def logged_names(self) -> Collection[str] | None:
        """The records that this extension writes, so that a misspelt one is caught early. None stands for any."""
        return None if is_users(type(self).__module__) else ()

    def limit_reached(self) -> bool | None:
        """For an extension that ends training, whether the run is at its limit now; otherwise None.

        A finished run continues when the limit that ended it is no longer reached.
        """
        return None

    def before_training(self) -> None:
        """Before the algorithm is initialised. A resumed run is restored after this."""

    def on_resumption(self) -> None:
        """When a run continues, from a checkpoint or by a second ``run()``."""

    def before_epoch(self) -> None:
        """Before the first batch of an epoch is read."""

    def before_batch(self, batch: dict[str, Any]) -> None:
        """Before the algorithm gets a batch."""

    def after_batch(self, batch: dict[str, Any]) -> None:
        """After a batch has been processed and counted."""

    def after_epoch(self) -> None:
        """After an epoch has been counted."""

    def on_interrupt(self) -> None:
        """When training stops for a signal, after the checkpoint is saved."""

    def after_training(self) -> None:
        """When training has finished or been interrupted, but not after an error."""

    def on_error(self, exception: Exception) -> None:
        """When the data, the algorithm or an extension raised. The exception propagates afterwards."""


def _every(minutes: float) -> Predicate:
    due = None

    def predicate(log: TrainingLog) -> bool:
        nonlocal due
        now = monotonic()
        if due is not None and now < due:
            return False
        started, due = due is not None, now + 60 * minutes
        return started

    return predicate


def _trigger(name: str, value: Any) -> tuple[str, Predicate | None]:
    """The callback at which a trigger is tested, and the test."""
    if name in SimpleExtension.BOOLEAN_TRIGGERS:
        if value != 1:
            raise ValueError(f"{name} is True or False, not {value!r}. To count, use every_n_epochs or its like.")
        if name == "before_first_epoch":
            return "before_epoch", lambda log: log.status["epochs_done"] == 0
        return name, None
    if name == "every_n_minutes":
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise ValueError(f"every_n_minutes must be a positive number, not {value!r}.")
        return "after_batch", _every(float(value))
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if value is True or not whole or value < 0:
        raise ValueError(f"{name} must be a whole number from 0 up, not {value!r}.")
    count = int(value)
    callback, counter = ("after_epoch", "epochs_done") if "epochs" in name else ("after_batch", "iterations_done")
    if name.startswith("every"):
        return callback, lambda log: log.status[counter] % count == 0
    return callback, lambda log: log.status[counter] == count


class SimpleExtension(TrainingExtension, ABC):
    """An extension that does one thing, ``do``, whenever one of its triggers fires.

    Triggers are keywords. Each callback's name and ``before_first_epoch`` take True or False; ``after_n_epochs``,
    ``after_n_batches``, ``every_n_epochs``, ``every_n_batches`` and ``every_n_minutes`` take a number, where None or 0
    turns them off. An event that matches several triggers runs ``do`` once.

    >>> class Report(SimpleExtension):
    ...     def do(self, which_callback, *args):
    ...         print(self.main_loop.status["iterations_done"])
    >>> report = Report(every_n_batches=100, after_training=True)
    """

    BOOLEAN_TRIGGERS = frozenset([*CALLBACKS, "before_first_epoch"])
    INTEGER_TRIGGERS = frozenset(["after_n_epochs", "after_n_batches", "every_n_epochs", "every_n_batches"])

    unsaved_attributes: tuple[str, ...] = ("_conditions", "_hooks")
    #: True for slow work that changes nothing but the log and the extension itself, such as validation. SIGTERM then
    #: abandons ``do`` instead of waiting for it, and the resumed run does it again from the start.
    postponable = False

    def __init__(self, name: str | None = None, **triggers: Any) -> None:
        super().__init__(name)
        self._hooks = frozenset(callback for callback in CALLBACKS if self._overrides(callback, TrainingExtension))
        self.set_conditions(**triggers)

    @abstractmethod
    def do(self, which_callback: str, *args: Any) -> None:
        """The work. ``args`` holds the callback's arguments and then the condition's; ``parse_args`` splits them."""

    @staticmethod
    def parse_args(which_callback: str, args: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Split the arguments of ``do`` into the main loop's and the user's."""
        count = which_callback in ("before_batch", "after_batch", "on_error")
        return tuple(args[:count]), tuple(args[count:])

    def set_conditions(self, **triggers: Any) -> SimpleExtension:
        """Replace all conditions by these triggers."""
        known = self.BOOLEAN_TRIGGERS | self.INTEGER_TRIGGERS | {"every_n_minutes"}
        for name in triggers:
            if name not in known:
                raise TypeError(f"{self.name}: {unknown('trigger', name, known)}")
        tests = [_trigger(name, value) for name, value in triggers.items() if value]
        self._conditions: dict[str, list[tuple[Predicate | None, tuple[Any, ...]]]] = {}
        for callback, predicate in tests:
            self.add_condition([callback], predicate)
        return self

    def add_condition(
        self, callbacks_names: Sequence[str], predicate: Predicate | None = None, arguments: Sequence[Any] | None = None
    ) -> SimpleExtension:
        """Also run at these callbacks when ``predicate(log)`` is true, passing ``arguments`` on to ``do``."""
        if isinstance(arguments, str):
            raise TypeError(f"arguments is a tuple. Write ({arguments!r},) instead of {arguments!r}.")
        for callback in [callbacks_names] if isinstance(callbacks_names, str) else callbacks_names:
            if callback not in CALLBACKS:
                raise ValueError(f"{self.name}: {unknown('callback', callback, CALLBACKS)}")
            self._conditions.setdefault(callback, []).append((predicate, tuple(arguments or ())))
        if isinstance(predicate, OnLogRecord):
            self._conditions.setdefault("before_training", []).append((partial(self._check_record, predicate), ()))
        if self._main_loop is not None:
            self._main_loop.refresh_extensions()
        return self

    def _check_record(self, predicate: OnLogRecord, log: TrainingLog) -> bool:
        events = [event for event, tests in self._conditions.items() if any(test is predicate for test, _ in tests)]
        require_in_time(self, predicate.record_name, require_record(self, predicate.record_name), events)
        return False

    def handles(self, callback_name: str) -> bool:
        return self._overrides("dispatch", SimpleExtension) or self._has_work(callback_name)

    def _has_work(self, callback_name: str) -> bool:
        if "_hooks" not in vars(self):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__(**kwargs).")
        return callback_name in self._conditions or callback_name in self._hooks

    def dispatch(self, callback_name: str, *args: Any) -> None:
        if callback_name in self._hooks:
            getattr(self, callback_name)(*args)
        for arguments in self._triggered(callback_name):
            if self.postponable:
                self.main_loop.attempt(self, callback_name, partial(self.do, callback_name, *args, *arguments))
            else:
                self.do(callback_name, *args, *arguments)

    def _triggered(self, callback_name: str) -> list[tuple[Any, ...]]:
        """The distinct arguments of the conditions that hold now."""
        loop = self._main_loop or self.main_loop
        log = loop.log
        found: list[tuple[Any, ...]] = []
        conditions = self._conditions.get(callback_name, ())
        if loop.team is not None and self.collective and conditions:
            held = loop.team.from_first([predicate is None or bool(predicate(log)) for predicate, _ in conditions])
            conditions = [(None, arguments) for (_, arguments), holds in zip(conditions, held, strict=True) if holds]
        for predicate, arguments in conditions:
            if (predicate is None or predicate(log)) and not any(_same(arguments, other) for other in found):
                found.append(arguments)
        return found


def _same(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    # "is True" keeps arrays, whose comparison is not a truth value, apart.
    return len(first) == len(second) and all(a is b or (a == b) is True for a, b in zip(first, second, strict=True))


class CompositeExtension(SimpleExtension):
    """Several extensions that act as one. They run after its own ``do``, unless ``run_before_children`` is off."""

    def __init__(
        self, sub_extensions: Iterable[TrainingExtension], run_before_children: bool = True, **kwargs: Any
    ) -> None:
        self.sub_extensions, self.run_before_children = list(sub_extensions), run_before_children
        super().__init__(**kwargs)

    def _attach(self, main_loop: MainLoop) -> None:
        super()._attach(main_loop)
        for extension in self.sub_extensions:
            extension.main_loop = main_loop

    def members(self) -> Iterator[TrainingExtension]:
        yield self
        for extension in self.sub_extensions:
            yield from extension.members()

    def parts(self) -> list[tuple[TrainingExtension, Callable[..., None]]]:
        if self._overrides("dispatch", CompositeExtension):
            return super().parts()
        inner = [part for extension in self.sub_extensions for part in extension.parts()]
        own: list[tuple[TrainingExtension, Callable[..., None]]] = [(self, super().dispatch)]
        return own + inner if self.run_before_children else inner + own

    def handles(self, callback_name: str) -> bool:
        own = self._overrides("dispatch", CompositeExtension) or self._has_work(callback_name)
        return own or any(extension.handles(callback_name) for extension in self.sub_extensions)

    def dispatch(self, callback_name: str, *args: Any) -> None:
        if self.run_before_children:
            super().dispatch(callback_name, *args)
        for extension in self.sub_extensions:
            extension.dispatch(callback_name, *args)
        if not self.run_before_children:
            super().dispatch(callback_name, *args)

    def do(self, which_callback: str, *args: Any) -> None:
        """Nothing, unless a subclass says otherwise."""
