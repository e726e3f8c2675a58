"""Parses the command line and runs a subcommand."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

_STATUS = "Exit status: 0 on success; 1 if a file cannot be read or written; 2 for a mistake in the command line."


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a positive number of seconds, not {text}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    from bricks import __version__

    parser = argparse.ArgumentParser(
        prog="bricks",
        description="Resume training runs, look at them, and check this machine.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"bricks {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)

    def command(name: str, help: str, description: str, epilog: str = _STATUS, **more: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=help, description=description, epilog=epilog, **more)

    resume = command(
        "resume",
        "continue a run from its checkpoint",
        "Run the script that wrote FILE again, and continue its run from there. "
        "Arguments after -- are passed to the script, after the recorded ones.",
        "Exit status: that of the script; 1 if FILE cannot be resumed; 130 or 143 after SIGINT or SIGTERM.",
        usage="%(prog)s [options] FILE [-- ARGUMENT ...]",
    )
    resume.add_argument("file", metavar="FILE", help="a checkpoint, such as run.bricks")
    resume.add_argument("--script", metavar="PATH", help="the script to run, if it has been edited or moved")
    resume.add_argument("--allow-changes", action="store_true", help="accept a different graph or dataset")
    resume.add_argument("--replace-arguments", action="store_true", help="drop the script's recorded arguments")

    inspect = command(
        "inspect",
        "show a run's status, parameters and records",
        "Verify FILE, and show how its run stands, its parameters, and the latest, lowest and highest value of each "
        "record. The run may be training.",
    )
    inspect.add_argument("file", metavar="FILE", type=Path, help="a checkpoint or a weight file")
    inspect.add_argument("--json", action="store_true", help="print one JSON object")

    plot = command(
        "plot",
        "draw the records of one or more runs",
        "Draw records against iterations, with a panel for each record and a line for each run. "
        "For example: bricks plot a.bricks b.bricks -r '*_cost' --watch",
    )
    plot.add_argument("files", metavar="FILE", type=Path, nargs="+", help="a checkpoint; its run may be training")
    plot.add_argument(
        "-r",
        "--record",
        metavar="NAME",
        dest="records",
        action="append",
        help="a record, or a pattern such as '*_cost' for several in one panel; may be repeated (default: all numbers)",
    )
    plot.add_argument(
        "-o", "--output", metavar="PATH", type=Path, default="plot.png", help=".png, .svg or .pdf (default: plot.png)"
    )
    plot.add_argument("--log-y", action="store_true", help="use a logarithmic scale for the values")
    plot.add_argument("--watch", action="store_true", help="draw again whenever a run has moved on, until Ctrl-C")
    plot.add_argument(
        "--interval", metavar="SECONDS", type=_seconds, default=5.0, help="how often --watch looks (default: 5)"
    )

    export = command(
        "export",
        "write a run's weights or log in another format",
        "Write the weights of FILE to .safetensors, .npz or .bricks, or its log to .csv or .jsonl.",
    )
    export.add_argument("file", metavar="FILE", type=Path, help="a checkpoint or a weight file")
    export.add_argument("output", metavar="OUTPUT", type=Path, help="the file to write; its suffix says what it holds")

    command(
        "doctor",
        "check the compiler, processor, threads, cache and GPU",
        "Show what Bricks finds on this machine, and compile and run a small function.",
        "Exit status: 0 if the chosen back end works, and 1 if not.",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    end = words.index("--") if "--" in words and words[0] == "resume" else len(words)
    parser = _parser()
    known, unknown = parser.parse_known_args(words[:end])
    options = vars(known)
    name = options.pop("command")
    if unknown:
        hint = ". Arguments for the script go after --, as in: bricks resume FILE -- --epochs 5"
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint if name == 'resume' else ''}")

    from bricks.serialization import CheckpointError, continue_training

    # Any other error of a resumed script is the script's own, and keeps its traceback.
    expected = CheckpointError if name == "resume" else (CheckpointError, OSError, ModuleNotFoundError)
    try:
        if name == "resume":
            continue_training(options.pop("file"), words[end + 1 :], **options)
            return 0
        return getattr(import_module(f"bricks.cli.{name}"), name)(**options) or 0
    except expected as error:
        print(f"bricks: {error}", file=sys.stderr)
        return 1
