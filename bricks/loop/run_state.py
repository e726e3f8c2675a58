"""The whole state of a run: capturing it from the main loop's objects, and putting it back."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bricks.loop.events import PendingEvent, by_key
from bricks.loop.team import Team, digest
from bricks.serialization.archive import Archive, to_json
from bricks.serialization.capture import Capture
from bricks.serialization.fingerprints import data_differences, graph_differences
from bricks.serialization.kinds import global_generators, has_state_dict, is_users
from bricks.serialization.launch import run_manifest
from bricks.serialization.logs import LogEncoder, StoredLog
from bricks.serialization.messages import notify
from bricks.serialization.restore import Restore

if TYPE_CHECKING:
    from bricks.loop.main_loop import MainLoop

_VARIABLES, _STARTING, _EPOCH = "variables/", "starting/", "epoch/"
_RANKS = "ranks/"
_LOG_READER = "checkpoint"
#: What a file holds: the name of each parameter's array, the encoded members, and all arrays.
Contents = tuple[dict[str, str], dict[str, bytes], dict[str, np.ndarray]]


@dataclass(frozen=True)
class SavedRun:
    """A checkpoint that has been verified. Its shared variables stay in the open ``archive`` until they are needed."""

    archive: Archive
    manifest: dict[str, Any]
    state: dict[str, Any]
    fingerprints: dict[str, Any]
    arrays: dict[str, np.ndarray]
    log: StoredLog
    #: What the names start with of the arrays that take the place of rank 0's.
    prefix: str = ""

    @classmethod
    def read(cls, archive: Archive) -> SavedRun:
        manifest, state, prints = run_manifest(archive), archive.json("state.json"), archive.json("fingerprints.json")
        archive.verify_arrays()
        arrays = archive.arrays(name for name in archive.stored if not name.startswith((_VARIABLES, _RANKS)))
        saved = cls(archive, manifest, state, prints, arrays, StoredLog.read(archive))
        archive.keep_open()
        return saved

    def of_rank(self, rank: int) -> SavedRun:
        """The run as it was on one of the other ranks that saved it."""
        prefix, archive = f"{_RANKS}{rank}/", self.archive
        names = [
            name for name in archive.stored if name.startswith(prefix) and not name.startswith(prefix + _VARIABLES)
        ]
        arrays = self.arrays | {name.removeprefix(prefix): archive.array(name) for name in names}
        return replace(self, state=archive.json(f"{prefix}state.json"), arrays=arrays, prefix=prefix)

    @property
    def variables(self) -> dict[str, str]:
        """The array of each shared variable."""
        starts = dict.fromkeys([_VARIABLES, self.prefix + _VARIABLES])
        return {name.removeprefix(s): name for s in starts for name in self.archive.stored if name.startswith(s)}

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}


def with_other_ranks(contents: Contents, team: Team) -> Contents:
    """On rank 0, its contents and whatever differs on each other rank. Those call this too."""
    names, members, arrays = contents
    digests = {name: digest(array) for name, array in arrays.items()}
    first = team.from_first(digests)
    own = {name: array for name, array in arrays.items() if digests[name] != first.get(name)}
    for rank, (state, differing) in enumerate(team.collect((members["state.json"], own))[1:], 1):
        members = members | {f"{_RANKS}{rank}/state.json": state}
        arrays = arrays | {f"{_RANKS}{rank}/{name}": array for name, array in differing.items()}
    return names, members, arrays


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
        self._settings: dict[str, Any] = {}
        self._data: dict[str, Any] = {}
        self._epoch_start: tuple[dict[str, Any], dict[str, np.ndarray]] = {}, {}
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

    def _new_capture(self, *, copy: bool = False) -> Capture:
        loop = self.loop
        return Capture([loop, loop.log, loop.status, loop.model, loop.algorithm, *loop.extensions], copy=copy)

    def _capture(self) -> tuple[Capture, dict[str, Any]]:
        capture = self._new_capture()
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
        self._settings = self._capture()[0].settings | self._settings

    def survey(self) -> None:
        """Fingerprint the data and report what cannot be saved, before any training depends on it."""
        capture, _ = self._capture()
        self._data = {path: holder.fingerprint() for path, holder in capture.fingerprinted.items()} | self._data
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
                notify(
                    f"{path.removeprefix('extensions/')} is not {'restored' if restoring else 'saved'}: {reason}. "
                    f"{remedy}, or define state_dict and load_state_dict."
                )

    def note_epoch_start(self) -> None:
        """Remember the stream before it opens an epoch, so that resuming can open the very same one."""
        if getattr(self.loop.data_stream, "has_explicit_position", False):
            self._epoch_start = {}, {}
            return
        capture = self._new_capture(copy=True)
        roots = {"random": global_generators(), "data_stream": self.loop.data_stream}
        self._epoch_start = {p: capture.tree(root, p, graphs=False) for p, root in roots.items()}, capture.arrays

    def snapshot(self, extension: Any) -> Callable[[], None]:
        """A function that undoes whatever an extension does from now on to itself, its streams and the current row."""
        capture, log = self._new_capture(copy=True), self.loop.log
        roots = {"random": global_generators(), "extension": extension}
        trees = {path: capture.tree(root, path) for path, root in roots.items()}
        # Such work reads parameters but does not write them, and they may be large.
        small = [v for v in capture.variables.values() if v.initialized and math.prod(v.dims) <= 1024]
        values, row = [(variable, variable.get_value()) for variable in small], dict(log.current_row)

        def undo() -> None:
            restore = Restore(capture.arrays, capture.variables)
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
        capture, trees = self._capture()
        for path, holder in capture.fingerprinted.items():
            if path in self._data and not has_state_dict(holder) and holder.fingerprint() != self._data[path]:
                capture.problems[path] = "its data has changed since the run began"
        state: dict[str, Any] = {"objects": trees, "epoch": None, "pending": None}
        if loop.status["epoch_started"] and loop.epoch_iterator is not None:
            position = capture.tree(loop.epoch_iterator.state_dict(), "epoch_iterator")
            state["epoch"] = {"start": self._epoch_start[0], "position": position}
        if pending is not None:
            state["pending"] = capture.tree((pending.callback, pending.arguments, pending.extensions), "pending")
        # A setting that still has its starting value is configuration, which the script may change.
        state["settings"] = {p: node for p, node in self._settings.items() if capture.settings.get(p) == node}
        state["own_variables"] = list(self._own)
        state["seconds"] = [loop.profile.read_data, loop.profile.train]
        names = {path: _VARIABLES + capture.add_variable(path, variable) for path, variable in parameters.items()}
        for variable in (*self._own.values(), *parameters.values()):
            variable.require_initialized()
        arrays = {_VARIABLES + name: v.get_value(borrow=True) for name, v in capture.variables.items() if v.initialized}
        arrays |= {_STARTING + name: value for name, value in self._hyperparameters.items()} | capture.arrays
        if state["epoch"]:
            arrays |= {_EPOCH + name: array for name, array in self._epoch_start[1].items()}
        members = {
            "state.json": to_json(state),
            "fingerprints.json": to_json({"graph": self._graph, "data": self._data}),
        }
        members |= self._log.members(loop.log, loop.status, loop.log.oldest_change(_LOG_READER))
        self._report(capture.problems | self._log.problems)
        return names, members, arrays

    def differences(self, saved: SavedRun) -> list[str]:
        """What makes this a different run from the saved one."""
        values, own = saved.variables, saved.state["own_variables"]
        found = [f"{name} is in the checkpoint but not in the script" for name in own if name not in self._own]
        found += [f"{name} is in the script but not in the checkpoint" for name in self._own if name not in values]
        for name, variable in self._capture()[0].variables.items():
            if name in values and not saved.archive.fits(values[name], variable):
                was = saved.archive.stored[values[name]]
                found.append(f"{name} was {was.shape} {was.dtype} and is {variable.dims} {variable.dtype}")
        for path in saved.fingerprints["data"]:
            found += self._data_differences(saved, path)
        return found + graph_differences(saved.fingerprints["graph"], self._graph)

    def stream_differences(self, saved: SavedRun) -> list[str]:
        """What makes the training data differ from the saved run's."""
        paths = [path for path in saved.fingerprints["data"] if path.startswith("data_stream")]
        return [difference for path in paths for difference in self._data_differences(saved, path)]

    def _data_differences(self, saved: SavedRun, path: str) -> list[str]:
        where = path.removeprefix("extensions/")
        if path not in self._data:
            return [f"{where} is gone: the stream is built differently"] if path.startswith("data_stream") else []
        return data_differences(where, saved.fingerprints["data"][path], json.loads(to_json(self._data[path])))

    def restore(self, saved: SavedRun, *, quiet: bool = False) -> PendingEvent | None:
        """Put everything back, and return the event that was cut short, if any."""
        loop, state = self.loop, saved.state
        variables = self._capture()[0].variables
        edited = {p: node for p, node in state["settings"].items() if self._settings.get(p, node) != node}
        changes = {
            path.removeprefix("extensions/"): (Restore().value(node), Restore().value(self._settings[path]))
            for path, node in edited.items()
        }
        self.restore_log(saved)
        self._restore_epoch(saved, variables, edited)
        restore, roots = Restore(saved.arrays, variables, edited), self._roots()
        for path, tree in state["objects"].items():
            if path in roots:
                restore.value(tree, path, roots[path])
        # Looked up again, because load_state_dict may have made new ones.
        changes |= self._restore_variables(saved, self._capture()[0].variables, restore.problems)
        if not quiet:
            self._report(restore.problems, restoring=True)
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
        restore, roots = Restore(saved.arrays), self._roots()
        for path in ("random", "data_stream"):
            restore.value(saved.state["objects"][path], path, roots[path])
        # The saved epoch may have no batch left, which is not the fault of an epoch that has none at all.
        self.loop.status.update(epoch_started=self.loop.epoch_iterator is not None, received_first_batch=True)

    def _restore_epoch(self, saved: SavedRun, variables: Mapping[str, Any], edited: Mapping[str, Any]) -> None:
        loop, epoch = self.loop, saved.state["epoch"]
        loop.epoch_iterator = None
        if epoch is None:
            return
        if self.stream_differences(saved):
            notify("The training data differs, so the epoch that was under way starts again.")
            return
        restore, roots = Restore(saved.under(_EPOCH), variables, edited), self._roots()
        for path, tree in epoch["start"].items():
            restore.value(tree, path, roots[path])
        loop.open_epoch()
        position = Restore(saved.arrays).value(epoch["position"], "epoch_iterator")
        loop.epoch_iterator.load_state_dict(position)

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


def _plain(array: np.ndarray) -> Any:
    return float(str(array)) if array.ndim == 0 and array.dtype.kind == "f" else array.tolist()


def _finite(variable: Any) -> bool:
    values = variable.get_value(borrow=True).reshape(-1)
    return all(np.isfinite(values[start : start + (1 << 17)]).all() for start in range(0, values.size, 1 << 17))
