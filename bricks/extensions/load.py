"""Starts a run from a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from bricks.core.renaming import Exclusion, Renaming
from bricks.extensions.base import TrainingExtension
from bricks.extensions.checkpoint import absolute_path
from bricks.loop import LoadSource
from bricks.serialization import CheckpointError, load_parameters
from bricks.serialization.archive import has_save, manifest_at, open_archive
from bricks.serialization.launch import current_script
from bricks.serialization.messages import notify


class Load(TrainingExtension):
    """Gives the model the parameters in any file that ``load_parameters`` reads: ``Load("pretrained.bricks")``.

    ``load_log`` also takes the log and the counters, and ``load_iteration_state`` the position in the data. With both,
    the whole state is restored, step rules and extensions included.

    For fine-tuning, ``strict=False`` loads the paths that match and reports the rest. ``rename`` maps the file's paths
    as in ``load_parameters``, and the model's paths in ``exclude`` are left as they are.

    A missing file is an error, unless the run's own ``Checkpoint`` saves there. A run that is resumed loads nothing.
    """

    unsaved_attributes = ("load_source", "rename", "exclude")

    def __init__(
        self,
        path: str | os.PathLike[str],
        load_iteration_state: bool = False,
        load_log: bool = False,
        *,
        strict: bool = True,
        rename: Renaming = None,
        exclude: Exclusion = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if load_iteration_state and load_log and (rename or exclude):
            raise ValueError("rename and exclude are for loading parameters, not the whole state of a run.")
        self.rename, self.exclude = rename, exclude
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
        if (
            not (self.rename or self.exclude)
            and manifest_at(path)
            and _load_in_place(path, loop.model.get_persistent_dict())
        ):
            return
        try:
            values = load_parameters(path, rename=self.rename)
            loop.model.set_parameter_values(values, strict=not source.allow_changes, exclude=self.exclude)
        except ValueError as error:
            error.add_note(f"{self.name} was reading {path}.")
            raise


def _load_in_place(path: Path, variables: dict[str, Any]) -> bool:
    """If a run's file holds exactly these variables, load them without a second copy in memory."""
    with open_archive(path) as archive:
        names = archive.manifest["parameters"]
        if names.keys() != variables.keys() or not all(archive.fits(names[key], v) for key, v in variables.items()):
            return False
        archive.verify_arrays(names.values())
        for key, variable in variables.items():
            archive.load_into(names[key], variable)
    return True
