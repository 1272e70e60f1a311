"""Aligned, partial and refused, on the synthetic head, whose true frame is known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.alignment.agreement import Agreement, reconcile
from appliance.alignment.manual import manual_alignment
from appliance.alignment.paper import paper_axes
from appliance.alignment.partial import align_partly
from appliance.demo.phantom import axial_stack
from appliance.geometry.arrays import AIR_HU
from appliance.geometry.frame import angles_to_axes, axes_to_angles, degrees_between
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import find_cavity
from appliance.landmarks.points import CANALS, NAMES, Landmark
from appliance.landmarks.symmetry import Midplane, skull_midplane
from convert.evaluation import hardships
from convert.evaluation.rescan import Subject, ball, keep_columns, keep_heights, relabel, rescan
from convert.frame_metrics import align_volume
from tests.support.heads import POSE, small_head


def error(found, subject):
    return degrees_between(found.frame.axes, subject.frame.axes)


def erased(subject, *landmarks):
    hole = np.any([ball(subject.volume.stack, subject.points[NAMES.index(name)], 22) for name in landmarks], axis=0)
    return subject.with_hu(np.where(hole, AIR_HU, subject.volume.hu))


@settings(max_examples=5)
@given(st.tuples(*[st.floats(-35, 35)] * 3))
def test_the_frame_follows_the_head_into_any_pose(engine, subject, pose):
    turned = relabel(subject, subject.frame.axes.T @ angles_to_axes(*pose))
    found = align_volume(turned.volume, engine)
    assert found.status == "aligned"
    assert error(found, turned) < 1
    assert np.linalg.norm(found.landmarks["left_eye"].point - turned.points[0]) < 2


@pytest.mark.parametrize("pose", [(0, 0, 90), (5, 10, -85), (-75, 0, 5), (0, 70, 0)])
def test_a_head_on_its_side_or_thrown_back_is_aligned(engine, subject, pose):
    turned = relabel(subject, subject.frame.axes.T @ angles_to_axes(*pose))
    found = align_volume(turned.volume, engine)
    assert found.status == "aligned"
    assert error(found, turned) < 1


@pytest.mark.parametrize(
    ("turn", "code"), [((0, 180, 0), "upside_down"), ((180, 0, 0), "upside_down"), ((0, 0, 180), "back_to_front")]
)
def test_a_wrong_patient_position_is_refused_by_name(engine, subject, turn, code):
    found = align_volume(relabel(subject, angles_to_axes(*turn)).volume, engine)
    assert (found.status, found.reason.code, found.frame) == ("refused", code, None)


def test_slices_stored_in_the_wrong_order_are_refused(align, subject):
    """A flip of one axis is a mirror image, which must never go out as aligned."""
    status, result, folder = align(Volume(subject.volume.hu[::-1], subject.volume.stack))
    assert (status, result.status, result.reason.code, result.head_axes) == (3, "refused", "upside_down", None)
    assert not (folder / "axial").exists()


def test_coarse_slices_do_not_turn_the_head_over(engine):
    head = small_head((-14, 5, 8), pixel_mm=250 / 128, slice_mm=176 / 24, matrix=128, slices=24)
    found = align_volume(head.volume, engine)
    assert found.status == "aligned"
    assert error(found, head) < 2


@pytest.mark.parametrize("lost", ["left_eye", "right_eac"])
def test_three_landmarks_and_symmetry_are_enough(engine, subject, lost):
    found = align_volume(erased(subject, lost).volume, engine)
    assert found.status == "aligned"
    assert set(found.landmarks) == set(NAMES) - {lost}
    assert "was not found" in found.notes[0]
    assert error(found, subject) < 1.2


def test_an_orbit_filled_with_fat_is_a_lost_eye(engine, subject):
    orbit = ball(subject.volume.stack, subject.points[0], 13)
    found = align_volume(subject.with_hu(np.where(orbit, -70, subject.volume.hu)).volume, engine)
    assert (found.status, set(found.landmarks)) == ("aligned", set(NAMES) - {"left_eye"})
    assert "left eye was not found" in found.notes[0]


@given(st.floats(0, 7), st.floats(0, 2 * np.pi), st.sampled_from([1.0, 5.0]))
def test_a_globe_never_tilts_the_frame_by_a_jump_or_by_more_than_a_healthy_one(skew, direction, slice_mm):
    def tilt(millimetres):
        points = np.array([[32, -78, 0], [-32, -78, 0], [50, 0, 0], [-50, 0, 0]], float)
        points[0, 1:] += millimetres * np.array([np.cos(direction), np.sin(direction)])
        midplane = Midplane(np.eye(3)[0], np.zeros(3), 1.0)
        frame = reconcile(points, midplane, Agreement.measure(points, midplane, axial_stack(1, slice_mm, 8, 8)))
        return np.degrees(np.arccos(frame.axes[0, 0]))

    assert tilt(skew) < (0.8 if slice_mm == 1 else 1.15)
    assert abs(tilt(skew + 0.1) - tilt(skew)) < 1.05 * np.degrees(0.1 / 164)
    assert skew < 6.5 or tilt(skew) < 0.01


def test_a_displaced_globe_does_not_tilt_the_skull(engine, subject):
    globe = ball(subject.volume.stack, subject.points[0], 17)
    moved = subject.with_hu(np.where(globe, np.roll(subject.volume.hu, -3, axis=1), subject.volume.hu))
    found = align_volume(moved.volume, engine)
    assert np.linalg.norm(found.landmarks["left_eye"].point - subject.points[0]) > 3
    assert found.frame.angles[1:] == pytest.approx(POSE[1:], abs=0.5)
    assert "globe" in found.notes[0]
    by_the_paper = align_volume(moved.volume, engine, "paper")
    assert (by_the_paper.status, by_the_paper.reason.code) == ("refused", "too_tilted_for_method")


def test_a_lens_sparing_scan_is_partial(align, subject):
    bowed = rescan(subject, subject.frame.axes.T @ angles_to_axes(18, 4, -6), 3.0)
    status, result, folder = align(keep_heights(bowed, low=bowed.points[:2, 2].max() + 12).volume)
    assert (status, result.status, result.reason.code) == (3, "partial", "eyes_not_found")
    assert (result.angles_deg.roll, result.angles_deg.yaw) == pytest.approx((4, -6), abs=1)
    assert (result.angles_deg.pitch, result.pitch_estimated) == (None, False)
    assert result.landmarks["left_eye"] is None
    assert any((folder / "axial").iterdir())


def by_the_canals(subject, canals):
    volume, cavity = subject.volume, find_cavity(subject.volume)
    seen = {name: Landmark(point, 1.0) for name, point in zip(CANALS, canals, strict=True)}
    return align_partly(volume, cavity, seen, skull_midplane(volume, cavity.centre), subject.frame.axes, False)


def test_a_partial_frame_lies_midway_between_the_canals_and_the_symmetry(subject):
    found = by_the_canals(subject, subject.points[2:] + np.outer((4, 0), subject.frame.axes[2]))
    assert np.degrees(found.frame.axes[0] @ subject.frame.axes[2]) == pytest.approx(np.degrees(4 / 100) / 2, abs=0.2)


def test_a_misplaced_canal_shows_in_a_partial_frames_uncertainty(subject):
    found = by_the_canals(subject, subject.points[2:] + np.outer((12, 0), subject.frame.axes[2]))
    assert found.uncertainty.roll == pytest.approx(np.degrees(found.frame.axes[0] @ subject.frame.axes[2]), rel=0.1)


def test_a_lopsided_skull_makes_a_partial_frame_less_certain(subject):
    defect = ball(subject.volume.stack, subject.frame.head_to_patient((55, -45, 20)), 30)
    operated = subject.with_hu(np.where(defect, subject.volume.hu.clip(max=40), subject.volume.hu))
    whole, lopsided = (by_the_canals(scan, scan.points[2:]).uncertainty for scan in (subject, operated))
    assert lopsided.roll > 1.3 * whole.roll


def test_a_scan_that_starts_above_the_ears_is_partial_unless_upside_down(engine, subject):
    vault = keep_heights(subject, low=subject.points[:, 2].max() + 15)
    found = align_volume(vault.volume, engine)
    assert (found.status, found.angles.pitch, found.landmarks) == ("partial", None, {})
    assert found.frame.angles[1:] == pytest.approx(POSE[1:], abs=2)
    assert align_volume(relabel(vault, angles_to_axes(roll=180)).volume, engine).reason.code == "upside_down"


def test_a_defaced_scan_is_partial(engine, subject):
    found = align_volume(erased(subject, "left_eye", "right_eye").volume, engine)
    assert (found.status, found.reason.code) == ("partial", "eyes_not_found")
    assert found.angles.pitch is None


@pytest.mark.parametrize("columns", [(0, 82), (78, 160)])
def test_half_a_head_is_refused(engine, subject, columns):
    assert align_volume(keep_columns(subject, *columns).volume, engine).reason.code == "half_head"


@pytest.mark.parametrize("factor", [1.5, 2])
def test_a_wrong_pixel_spacing_is_refused(engine, subject, factor):
    stack = subject.volume.stack
    larger = replace(stack, pixel_mm=tuple(factor * mm for mm in stack.pixel_mm))
    found = align_volume(Volume(subject.volume.hu, larger), engine)
    assert (found.status, found.reason.code) == ("refused", "implausible_distances")


def test_motion_between_the_ears_and_the_eyes_is_refused(engine, subject):
    chin_up = rescan(subject, subject.frame.axes.T @ angles_to_axes(-25), 3.0)
    found = align_volume(hardships.moved(chin_up, np.random.default_rng(0)).volume, engine)
    assert (found.status, found.reason.code) == ("refused", "landmarks_disagree")


@pytest.mark.parametrize("height", [-15, 15])
def test_a_jump_that_spares_the_landmarks_is_refused_too(engine, height):
    """All four lie on one side of it and agree, but part of the head would be crooked."""
    level = small_head((0, 0, 0))
    hu, above = level.volume.hu.copy(), level.volume.stack.depths > level.frame.origin[2] + height
    hu[above] = np.roll(hu[above], 7, axis=2)
    found = align_volume(Volume(hu, level.volume.stack), engine)
    assert (found.status, found.reason.code) == ("refused", "landmarks_disagree")


def test_a_jump_is_refused_in_a_scan_without_eyes_too(engine):
    head = small_head((0, 0, 0))
    level = erased(Subject(head.volume, np.array([head.landmarks[name] for name in NAMES])), "left_eye", "right_eye")
    hu, above = level.volume.hu.copy(), level.volume.stack.depths > level.frame.origin[2] + 18
    hu[above] = np.roll(hu[above], 7, axis=2)
    found = align_volume(Volume(hu, level.volume.stack), engine)
    assert (found.status, found.reason.code) == ("refused", "landmarks_disagree")
    assert "jumps" in found.reason.message


@pytest.mark.parametrize("seed", range(4))
def test_what_is_not_a_head_is_refused(engine, subject, seed):
    assert align_volume(hardships.not_a_head(subject, np.random.default_rng(seed)).volume, engine).status == "refused"


@pytest.mark.parametrize("radius", [70, 95])
def test_a_water_phantom_cut_like_a_vault_is_refused(engine, subject, radius):
    stack = subject.volume.stack
    centre = stack.corners().mean(axis=0)
    hu = np.where(ball(stack, centre, radius), 0, np.where(ball(stack, centre, radius + 5), 900, AIR_HU))
    found = align_volume(keep_heights(subject.with_hu(hu), low=centre[2] - 10).volume, engine)
    assert (found.status, found.reason.code) == ("refused", "landmarks_not_found")


def test_the_papers_angles_are_the_smaller_of_each_pair():
    points = np.array([[30, -80, -8], [-30, -83, -10], [50, 0, 0], [-50, 0, -1]], float)
    expected = np.degrees([np.arctan(8 / 80), -np.arctan(1 / 100), np.arctan(3 / 60)])
    assert axes_to_angles(paper_axes(points)) == pytest.approx(expected)


def test_the_papers_method_aligns_a_mild_tilt(align):
    status, result, _ = align(small_head((-10, 2, 3)).volume, "--method", "paper")
    assert (status, result.method) == (0, "paper")
    assert degrees_between(np.array(result.head_axes), angles_to_axes(-10, 2, 3)) < 1.5


def test_the_papers_method_refuses_a_head_that_it_would_leave_crooked(engine):
    found = align_volume(small_head((-30, 20, -30)).volume, engine, "paper")
    assert (found.status, found.reason.code) == ("refused", "too_tilted_for_method")


@pytest.mark.parametrize(
    ("order", "shift", "code"),
    [
        ((0, 1, 2, 3), 0, None),
        ((1, 0, 3, 2), 0, "sides_swapped"),
        ((1, 0, 2, 3), 0, "landmarks_disagree"),
        ((2, 3, 0, 1), 0, "implausible_distances"),
        ((0, 1, 2, 3), (45, 0, 0), "landmarks_off_head"),
        ((0, 1, 2, 3), (0, 10, 45), "landmarks_off_head"),
        ((0, 1, 2, 3), (0, 0, -200), "landmark_outside_scan"),
    ],
)
def test_points_placed_by_a_person_are_checked(subject, order, shift, code):
    found = manual_alignment(subject.volume, dict(zip(NAMES, subject.points[list(order)] + shift, strict=True)))
    assert (found.reason and found.reason.code) == code
    assert (found.status == "aligned") == (code is None)
