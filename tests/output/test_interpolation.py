"""The measurement behind the default interpolator."""

import numpy as np
import pytest

from appliance.geometry.arrays import UNSCANNED
from appliance.landmarks.labels import save_labelled
from convert import interpolation
from tests.support.heads import small_head


def test_the_measures_match_a_worked_example_and_leave_out_padding():
    original = np.repeat(np.array([0, 295, 1000, 1000], np.int16), 4) * np.ones((8, 8, 1), np.int16)
    back = original + np.int16(10)
    back[0] = UNSCANNED
    mse, psnr, ssim, dice = interpolation.compare(original, back)
    assert (mse, psnr, dice) == pytest.approx((100, 20 * np.log10(409.6), 0.8))
    assert 0.99 < ssim < 1
    assert interpolation.compare(original, original) == pytest.approx((0, np.inf, 1, 1))
    assert interpolation.compare(original, original[..., ::-1])[2] < 0.1


def test_the_command_ranks_the_interpolators(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interpolation, "REGION_VOXELS", (20, 20, 12))
    monkeypatch.setattr(interpolation, "THICKEST_MM", 3.0)
    save_labelled(tmp_path, "phantom", small_head().volume, small_head().landmarks, "patient")
    assert interpolation.main([str(tmp_path)]) == 0
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[-4:]]
    mse, overshoot = ({row[0]: float(row[column]) for row in rows} for column in (1, 5))
    assert 0 < mse["cubic"] < mse["linear"]
    assert overshoot["linear"] == 0 < overshoot["cubic"]


def test_a_folder_without_heads_gets_one_line(tmp_path, capsys):
    assert interpolation.main([str(tmp_path)]) == 2
    assert capsys.readouterr().err.count("\n") == 1
