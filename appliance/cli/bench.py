"""`omline bench`: latency through the real service and a watched folder."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from appliance.cli.options import add_job_options
from appliance.errors import UsageError

DEFAULT_SLICES, DEFAULT_MATRIX = 160, 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help="a folder or zip with a head CT (default: the synthetic head)",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("omline-bench"), metavar="DIR", help="for the JSON and the chart (%(default)s)"
    )
    parser.add_argument("--runs", type=_between(1, 1000), default=10, metavar="N", help="series to time (%(default)s)")
    parser.add_argument("--arrival", choices=("whole", "stream"), help="time only one way of arriving")
    parser.add_argument(
        "--rate", type=_between(1, 1000), default=20, metavar="N", help="streamed slices a second (%(default)s)"
    )
    parser.add_argument(
        "--baseline", action="store_true", help="also time the paper's recipe (needs the extra `train`)"
    )
    add_job_options(parser)
    head = parser.add_argument_group("the synthetic head")
    head.add_argument("--slices", type=_between(24, 2000), metavar="N", help=f"default: {DEFAULT_SLICES}")
    head.add_argument(
        "--matrix", type=_between(128, 1024), metavar="N", help=f"pixels a side (default: {DEFAULT_MATRIX})"
    )
    head.add_argument("--syntax", choices=("jpeg-ls", "jpeg2000", "rle"), help="compress the slices, losslessly")


def run(arguments: argparse.Namespace) -> int:
    if arguments.path and (arguments.slices or arguments.matrix or arguments.syntax):
        raise UsageError("--slices, --matrix and --syntax shape the synthetic head; a PATH is sent as it is")
    from tqdm import tqdm

    from appliance.bench.chart import chart
    from appliance.bench.run import Plan, run_bench
    from appliance.bench.table import table
    from appliance.bench.workload import site_workload, synthetic_workload
    from convert.offline import require_training_extra
    from engines.model import load_model

    if arguments.baseline:
        require_training_extra()
    load_model(arguments.model)
    chosen = {name: getattr(arguments, name) for name in ("engine", "method", "model")}
    plan = Plan(
        runs=arguments.runs,
        arrivals=[arguments.arrival] if arguments.arrival else ["whole", "stream"],
        slices_per_second=arguments.rate,
        baseline=arguments.baseline,
        serve_options=[f"--{name}={value}" for name, value in chosen.items() if value],
    )
    if arguments.path:
        workload = site_workload(arguments.path)
    else:
        size = arguments.slices or DEFAULT_SLICES, arguments.matrix or DEFAULT_MATRIX
        workload = synthetic_workload(*size, arguments.syntax)
    out: Path = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    # The folders lie under --out, not /tmp, which may be in memory: the disk is part of what is measured.
    with (
        tempfile.TemporaryDirectory(prefix=".work-", dir=out.absolute()) as scratch,
        tqdm(total=plan.series, unit="series", leave=False, disable=None) as progress,
    ):
        figures = run_bench(plan, workload, Path(scratch), progress.update)
    print(table(figures))
    (out / "bench.json").write_text(figures.model_dump_json(by_alias=True, indent=2) + "\n", encoding="utf-8")
    chart(figures).save(out / "bench.png")
    print(f"\nwrote {out / 'bench.json'} and {out / 'bench.png'}")
    return 0


def _between(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be between {least} and {most}")
        return int(text)

    return number
