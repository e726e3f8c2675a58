"""Starts a run from a file."""

from __future__ import annotations

import os
from typing import Any

from bricks.extensions.base import TrainingExtension
from bricks.extensions.checkpoint import absolute_path
from bricks.loop import LoadSource
from bricks.serialization import CheckpointError, load_parameters
from bricks.serialization.archive import has_save
from bricks.serialization.launch import current_script
from bricks.serialization.messages import notify


class Load(TrainingExtension):
    """Gives the model the parameters in a checkpoint or weight file, before training: ``Load("pretrained.bricks")``.

    ``load_log`` also takes the log and the counters, and ``load_iteration_state`` the position in the data. With both,
    the whole state is restored, step rules and extensions included. ``strict=False`` loads what fits and reports the
    rest, as fine-tuning needs.

    A missing file is an error, unless the run's own ``Checkpoint`` saves there. A run that is resumed loads nothing.
    """

    unsaved_attributes = ("load_source",)

    def __init__(
        self,
        path: str | os.PathLike[str],
        load_iteration_state: bool = False,
        load_log: bool = False,
        *,
        strict: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.load_source = LoadSource(absolute_path(path, self), bool(load_log), bool(load_iteration_state), not strict)

    @property
    def path(self) -> str:
        """The file. If an earlier loop of a resumed script saved it, this is where that loop's files really are."""
        return str(current_script().moved.get(self.load_source.path, self.load_source.path))

    def before_training(self) -> None:
        loop, source, path = self.main_loop, self.load_source, absolute_path(self.path, self)
        if loop.resumption is not None and loop.resumption.whole:
            return
        if not has_save(path):
            if not loop.saves_to(path):
                raise CheckpointError(f"{self.name} finds no file at {path}. Check the path, or leave it out.")
            notify(f"There is no {path} yet, so the run starts afresh.")
            return
        if loop.resumption is None and (source.log or source.position):
            raise ValueError(f"{self.name} can load a log or an iteration state only at a loop's first run().")
        if not hasattr(loop.model, "set_parameter_values"):
            raise ValueError(f"{self.name} needs the parameters' paths. Pass model=Model(cost) to MainLoop.")
        try:
            loop.model.set_parameter_values(load_parameters(path), strict=not source.allow_changes)
        except ValueError as error:
            error.add_note(f"{self.name} was reading {path}.")
            raise
