"""`omline evaluate`: accuracy on labelled heads."""

import argparse
from pathlib import Path

from appliance.cli.options import add_job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder of labelled heads")
    add_job_options(parser)
    parser.add_argument(
        "--split",
        choices=("test", "validation", "train", "all"),
        default="test",
        help="the patients to measure on (default: test)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write evaluation.json and the curves")
    parser.add_argument("--no-boxes", action="store_true", help="leave out the paper's detection metrics")
    parser.add_argument("--stress", type=count, default=0, metavar="CASES", help="also run this many hard cases")
    parser.add_argument("--poses", type=count, default=0, help="also re-pose each thin head this many times")
    parser.add_argument("--precision", action="store_true", help="also compare FP16 with FP32 arithmetic")
    parser.add_argument("--seed", type=count, default=0)


def count(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    from convert.evaluation.run import Plan, choose_heads, evaluate
    from engines.choose import open_engine

    heads = choose_heads(arguments.data, arguments.split)
    plan = Plan(
        method=arguments.method or "refined",
        boxes=not arguments.no_boxes,
        stress_cases=arguments.stress,
        poses=arguments.poses,
        precision=arguments.precision,
        seed=arguments.seed,
    )
    with open_engine(arguments.engine or "auto", arguments.model) as engine:
        evaluate(engine, heads, plan, arguments.out, show=lambda text: print(text, end="\n\n", flush=True))
    return 0
