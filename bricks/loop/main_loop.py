"""The main loop: feeds a stream's batches to an algorithm, and tells the extensions about each step."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from bricks.compile import synchronize
from bricks.config import config
from bricks.data import as_stream, resumable
from bricks.loop.dispatcher import Dispatcher, follows_run
from bricks.loop.events import PendingEvent
from bricks.loop.interrupts import AFTER_BATCH, Interrupts, Postponed
from bricks.loop.limits import FINISH, at_limit, reopen
from bricks.loop.lockstep import AgreedInterrupts, Lockstep, Turns, is_collective, is_idle
from bricks.loop.log import TrainingLog
from bricks.loop.profile import Profile
from bricks.loop.resumption import Resumption
from bricks.loop.run_state import RunState
from bricks.loop.saves import Saves
from bricks.loop.team import RanksDifferError, whole_team
from bricks.serialization.messages import notify

if TYPE_CHECKING:
    from bricks.extensions import TrainingExtension

_REPEATED = ("before_epoch", "before_batch", "after_batch", "after_epoch")


class MainLoop(Dispatcher):
    """Trains until an extension such as ``FinishAfter`` says to stop, or a signal does.

    ``algorithm`` has ``initialize()`` and ``process_batch(batch)``. ``data_stream`` is a stream, or any iterable of
    dictionaries. ``model`` names the parameters for checkpoints and extensions.

    With ``distributed=True``, the processes that ``mpiexec`` started train one model, each on every N-th batch. This
    one is number ``rank`` of ``ranks``, and ``team`` connects it to the others.
    """

    def __init__(
        self,
        algorithm: Any,
        data_stream: Any,
        model: Any = None,
        log: TrainingLog | None = None,
        extensions: Iterable[TrainingExtension] | None = None,
        *,
        distributed: bool = False,
    ) -> None:
        if not hasattr(algorithm, "process_batch"):
            raise TypeError(
                f"The algorithm must have a method process_batch, which a {type(algorithm).__name__} lacks. "
                "Call MainLoop(algorithm, data_stream, model=..., extensions=[...])."
            )
        if isinstance(model, list | tuple) or not isinstance(log, TrainingLog | None):
            raise TypeError("model takes a Model and log a TrainingLog. Pass extensions by keyword: extensions=[...].")
        if distributed and not hasattr(algorithm, "distribute"):
            raise TypeError(f"{type(algorithm).__name__} cannot be distributed. Use GradientDescent, or one process.")
        super().__init__()
        self.team = team = whole_team() if distributed else None
        self.rank, self.ranks = (team.rank, team.size) if team else (0, 1)
        self._lockstep = Lockstep(self, team) if team else None
        self.algorithm, self.data_stream, self.model = algorithm, as_stream(data_stream), model
        self.log = TrainingLog() if log is None else log
        self.extensions = list(extensions or ())
        self.profile = Profile()
        self.epoch_iterator: Any = None
        #: Closed when ``run()`` ends, however it ends. Extensions can register their clean-up here.
        self.resources = ExitStack()
        #: Whether the run is stopping, or has stopped, for a signal.
        self.interrupted = False
        self._interrupts = Interrupts(self.status)
        self.status.update(self._interrupts.flags(), training_started=False, epoch_started=False)
        self._saves = Saves(self)
        self._state: RunState | None = None
        self._started: list[TrainingExtension] = []
        self._initialized: Any = None
        self._unprocessed: Any = None

    @property
    def status(self) -> dict[str, Any]:
        return self.log.status

    @property
    def iteration_state(self) -> tuple[Any, Any]:
        return self.data_stream, self.epoch_iterator

    @property
    def resumption(self) -> Resumption | None:
        """During ``before_training``, the checkpoint that is about to be restored, if there is one."""
        return self._saves.resumption

    def saves_to(self, path: Path) -> bool:
        """Whether one of the extensions saves to this absolute path."""
        return path in self._saves.places()

    def find_extension(self, name: str) -> TrainingExtension:
        """The one extension with this name."""
        found = [extension for extension in self.extensions if extension.name == name]
        if len(found) != 1:
            names = [extension.name for extension in self.extensions]
            raise ValueError(f"{len(found)} extensions are called {name!r}, not one. The names are {names}.")
        return found[0]

    def run(self) -> None:
        """Train. A second call continues where the first stopped."""
        if self._saves.overcounted:
            raise RuntimeError(f"This loop cannot run again. {self._saves.overcounted}")
        self._interrupts = AgreedInterrupts(self.status, self.team) if self.team else Interrupts(self.status)
        self.interrupted, self._unprocessed = False, None
        with self._lockstep.guarded() if self._lockstep else nullcontext():
            self._run()
        self._interrupts.forward()

    def _run(self) -> None:
        self._bind()
        with self._interrupts.handled(), self._saves.session(), self.resources:
            try:
                if self._start():
                    with self.profile.clock_running():
                        self._train()
                        synchronize()  # A step that was only queued on a GPU may yet fail.
                        self._finish()
                if isinstance(self._interrupts, AgreedInterrupts):  # A late signal must end all ranks or none.
                    self._interrupts.agree()
            except Exception as error:
                self._report(error)
                raise
            finally:
                self._deferred = None
                self._saves.note_end()
                if config.profile and not self.rank:
                    self.profile.report()

    def _start(self) -> bool:
        """Prepare or restore everything, and say whether there is training left to do."""
        resumption, status = self._saves.resumption, self.status
        new = [extension for extension in self.extensions if not any(extension is old for old in self._started)]
        restoring = resumption is not None and resumption.log
        continuing = restoring or status["training_started"] or status["iterations_done"] > 0
        if self._state is None:
            self._state = RunState(self)
            self._list_untrained_parameters()
        self._state.note_settings()
        self._deferred = []
        if hasattr(self.algorithm, "distribute"):
            self.algorithm.distribute(self.team)
        if lockstep := self._lockstep:
            lockstep.require_alike(self._state)
            lockstep.align()
        self._prepare_extensions()
        if self._initialized is not self.algorithm:
            start = perf_counter()
            self.algorithm.initialize()
            self.profile.initialization += perf_counter() - start
        self._initialized, status["training_started"] = self.algorithm, True
        if hasattr(self.algorithm, "examples_seen"):
            status.pop("examples_seen", None)
            self.log.status.live["examples_seen"] = lambda: self.algorithm.examples_seen
        if self._saves.savers() or resumption is not None or lockstep:
            self._state.survey()
        if lockstep:
            lockstep.require_alike(self._state)  # Now with the data, and with what the extensions have added.
        if resumption is not None:
            self._deferred = None
            self._pending = self._saves.restore(self._state, resumption)
        if lockstep:
            lockstep.start(restored=resumption is not None and resumption.whole and not self._saves.regrouped())
        was_at_limit = resumption is not None and (resumption.fork or resumption.run.manifest["at_limit"])
        status.update(self._interrupts.flags())
        if resumption is not None and resumption.earlier:
            return False
        added = new if resumption is None else None
        if continuing and not reopen(self, added, pending=self._pending is not None, was_at_limit=was_at_limit):
            notify(
                f"This run has already finished, after {status['epochs_done']} epochs and "
                f"{status['iterations_done']} iterations. Raise its limit to train further."
            )
            return False
        self._saves.claim_files()
        if self._saves.savers():
            self._state.note_finite()
        self._run_deferred()
        if continuing:
            if resumption is not None:
                notify(f"Resuming {resumption.path} after iteration {status['iterations_done']}.")
            self._emit("on_resumption")
        return True

    def _prepare_extensions(self) -> None:
        """Give ``before_training`` to each extension that has not had it. One may add others."""
        while waiting := [part for part in self._parts if not any(part[0] is old for old in self._started)]:
            extension, dispatch = min(waiting, key=lambda part: part[0].runs_last)
            self._initialized = None  # The extension may add to the algorithm.
            if self._handles(extension, "before_training"):
                dispatch("before_training")
            self._started.append(extension)
            self._bind()

    def _list_untrained_parameters(self) -> None:
        trained = getattr(self.algorithm, "parameters", None)
        if trained is None or not hasattr(self.model, "get_parameter_dict"):
            return
        known = {id(parameter) for parameter in trained}
        if paths := [path for path, value in self.model.get_parameter_dict().items() if id(value) not in known]:
            notify(f"The algorithm does not train these parameters of the model: {', '.join(paths)}")

    def _train(self) -> None:
        status, interrupts = self.status, self._interrupts
        if at_limit(self) and status["iterations_done"] == 0:
            self.log.current_row[FINISH] = True
        try:
            self._complete_pending_event()
            while self._goes_on():
                if not status["epoch_started"]:
                    if interrupts.level:
                        return
                    self.open_epoch()
                    status.update(epoch_started=True, received_first_batch=False)
                    self._emit("before_epoch")
                    continue
                if self.epoch_iterator is None:
                    self.open_epoch()
                assert self._state is not None
                self._state.note_first_read(may_differ=any(self._handlers["before_epoch"]))
                if self._run_batches():
                    self._end_epoch()
        except Postponed:
            pass

    def _goes_on(self) -> bool:
        if self._lockstep:
            self._lockstep.agree()
        return not self.log.current_row.get(FINISH) and self._interrupts.level < AFTER_BATCH

    def open_epoch(self) -> None:
        """Make ``epoch_iterator`` a new epoch of the stream."""
        assert self._state is not None
        start = perf_counter()
        self.epoch_iterator = None
        self._state.note_epoch_start()
        self.epoch_iterator = resumable(self.data_stream.get_epoch_iterator(as_dict=True))
        if self.team:
            self.epoch_iterator = Turns(self.epoch_iterator, self.team, self.status)
        self.profile.read_data += perf_counter() - start

    def _run_batches(self) -> bool:
        """Process batches until the epoch ends, which returns True, or until training is to stop."""
        status, profile, interrupts, find_row = self.status, self.profile, self._interrupts, self.log.get
        publisher = self._saves.publisher
        while True:
            start = perf_counter()
            if start >= publisher.due:
                publisher.publish()
                start = perf_counter()
            batch = next(self.epoch_iterator, self)
            profile.read_data += perf_counter() - start
            if batch is self:
                return True
            status["received_first_batch"] = True
            if self._lockstep is not None:
                self._lockstep.before_step()
            self._unprocessed = batch
            self._emit("before_batch", batch)
            self._process(batch)
            row = find_row(status["iterations_done"])
            if interrupts.level == AFTER_BATCH or (row is not None and row.get(FINISH)):
                return False

    def _process(self, batch: Any) -> None:
        log = self.log
        status = log.status
        row = log.get(status["iterations_done"])
        start = perf_counter()
        if self._lockstep is not None and is_idle(batch):
            self.algorithm.sit_out()
        else:
            self.algorithm.process_batch(batch)
        self.profile.train += perf_counter() - start
        self._unprocessed = None
        status["iterations_done"] += 1
        if row is not None and row.get(FINISH):  # Asked for in before_batch, when the batch was already read.
            log.current_row[FINISH] = True
        self._emit("after_batch", batch)
        if self._lockstep is not None:
            self._lockstep.after_step()

    def _end_epoch(self) -> None:
        status = self.status
        if not status["received_first_batch"]:
            hint = "A generator can be read only once: give the dataset a list, or an object with __iter__."
            raise ValueError(
                f"Epoch {status['epochs_done'] + 1} of the data stream has no batches. "
                + (hint if status["epochs_done"] else "Check that the dataset and the iteration scheme are not empty.")
            )
        if hasattr(self.algorithm, "finish_epoch"):
            start = perf_counter()
            self.algorithm.finish_epoch()
            self.profile.train += perf_counter() - start
        if self._lockstep:
            self._lockstep.require_identical()
        status["epoch_started"] = False
        status["epochs_done"] += 1
        status["_epoch_ends"].append(status["iterations_done"])
        self._emit("after_epoch")

    def _complete_pending_event(self) -> None:
        event, self._pending = self._pending, None
        if event is not None:
            waiting = [extension for key, extension in self._parts_by_key().items() if key in event.extensions]
            self._unprocessed = event.arguments[0] if event.callback == "before_batch" else None
            self._emit(event.callback, *event.arguments, only=waiting)
            if self._unprocessed is not None:
                self._process(self._unprocessed)

    def _finish(self) -> None:
        self.interrupted = bool(self._interrupts.level)
        row = self.log.current_row
        if self.interrupted:
            for extension in sorted(self._saves.savers().values(), key=follows_run):
                extension.save_on_interrupt()
            row.update({name: True for name, received in self._interrupts.flags().items() if received})
            self._emit("on_interrupt")
        row["training_finished"] = True
        first, last = self._handlers["after_training"]
        self._deferred = []
        errors: list[BaseException] = []
        try:
            for extension, dispatch in first:
                try:
                    dispatch("after_training")
                except BaseException as error:
                    if self.team is None or self.ranks == 1:
                        raise
                    if is_collective(extension) and not isinstance(error, RanksDifferError):
                        self.team.abort(error)  # The others may be waiting inside it.
                    errors.append(error)  # The others go on to the next extension, and so must this rank.
            if errors:
                raise errors[0]
        finally:  # The final save does not depend on a last plot or evaluation going well.
            self._run_deferred()
            for _, dispatch in last:
                dispatch("after_training")

    def _report(self, error: Exception) -> None:
        self._deferred = None
        self._saves.note_error(error)
        self.log.current_row["got_exception"] = "".join(traceback.format_exception(error))
        for extension, dispatch in (pair for group in self._handlers["on_error"] for pair in group):
            try:
                dispatch("on_error", error)
            except (Exception, SystemExit) as other:
                self._saves.note_error(other)
                error.add_note(f"While handling this, on_error of {extension.name} raised {other!r}.")
        # The signal may have ended something that the run relies on, before the run had been saved.
        if self._interrupts.level and not self.interrupted and self.ranks == 1 and self.profile.elapsed:
            for extension in filter(follows_run, self._saves.savers().values()):
                try:
                    extension.do("on_error", error)
                    error.add_note(f"The state at this error is in {self.log.current_row['saved_to'][-1]}.")
                except Exception as other:
                    error.add_note(f"While handling this, {extension.name} raised {other!r}.")

    def refresh_extensions(self) -> None:
        """Ask the extensions again, before the next event, which callbacks they handle."""
        self._bound = None

    def after_event(self, action: Callable[[], None]) -> None:
        """Call ``action`` once the other extensions have handled the current event: now, if they have."""
        if self._deferred is None:
            action()
        else:
            self._deferred.append(action)

    def attempt(self, extension: TrainingExtension, callback: str, work: Callable[[], None]) -> None:
        """Do the work of a ``postponable`` extension, unless it is better left to the resumed run."""
        if callback == "before_training" and self.resumption is not None and self.resumption.log:
            return  # The log that is about to be restored has its results.
        can_wait = callback in _REPEATED and any(extension is other for other, _ in self._handlers[callback][0])
        can_wait = can_wait and not (self.team and callback == "before_batch")  # Other ranks could not take it up.
        if self._state is None or not can_wait or not self._saves.resumable():
            work()
            return
        undo = self._state.snapshot(extension)
        try:
            self._interrupts.attempt(work)
        except Postponed:
            undo()
            raise

    def apart(self, work: Callable[[], Any]) -> list[Any]:
        """Each rank's result of ``work``. In a distributed run, only such work is abandoned for a signal."""
        return self._interrupts.apart(work) if isinstance(self._interrupts, AgreedInterrupts) else [work()]

    def save(self, extension: TrainingExtension, path: Path, parameters: Mapping[str, Any]) -> Path:
        """Write a checkpoint for an extension with a ``save_target``, and return where it went."""
        if self._state is None or not self.status["training_started"]:
            raise ValueError("There is no run to save yet. Call run(), or use save_parameters for the weights alone.")
        synchronize()  # The counters must not include a queued step that fails.
        if self._lockstep is not None:
            self._lockstep.before_save()
        pending = self._pending
        if pending is None and self._unprocessed is not None:
            pending = PendingEvent("before_batch", (self._unprocessed,), [])
        return self._saves.save(self._state, extension, path, parameters, pending)
