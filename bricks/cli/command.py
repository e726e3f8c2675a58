"""Parses the command line and runs a subcommand."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bricks", description="Work with the checkpoints of training runs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    resume = commands.add_parser(
        "resume",
        help="continue a run from its checkpoint",
        usage="%(prog)s [options] FILE [-- ARGUMENT ...]",
        description="Run the script that wrote FILE again, and continue its run from there. "
        "Arguments after -- are passed to the script, after the recorded ones.",
        epilog="Exit status: that of the script; 1 if FILE cannot be resumed; 130 or 143 after SIGINT or SIGTERM.",
    )
    resume.add_argument("file", metavar="FILE", help="a checkpoint, such as run.bricks")
    resume.add_argument("--script", metavar="PATH", help="the script to run, if it has been edited or moved")
    resume.add_argument("--allow-changes", action="store_true", help="accept a different graph or dataset")
    resume.add_argument("--replace-arguments", action="store_true", help="drop the script's recorded arguments")
    resume.set_defaults(run=_resume)
    return parser


def _resume(options: argparse.Namespace, passed_on: list[str]) -> None:
    from bricks.serialization import continue_training

    continue_training(
        options.file,
        passed_on,
        script=options.script,
        allow_changes=options.allow_changes,
        replace_arguments=options.replace_arguments,
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    end = words.index("--") if "--" in words else len(words)
    options = _parser().parse_args(words[:end])

    from bricks.serialization import CheckpointError

    try:
        options.run(options, words[end + 1 :])
    except CheckpointError as error:
        print(f"bricks: {error}", file=sys.stderr)
        return 1
    return 0
