import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pacs import tool


@pytest.mark.timeout(900)
def test_the_short_form_of_the_fault_run_loses_and_repeats_nothing(tmp_path):
    tool("storescp")
    command = [sys.executable, "-m", "tests.faults", "--series", "10", "--kills", "3"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    figures = json.loads(run.stdout)
    assert (figures["aligned"], figures["refused"], figures["service_kills"]) == (6, 4, 3)
    assert figures["images_at_pacs"] and not any(figures["faults"].values())
