import json
import os
import shutil
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from appliance.bench.figures import END_TO_END, Figures, Spread
from appliance.bench.hardware import GpuMemory
from appliance.bench.workload import SYNTAXES, site_workload, synthetic_workload
from appliance.cli.main import main
from appliance.demo.export import write_series
from appliance.intake.discover import find_series
from appliance.intake.pixels import read_volume
from tests.support.heads import head_datasets, small_head, write_head

HAS_TRAINING_EXTRA = bool(find_spec("torch") and find_spec("ultralytics"))


def test_bench_times_the_real_service_and_the_recipe(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # torch's threads spin on a loaded machine
    options = ["--slices=24", "--matrix=128", "--runs=1", "--rate=200", "--engine=cpu", f"--out={tmp_path}"]
    assert main(["bench", *options, *["--baseline"] * HAS_TRAINING_EXTRA]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bench.json", "bench.png"]
    assert json.loads((tmp_path / "bench.json").read_text())["schema"] == 1
    figures = Figures.model_validate_json((tmp_path / "bench.json").read_bytes())
    stages = {name: spread.p50 for name, spread in figures.whole.stages.items()}
    assert stages.keys() >= {"read", "detect", "reformat", "render", "report"}
    assert min(stages.values()) > 0
    assert stages[END_TO_END] > stages["read"] + stages["detect"] + stages["reformat"] + stages["report"]
    assert (figures.input.slices, figures.engine, len(figures.streamed.after_quiet.runs)) == (24, "cpu", 1)
    assert figures.peak_host_mb > 100
    printed = capsys.readouterr().out
    assert f"{stages[END_TO_END]:.0f}" in printed
    assert figures.hardware.cpu in printed
    if HAS_TRAINING_EXTRA:
        assert f"{figures.baseline.stages[END_TO_END].p50 / stages[END_TO_END]:.1f} times as fast" in printed
    assert len(Image.open(tmp_path / "bench.png").getcolors(1 << 16)) > 10


def test_a_series_that_is_refused_gives_no_figures_and_leaves_no_copy(tmp_path, capsys):
    datasets = head_datasets()
    for dataset in datasets:
        dataset.PixelData = bytes(len(dataset.PixelData))
    write_series(datasets, tmp_path / "scan")
    assert main(["bench", str(tmp_path / "scan"), "--engine=cpu", f"--out={tmp_path / 'out'}"]) == 2
    assert "because it is refused" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["absent"], "no file or folder"), (["."], "no CT series"), ([".", "--slices=30"], "sent as it is")],
)
def test_a_bad_request_is_one_line(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["bench", *options]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_each_export_of_a_zipped_series_is_a_new_study_with_the_same_pixels(tmp_path):
    write_head(tmp_path / "scan")
    workload = site_workload(tmp_path / shutil.make_archive(tmp_path / "scan", "zip", tmp_path / "scan"))
    workload.export(tmp_path / "copies" / "a")
    workload.export(tmp_path / "copies" / "b")
    first, second = find_series([tmp_path / "copies"]).series
    assert first.uid != second.uid
    assert first.acquisition_key != second.acquisition_key
    np.testing.assert_array_equal(read_volume(second).hu, small_head().volume.hu)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_the_synthetic_head_is_really_compressed(tmp_path, syntax):
    workload = synthetic_workload(24, 128, syntax)
    files = workload.export(tmp_path / "scan")
    assert workload.facts.syntax == SYNTAXES[syntax].name
    assert files[12].stat().st_size < 2 * 128 * 128
    assert read_volume(find_series(files).series[0]).hu.max() > 500


def test_a_percentile_is_a_time_that_was_measured():
    many, few = Spread.of(range(100, 0, -1)), Spread.of([30, 10, 20])
    assert (many.p50, many.p95, many.p99) == (50, 95, 99)
    assert (few.p50, few.p95, few.p99) == (20, 30, 30)


def test_gpu_memory_is_the_peak_above_what_was_held_before(tmp_path, monkeypatch):
    """With a stand-in for nvidia-smi, so this checks only the arithmetic."""
    script, said = tmp_path / "nvidia-smi", tmp_path / "said"
    script.write_text(
        f"#!{sys.executable}\nimport sys, time\nif 'loop' not in sys.argv[-1]: print(500); sys.exit()\n"
        f"print(600, 1500, 700, sep='\\n', flush=True); open({str(said)!r}, 'w'); time.sleep(100)\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with GpuMemory() as memory:
        while not said.exists():
            time.sleep(0.05)
    assert memory.peak_mb == round(1000 * 2**20 / 1e6)
