"""Options that several commands share."""

import argparse
from pathlib import Path


def add_job_options(parser: argparse.ArgumentParser) -> None:
    """Each defaults to None, so that a config file's value stands unless the option is given."""
    parser.add_argument(
        "--engine",
        choices=("auto", "tensorrt", "cpu"),
        help="auto (the default) takes the GPU if it passes a known-answer check",
    )
    parser.add_argument("--method", choices=("refined", "paper"), help="how the frame is found (default: refined)")
    parser.add_argument("--model", type=Path, metavar="PATH", help="a converted model, instead of the shipped one")
