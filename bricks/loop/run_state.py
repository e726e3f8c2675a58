"""The whole state of a run: capturing it from the main loop's objects, and putting it back."""

from __future__ import annotations

import importlib
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bricks.data import IterationScheme
from bricks.data.streams import is_ours
from bricks.loop.events import PendingEvent, by_key
from bricks.loop.saved_run import VARIABLES, Contents, SavedRun
from bricks.serialization import starting
from bricks.serialization.archive import to_json
from bricks.serialization.capture import Capture
from bricks.serialization.files import CheckpointError
from bricks.serialization.fingerprints import data_differences, graph_differences
from bricks.serialization.kinds import global_generators, has_state_dict, is_users
from bricks.serialization.logs import LogEncoder
from bricks.serialization.messages import notify
from bricks.serialization.restore import Restore

if TYPE_CHECKING:
    from bricks.loop.main_loop import MainLoop

_STARTING, _EPOCH, _FIRST_READ = "starting/", "epoch/", "first_read/"
_REPLACED = "an extension has replaced the loop's stream, or a scheme's indices"
_LOG_READER = "checkpoint"


class RunState:
    """Made at a loop's first ``run()``, before any extension has added to the algorithm.

    So the variables and the graph that it notes are the run's own, and must match on resuming, while those of
    extensions may come and go.
    """

    def __init__(self, loop: MainLoop) -> None:
        self.loop = loop
        model = loop.model.get_persistent_dict() if hasattr(loop.model, "get_persistent_dict") else {}
        self._own = self._named_variables(model)
        self._updates = list(getattr(loop.algorithm, "updates", None) or ()) if self._compiles else []
        self._outputs = list(getattr(loop.model, "outputs", ()))
        # The values at the first run(). The script overrules the checkpoint only where these have been edited.
        self._hyperparameters = {name: self._own[name].get_value() for name in self._find_hyperparameters()}
        self._start = starting.Start()
        self._noted: list[Any] = []
        self._stream: Any = None
        self._data: dict[str, Any] = {}
        self._epoch_start: tuple[dict[str, Any], dict[str, np.ndarray]] = {}, {}
        self._first_read: tuple[dict[str, Any], dict[str, np.ndarray]] | None = None
        self._log = LogEncoder()
        self._reported: set[str] = set()
        self._finite_at_start: set[str] = set()

    @property
    def _compiles(self) -> bool:
        return hasattr(self.loop.algorithm, "state_variables")

    def _named_variables(self, first: Mapping[str, Any]) -> dict[str, Any]:
        capture = Capture()
        for name, variable in (
            *first.items(),
            *(self.loop.algorithm.state_variables().items() if self._compiles else ()),
        ):
            capture.add_variable(name, variable)
        return capture.variables

    def _roots(self) -> dict[str, Any]:
        loop = self.loop
        roots = {"random": global_generators(), "data_stream": loop.data_stream}
        # The library's compiled algorithms keep all their state in shared variables.
        if not self._compiles or has_state_dict(loop.algorithm) or is_users(type(loop.algorithm).__module__):
            roots["algorithm"] = loop.algorithm
        return roots | {f"extensions/{key}": extension for key, extension in by_key(loop.extensions).items()}

    def _new_capture(self, **options: Any) -> Capture:
        loop = self.loop
        return Capture([loop, loop.log, loop.status, loop.model, loop.algorithm, *loop.extensions], **options)

    def _capture(self, **options: Any) -> tuple[Capture, dict[str, Any]]:
        capture = self._new_capture(**options)
        for name, variable in self._own.items():
            capture.add_variable(name, variable)
        trees = {path: capture.tree(root, path) for path, root in self._roots().items()}
        for name, variable in self._named_variables({}).items():
            capture.add_variable(name, variable)
        return capture, trees

    def variables(self) -> dict[str, Any]:
        """The shared variables of the model and the algorithm, with those that extensions have added to it."""
        return self._named_variables(self._own)

    def description(self) -> dict[str, Any]:
        """What must be the same on every rank."""
        variables = {name: f"{x.dims} {x.dtype}" for name, x in self._own.items()}
        return {"variables": variables, "graph": self._graph, "data": json.loads(to_json(self._data))}

    def note_settings(self) -> None:
        """Note the attributes that the script has given to objects that are new to the run, before they change."""
        roots = self._roots().items()
        new = tuple(path + "." for path, root in roots if not any(root is old for old in self._noted))
        found = self._capture(noting=True)[0].settings
        self._start.settings = {p: node for p, node in found.items() if p.startswith(new)} | self._start.settings

    def survey(self) -> None:
        """Fingerprint the data and report what cannot be saved, before any training depends on it."""
        capture, _ = self._capture()
        self._data = {path: holder.fingerprint() for path, holder in capture.fingerprinted.items()} | self._data
        self._noted, self._stream = list(self._roots().values()), self.loop.data_stream
        for path, array in capture.arrays.items():
            self._start.arrays.setdefault(path, array)
        for path in capture.sequences.keys() - self._start.sequences.keys():
            self._start.sequences[path] = starting.remembered(capture.sequences[path])
        self._report(capture.problems)

    def note_finite(self) -> None:
        """Note the variables that start out finite. Some never are, such as a mask of minus infinity."""
        self._finite_at_start = {name for name, variable in self._own.items() if _finite(variable)}

    def spoilt(self, parameters: Mapping[str, Any]) -> str | None:
        """The path of a parameter that training has made NaN or infinite, if there is one."""
        return next((p for p, v in parameters.items() if p in self._finite_at_start and not _finite(v)), None)

    def _find_hyperparameters(self) -> list[str]:
        """The variables with that role, and the scalars that the step only reads."""
        if not self._own:
            return []
        from bricks.graph import ALGORITHM_BUFFER, ALGORITHM_HYPERPARAMETER, PERSISTENT, has_roles

        written = {id(variable) for variable, _ in self._updates}

        def is_constant(variable: Any) -> bool:
            plain = not has_roles(variable, [PERSISTENT, ALGORITHM_BUFFER])
            only_read = bool(written) and id(variable) not in written and variable.default_update is None
            return only_read and plain and variable.ndim == 0

        return [name for name, v in self._own.items() if has_roles(v, [ALGORITHM_HYPERPARAMETER]) or is_constant(v)]

    @cached_property
    def _graph(self) -> list[str]:
        outputs = [*self._outputs, *(value for _, value in self._updates)]
        if not outputs:
            return []
        from bricks.graph import describe

        return describe(outputs)

    def _report(self, problems: Mapping[str, str], restoring: bool = False) -> None:
        for path, reason in problems.items():
            if (key := re.sub(r"\[#?\d+\]", "[]", path)) not in self._reported:
                self._reported.add(key)
                remedy = "Create it in __init__" if restoring else "Hold plain values, list it in unsaved_attributes"
                if not restoring and path.startswith("data_stream") and reason.startswith("it is a"):
                    remedy = "If each epoch makes it anew, list it in epoch_attributes. Otherwise hold plain values"
                notify(
                    f"{path.removeprefix('extensions/')} is not {'restored' if restoring else 'saved'}: {reason}. "
                    f"{remedy}, or define state_dict and load_state_dict."
                )

    def note_epoch_start(self) -> None:
        """Remember the stream before it opens an epoch, so that resuming can open the very same one."""
        self._epoch_start, self._first_read = self._stream_now(), None

    def note_first_read(self, may_differ: bool) -> None:
        """Remember it again after ``before_epoch``. An iterator may look at its stream only when it is first read."""
        if self._first_read is None:
            self._first_read = self._stream_now() if may_differ else ({}, {})

    def _stream_now(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if getattr(self.loop.data_stream, "has_explicit_position", False):
            return {}, {}
        capture = self._new_capture(copy=True, start=self._start)
        roots = {"random": global_generators(), "data_stream": self.loop.data_stream}
        return {p: capture.tree(root, p, graphs=False) for p, root in roots.items()}, capture.arrays

    def snapshot(self, extension: Any) -> Callable[[], None]:
        """A function that undoes whatever an extension does from now on to itself, its streams and the current row."""
        capture, log = self._new_capture(copy=True, start=self._start), self.loop.log
        roots = {"random": global_generators(), "extension": extension}
        trees = {path: capture.tree(root, path) for path, root in roots.items()}
        # Such work reads parameters but does not write them, and they may be large.
        small = [v for v in capture.variables.values() if v.initialized and math.prod(v.dims) <= 1024]
        values, row = [(variable, variable.get_value()) for variable in small], dict(log.current_row)

        def undo() -> None:
            restore = Restore(capture.arrays, capture.variables, start=self._start)
            for path, root in roots.items():
                restore.value(trees[path], path, root)
            for variable, value in values:
                variable.set_value(value)
            log[log.status["iterations_done"]] = row

        return undo

    def encode_weights(self, parameters: Mapping[str, Any]) -> Contents:
        for variable in parameters.values():
            variable.require_initialized()
        return {path: path for path in parameters}, {}, {p: v.get_value(borrow=True) for p, v in parameters.items()}

    def encode(self, parameters: Mapping[str, Any], pending: PendingEvent | None) -> Contents:
        loop = self.loop
        capture, trees = self._capture(start=self._start)
        state: dict[str, Any] = {"objects": trees, "epoch": None, "pending": None, "replaced": self._replaced(capture)}
        if loop.status["epoch_started"] and loop.epoch_iterator is not None:
            position = capture.tree(loop.epoch_iterator.state_dict(), "epoch_iterator")
            state["epoch"] = {"start": self._epoch_start[0], "position": position}
            state["epoch"]["first_read"] = self._first_read and self._first_read[0]
        if pending is not None:
            state["pending"] = capture.tree((pending.callback, pending.arguments, pending.extensions), "pending")
        # A setting that still has its starting value is configuration, which the script may change.
        unchanged = {p: node for p, node in self._start.settings.items() if capture.settings.get(p) == node}
        state["settings"] = starting.outermost(unchanged)
        state["own_variables"] = list(self._own)
        state["seconds"] = [loop.profile.read_data, loop.profile.train]
        names = {path: VARIABLES + capture.add_variable(path, variable) for path, variable in parameters.items()}
        for variable in (*self._own.values(), *parameters.values()):
            variable.require_initialized()
        arrays = {VARIABLES + name: v.get_value(borrow=True) for name, v in capture.variables.items() if v.initialized}
        arrays |= {_STARTING + name: value for name, value in self._hyperparameters.items()} | capture.arrays
        if state["epoch"]:
            arrays |= {_EPOCH + name: array for name, array in self._epoch_start[1].items()}
        if state["epoch"] and self._first_read:
            arrays |= {_FIRST_READ + name: array for name, array in self._first_read[1].items()}
        members = {
            "state.json": to_json(state),
            "fingerprints.json": to_json({"graph": self._graph, "data": self._data}),
        }
        members |= self._log.members(loop.log, loop.status, loop.log.oldest_change(_LOG_READER))
        self._report(capture.problems | self._log.problems)
        return names, members, arrays

    def _replaced(self, capture: Capture) -> bool:
        """Whether the run now reads a stream that the script does not build. Other changed data joins the problems."""
        replaced = self._stream is not None and self.loop.data_stream is not self._stream
        for path, holder in capture.fingerprinted.items():
            if path not in self._data or has_state_dict(holder) or path in capture.rearranged:
                continue
            saved = {"batch size": None}
            if {**holder.fingerprint(), **saved} != {**self._data[path], **saved}:
                if path.startswith("data_stream") and isinstance(holder, IterationScheme) and is_ours(holder):
                    replaced = True
                else:
                    capture.problems[path] = "its data has changed since the run began"
        if replaced and _REPLACED not in self._reported:
            self._reported.add(_REPLACED)
            notify(
                f"This save cannot be resumed exactly, because {_REPLACED}. Keep one stream, and change the "
                "attributes of its transformers or of a scheme of your own."
            )
        return replaced

    def differences(self, saved: SavedRun) -> list[str]:
        """What makes this a different run from the saved one."""
        values, own = saved.variables, saved.state["own_variables"]
        found = [f"{name} is in the checkpoint but not in the script" for name in own if name not in self._own]
        found += [f"{name} is in the script but not in the checkpoint" for name in self._own if name not in values]
        for name, variable in self._capture()[0].variables.items():
            if name in values and not saved.archive.fits(values[name], variable):
                was = saved.archive.stored[values[name]]
                found.append(f"{name} was {was.shape} {was.dtype} and is {variable.dims} {variable.dtype}")
        return (
            found + self._all_data_differences(saved, "") + graph_differences(saved.fingerprints["graph"], self._graph)
        )

    def stream_differences(self, saved: SavedRun) -> list[str]:
        """What makes the training data differ from the saved run's."""
        return self._all_data_differences(saved, "data_stream")

    def _all_data_differences(self, saved: SavedRun, under: str) -> list[str]:
        paths = [path for path in saved.fingerprints["data"] if path.startswith(under)]
        found = [difference for path in paths for difference in self._data_differences(saved, path)]
        roots = tuple(path + "." for path in self._roots() if path.startswith(under))
        for path, node in saved.state["settings"].items():
            if starting.is_data(node) and path.startswith(roots) and self._start.settings.get(path) != node:
                found.append(f"{path.removeprefix('extensions/')} holds other values (is it drawn without a seed?)")
        if saved.state.get("replaced"):
            found.append(f"{_REPLACED}, which a checkpoint cannot do again (do that in on_resumption)")
        return found

    def _data_differences(self, saved: SavedRun, path: str) -> list[str]:
        where = path.removeprefix("extensions/")
        if path not in self._data:
            return [f"{where} is gone: the stream is built differently"] if path.startswith("data_stream") else []
        return data_differences(where, saved.fingerprints["data"][path], json.loads(to_json(self._data[path])))

    def restore(self, saved: SavedRun, *, quiet: bool = False) -> PendingEvent | None:
        """Put everything back, and return the event that was cut short, if any."""
        loop, state = self.loop, saved.state
        variables = self._capture()[0].variables
        now = self._start.settings
        edited = {p: node for p, node in state["settings"].items() if now.get(p, node) != node}
        # Such as an unseeded projection or a vocabulary made from a set, with which the model has been trained.
        kept = [p for p, node in edited.items() if p.startswith("data_stream") and starting.is_saved_table(node)]
        edited = {p: node for p, node in edited.items() if p not in kept}
        changes = {p.removeprefix("extensions/"): (_shown(node), _shown(now[p])) for p, node in edited.items()}
        self.restore_log(saved)
        self._restore_epoch(saved, variables, edited)
        restore, roots = Restore(saved.arrays, variables, edited, start=self._start), self._roots()
        for path, tree in state["objects"].items():
            if path in roots and not (path == "data_stream" and state.get("replaced")):
                restore.value(tree, path, roots[path])
        # Looked up again, because load_state_dict may have made new ones.
        changes |= self._restore_variables(saved, self._capture()[0].variables, restore.problems)
        if not quiet:
            self._report(restore.problems, restoring=True)
            for path in kept:
                notify(f"The script gives {path} other values now, but the checkpoint's stay. Set it in on_resumption.")
            for name, (before, now) in changes.items():
                notify(f"{name} is now {now!r}, as the script sets it, instead of {before!r}.")
            if changes:
                loop.log.current_row["hyperparameters_changed"] = changes
        return state["pending"] and PendingEvent(*restore.value(state["pending"], "pending"))

    def restore_log(self, saved: SavedRun) -> None:
        """Put back the log, the status and the times."""
        log, profile = self.loop.log, self.loop.profile
        log.restore(saved.log)
        log.oldest_change(_LOG_READER)
        self._log = LogEncoder(saved.log)
        profile.elapsed, (profile.read_data, profile.train) = saved.manifest["seconds"], saved.state["seconds"]

    def restore_position(self, saved: SavedRun) -> None:
        """Put back only what decides the batches to come."""
        self._restore_epoch(saved, {}, {})
        restore, roots = Restore(saved.arrays, start=self._start), self._roots()
        for path in ("random",) if saved.state.get("replaced") else ("random", "data_stream"):
            restore.value(saved.state["objects"][path], path, roots[path])
        # The saved epoch may have no batch left, which is not the fault of an epoch that has none at all.
        self.loop.status.update(epoch_started=self.loop.epoch_iterator is not None, received_first_batch=True)

    def _restore_epoch(self, saved: SavedRun, variables: Mapping[str, Any], edited: Mapping[str, Any]) -> None:
        loop, epoch = self.loop, saved.state["epoch"]
        loop.epoch_iterator = None
        if len(saved.state["objects"]["random"]) > len(global_generators()):
            with suppress(ImportError):  # The run had loaded it by then, and its generator needs its state back.
                importlib.import_module("torch")
        if epoch is None:
            return
        if self.stream_differences(saved):
            notify("The training data differs, so the epoch that was under way starts again.")
            return

        def put_back(trees: Mapping[str, Any], prefix: str) -> None:
            restore, roots = Restore(saved.under(prefix), variables, edited, start=self._start), self._roots()
            for path, tree in trees.items():
                restore.value(tree, path, roots[path])

        put_back(epoch["start"], _EPOCH)
        loop.open_epoch()
        if (first_read := epoch.get("first_read", {})) is not None:
            put_back(first_read, _FIRST_READ)
            self.note_first_read(may_differ=bool(first_read))
        position = Restore(saved.arrays).value(epoch["position"], "epoch_iterator")
        try:
            loop.epoch_iterator.load_state_dict(position)
        except KeyError as error:
            raise CheckpointError(
                f"The position in {saved.archive.name} is for a stream of other stages than the script's (it lacks "
                f"{error}). Build the stream as it was at the save."
            ) from error

    def _restore_variables(
        self, saved: SavedRun, variables: Mapping[str, Any], problems: dict[str, str]
    ) -> dict[str, tuple[Any, Any]]:
        starting, changes = saved.under(_STARTING), {}
        owners = tuple(path + mark for path in self._roots() for mark in "./")
        for name, array in saved.variables.items():
            now = self._hyperparameters.get(name)
            if name not in variables:
                if name.startswith(owners):
                    problems[name] = "the script has not made this shared variable yet"
            elif now is not None and name in starting and now.tobytes() != starting[name].tobytes():
                variables[name].set_value(now)
                changes[name] = (_plain(saved.archive.array(array)), _plain(now))
            elif saved.archive.fits(array, variables[name]):
                saved.archive.load_into(array, variables[name])
        return changes


def _shown(setting: Any) -> Any:
    return f"values with checksum {setting['checksum']}" if starting.is_summary(setting) else Restore().value(setting)


def _plain(array: np.ndarray) -> Any:
    return float(str(array)) if array.ndim == 0 and array.dtype.kind == "f" else array.tolist()


def _finite(variable: Any) -> bool:
    values = variable.get_value(borrow=True).reshape(-1)
    return all(np.isfinite(values[start : start + (1 << 17)]).all() for start in range(0, values.size, 1 << 17))
