import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.geometry.arrays import UNSCANNED, to_stored
from appliance.geometry.frame import HeadFrame, angles_to_axes, axes_to_angles, degrees_between
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume

poses = st.tuples(st.floats(-170, 170), st.floats(-80, 80), st.floats(-170, 170))
steps = st.one_of(st.just([2.0] * 9), st.lists(st.floats(0.25, 7.5), min_size=1, max_size=16))
LEVEL_HEAD = np.array([[32, -75, 0], [-32, -75, 0], [50, 0, 0], [-50, 0, 0]], float)
GRADIENT = np.array([30.0, -20.0, 50.0])


def tilted_stack(pose, gaps, shear):
    along_row, along_column, normal = angles_to_axes(*pose)
    origins = np.outer(np.cumsum([0, *gaps]), normal + shear * along_column) + np.array([5, -7, 3])
    return Stack(origins, along_row, along_column, (1.5, 2.0), 14, 11, 1.0)


def ramp(stack):
    k, j, i = np.indices((len(stack), stack.rows, stack.columns))
    return Volume(np.rint(stack.index_to_patient(np.stack([i, j, k], -1)) @ GRADIENT).astype(np.int16), stack)


@given(poses)
def test_a_posed_head_gives_back_its_angles(pose):
    frame = HeadFrame.from_points(LEVEL_HEAD @ angles_to_axes(*pose) + 40)
    assert frame.angles == pytest.approx(pose, abs=1e-6)
    assert np.linalg.det(frame.axes) == pytest.approx(1)
    assert frame.patient_to_head(frame.head_to_patient(LEVEL_HEAD)) == pytest.approx(LEVEL_HEAD)


def test_positive_pitch_is_chin_down():
    eyes_lowered = LEVEL_HEAD - [[0, 0, 10], [0, 0, 10], [0, 0, 0], [0, 0, 0]]
    assert axes_to_angles(HeadFrame.from_points(eyes_lowered).axes).pitch == pytest.approx(7.595, abs=1e-3)


@given(poses, st.floats(0, 170))
def test_the_angle_between_frames_is_the_turn_applied(pose, turn):
    axes = angles_to_axes(*pose)
    assert degrees_between(axes, angles_to_axes(yaw=turn) @ axes) == pytest.approx(turn, abs=1e-6)


@given(poses, steps, st.floats(-0.5, 0.5), poses)
def test_sampling_finds_each_value_at_its_patient_position(pose, gaps, shear, view):
    """Whatever the tilt and spacing, a linear field is reproduced inside the scan and nothing appears outside it."""
    stack = tilted_stack(pose, gaps, shear)
    grid = Grid.around(stack.corners().mean(0), angles_to_axes(*view), 2.7, 25)
    points = grid.index_to_patient(np.stack(np.indices(grid.size[::-1])[::-1], -1))
    index, size = stack.patient_to_index(points), np.array([stack.columns, stack.rows, len(stack)])
    hu = ramp(stack).sample(grid)
    inside = ((index >= 0) & (index <= size - 1)).all(-1)
    assert hu[inside] == pytest.approx(points[inside] @ GRADIENT, abs=3)
    assert np.isnan(hu[((index < -0.55) | (index > size - 0.45)).any(-1)]).all()


@pytest.mark.parametrize("interpolator", ["nearest", "linear"])
def test_padding_is_never_blended_into_tissue(interpolator):
    hu = np.full((6, 20, 20), 40, np.int16)
    hu[:, :, 12:] = UNSCANNED
    volume = Volume.of_grid(hu, Grid.around(np.zeros(3), np.eye(3), 1, (20, 20, 6)))
    turned = volume.sample(Grid.around(np.zeros(3), angles_to_axes(5, 7, 15), 0.7, 30), interpolator)
    assert set(np.unique(to_stored(turned))) == {UNSCANNED, 40}
