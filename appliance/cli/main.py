"""Entry point: picks the subcommand and turns every failure into one line and an exit status."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from appliance import __version__
from appliance.errors import UsageError, internal_fault
from engines.errors import EngineError, ModelError

COMMANDS = {
    "demo": "run a tilted synthetic head through the watched folder",
    "align": "straighten every head CT series found under some paths",
    "serve": "watch an inbox and publish to an outbox",
    "status": "show the service's queue, recent results and health",
    "doctor": "check folders, disk, GPU, engine, OpenGL and PACS",
    "retry": "queue a job again",
    "convert": "turn a trained YOLOv8 into ONNX and an FP16 TensorRT engine",
    "train": "train a detector on labelled heads",
    "evaluate": "measure accuracy on labelled heads",
    "bench": "measure latency through the real service",
}
"""Each is a module beside this one, with `add_arguments(parser)` and `run(arguments) -> exit status`."""

EXIT_FAULT, EXIT_USAGE, EXIT_NOT_ALIGNED, EXIT_INTERRUPTED = 1, 2, 3, 130


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command's module is imported, so that `--help` and `status` start at once."""
    parser = argparse.ArgumentParser(prog="omline", description="Straightens head CT scans to the orbitomeatal line.")
    parser.add_argument("--version", action="version", version=f"omline {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"appliance.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # omline's matrices are tiny, and idle BLAS threads spin on the cores that resampling needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # For the workers: each job starts threads, and with a heap each they would hoard several jobs' freed memory.
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")
    words = sys.argv[1:] if argv is None else list(argv)
    arguments = build_parser(words[0] if words else None).parse_args(words)
    try:
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (UsageError, ModelError) as error:
        return _fail(str(error), EXIT_USAGE)
    except (EngineError, OSError) as error:
        return _fail(str(error), EXIT_FAULT)
    except Exception as error:
        if os.environ.get("OMLINE_DEBUG"):
            raise
        return _fail(internal_fault(error), EXIT_FAULT)


def _fail(message: str, status: int) -> int:
    print("omline:", " ".join(message.split()), file=sys.stderr)
    return status
