"""Runs the real service through kills, slow exports, a full disk and a PACS outage. Exits 1 on any fault."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.faults.disk import enter_own_mount_namespace

MEMORY_GROWTH, MORE_OPEN_FILES = 1.1, 5
"""The most that still counts as level: samples are taken while the next job runs."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--series", type=int, default=500)
    parser.add_argument("--kills", type=int, default=100, help="of the service; a tenth as many of each child")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not shutil.which("storescp", path="/usr/bin:/usr/local/bin"):
        sys.exit("The fault run needs DCMTK's storescp as its PACS: apt install dcmtk")
    enter_own_mount_namespace()
    from tests.faults.run import FaultRun

    root = Path(tempfile.mkdtemp(prefix="omline-faults-"))
    figures = FaultRun(root, arguments.series, arguments.kills, arguments.seed).run()
    if levels := figures["levels"]:
        figures["faults"]["memory_grows"] = int(levels["memory_mb"][1] > MEMORY_GROWTH * levels["memory_mb"][0])
        figures["faults"]["open_files_grow"] = int(levels["open_files"][1] > MORE_OPEN_FILES + levels["open_files"][0])
    print(json.dumps(figures, indent=2))
    if any(figures["faults"].values()):
        sys.exit(f"FAILED. The service's log is {root / 'serve.log'}")
    shutil.rmtree(root)


main()
