"""omline train: a detector from labelled heads."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from appliance.errors import UsageError
from convert.training.recipe import FINE_TUNE_RATE, SCRATCH_RATE, SHIPPED, Recipe

MOST_NOTES = 2500
"""Characters. The rest of the card's provenance is the command and the figures."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder of labelled heads, or of exported slices with their boxes")
    task = parser.add_mutually_exclusive_group(required=True).add_argument
    task("--out", type=Path, metavar="MODEL.onnx", help="train this model; the same command resumes a stopped run")
    task("--export-slices", type=Path, metavar="DIR", help="write the scans as pictures, to draw boxes in LabelImg")
    task("--compare", action="store_true", help="train five YOLO families from scratch, and print a table")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--from", dest="start", metavar="MODEL", help=f"fine-tune this model; `{SHIPPED}` is the built-in one")
    start("--scale", choices=tuple("nsmlx"), default="n", help="the size of YOLOv8 from scratch (default: n)")
    add("--planes", type=_whole(0, 10**9), default=60_000, metavar="N", help="for the detector (default: %(default)s)")
    add(
        "--patches",
        type=_whole(0, 10**9),
        metavar="N",
        help="for each refiner (default: as --planes; 0 for boxes, or if the model of --from has none)",
    )
    add("--batch", type=_whole(2, 4096), default=32, metavar="N", help="planes a step (default: %(default)s)")
    add("--learning-rate", type=_rate, metavar="R", help=f"default: {SCRATCH_RATE}, or {FINE_TUNE_RATE} with --from")
    add("--seed", type=_whole(0, 2**32), default=0, metavar="N", help="default: 0")
    add("--device", choices=("auto", "cuda", "cpu"), default="auto", help="auto (the default) takes a GPU if it can")
    add("--threads", type=_whole(1, 1024), default=len(os.sched_getaffinity(0)), metavar="N", help="default: all cores")
    add("--same-patient", nargs="+", action="append", default=[], metavar="NAME", help="heads of one patient")
    add("--hold-out", nargs="+", action="extend", default=[], metavar="NAME", help="heads to mark as validation")
    add("--notes", default="", metavar="TEXT", help="for the model's card: the data, its credits, known limits")


def run(arguments: argparse.Namespace) -> int:
    if arguments.export_slices:
        if arguments.hold_out:
            raise UsageError("--hold-out belongs to the command that trains on the slices, not to their export")
        from convert.labelimg.export import export_slices

        print(export_slices(arguments.data, arguments.export_slices, arguments.same_patient))
        return 0
    _check(arguments)
    recipe = _recipe(arguments)

    from convert.training.run import choose_device, train

    device = choose_device(arguments.device, arguments.threads)
    if arguments.compare:
        from convert.training.families import compare_families

        print(compare_families(arguments.data, recipe, device))
        return 0
    try:
        report = train(arguments.data, arguments.out, recipe, device, arguments.notes)
    except KeyboardInterrupt:
        print("omline: stopped; the same command goes on from the last checkpoint", file=sys.stderr)
        raise
    print(f"{report}\nThe model is {arguments.out}; give it to `align` or `serve` as --model.")
    return 0


def _check(arguments: argparse.Namespace) -> None:
    """Whatever can be refused is refused before the long part."""
    if arguments.compare and arguments.start:
        raise UsageError("--compare trains from scratch, so it takes no --from")
    if not (arguments.planes or (arguments.start and arguments.patches)):
        raise UsageError("--planes 0 trains only the refiners, so it needs --from and --patches")
    if len(arguments.notes) + len(str([arguments.same_patient, arguments.hold_out])) > MOST_NOTES:
        raise UsageError(f"--notes and the names of heads go into the card, which holds {MOST_NOTES} characters")
    if out := arguments.out:
        if out.suffix != ".onnx":
            raise UsageError(f"--out names the model file, so it must end in .onnx, as in {out / 'site.onnx'}")
        if taken := [path for path in (out, out.with_suffix(".pt")) if path.exists()]:
            raise UsageError(f"{taken[0]} exists; choose another --out, or remove it")
    if not (find_spec("torch") and find_spec("ultralytics")):
        raise UsageError("training needs PyTorch and ultralytics: install omline with its extra, omline[train]")


def _recipe(arguments: argparse.Namespace) -> Recipe:
    from engines.model import SHIPPED_MODEL

    start = SHIPPED_MODEL if arguments.start == SHIPPED else Path(arguments.start) if arguments.start else None
    rate = arguments.learning_rate or (FINE_TUNE_RATE if start else SCRATCH_RATE)
    groups = tuple(map(tuple, arguments.same_patient))
    budget = arguments.planes, arguments.patches, arguments.batch
    return Recipe(start, arguments.scale, *budget, rate, arguments.seed, groups, tuple(arguments.hold_out))


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 < rate < 1:
        raise argparse.ArgumentTypeError("must be a number between 0 and 1, such as 0.0001")
    return rate
