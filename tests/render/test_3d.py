"""The 3d folder, checked against the synthetic head's truth."""

import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy import ndimage
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOPLY import vtkPLYReader

from appliance.demo.phantom import MIDDLE, axial_stack, scan_head
from appliance.geometry.arrays import UNSCANNED
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.landmarks.markups import read_markups
from appliance.landmarks.points import NAMES
from appliance.render.lettering import draw_edge_letters
from appliance.render.products import write_3d
from appliance.render.renderer import RenderError
from convert.dataset import load_heads
from tests.render.cases import case_of, series_of
from tests.support.heads import small_head

VIEWS = ["front", "left", "right", "top", "base"]
PIXELS_PER_MM = 3


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return series_of(small_head(), tmp_path_factory.mktemp("series"))


@pytest.fixture(scope="module")
def reconstruct(renderer, series, tmp_path_factory):
    def run(phantom, **settings):
        folder = tmp_path_factory.mktemp("job")
        return folder / "3d", write_3d(case_of(phantom, series, **settings), renderer, folder)

    return run


@pytest.fixture(scope="module")
def head():
    return scan_head(axial_stack(1.2, 1.5, 224, 124), (-14, 8, 11), (4, -6, 3), holder=True)


@pytest.fixture(scope="module")
def default(head, reconstruct):
    return reconstruct(head)


def read_mesh(path):
    reader = vtkPLYReader()
    reader.SetFileName(str(path))
    reader.Update()
    assert reader.GetComments().GetValue(0) == "SPACE=LPS"
    mesh = reader.GetOutput()
    return vtk_to_numpy(mesh.GetPoints().GetData()), vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)


def marker_error(folder, phantom):
    points, _ = read_mesh(folder / "skull.ply")
    bead = points[np.linalg.norm(points - phantom.marker, axis=1) < 6.5]
    return np.linalg.norm((bead.min(axis=0) + bead.max(axis=0)) / 2 - phantom.marker)


def subject(picture):
    """What is lit, away from the lettering."""
    lit = np.asarray(picture).max(axis=2) > 12
    lit[:, :45] = lit[:, -45:] = lit[:45] = lit[-90:] = False
    return lit


def with_voxels(phantom, edit):
    """`edit` gets a copy of the HU and each voxel's place in the head's frame."""
    hu, stack = phantom.volume.hu.copy(), phantom.volume.stack
    edit(hu, phantom.frame.patient_to_head(stack.index_to_patient(np.indices(hu.shape).T[..., ::-1])).T)
    return replace(phantom, volume=Volume(hu, stack))


def test_the_default_products_show_no_skin(default):
    folder, pictures = default
    assert list(pictures) == VIEWS
    assert {path.name for path in folder.iterdir()} == {
        *("skull.ply", "landmarks.mrk.json", "dicom"),
        *(f"{name}.png" for name in VIEWS),
    }
    for name, picture in pictures.items():
        assert np.array_equal(pydicom.dcmread(folder / "dicom" / f"{name}.dcm").pixel_array, picture)
        assert np.array_equal(np.asarray(Image.open(folder / f"{name}.png")), picture)


def test_the_mesh_and_the_markups_are_in_patient_coordinates(head, default):
    folder, _ = default
    assert marker_error(folder, head) < 0.4
    for name, point in read_markups(folder / "landmarks.mrk.json").items():
        assert point == pytest.approx(head.landmarks[name], abs=0.001)
    assert len(json.loads((folder / "landmarks.mrk.json").read_text())["markups"][0]["controlPoints"]) == 4


def test_the_mesh_is_closed_and_faces_outwards(default):
    points, triangles = read_mesh(default[0] / "skull.ply")
    start, end = triangles.astype(np.int64).ravel(), np.roll(triangles, 1, axis=1).astype(np.int64).ravel()
    assert np.array_equal(np.sort(start * len(points) + end), np.sort(end * len(points) + start))
    assert 400e3 < np.linalg.det(points[triangles].astype(float)).sum() / 6 < 1100e3


def test_the_holder_and_the_table_are_gone(head, default):
    points, _ = read_mesh(default[0] / "skull.ply")
    assert (head.volume.hu[:, -12:] > 300).any()
    left, back, _ = head.frame.patient_to_head(points).T
    assert np.abs(left).max() < 82
    assert back.max() < 90


@pytest.mark.parametrize(
    ("view", "letters", "marker_px"),
    [("front", "RLSI", (74, 28)), ("top", "LRAP", (-74, 25)), ("base", "RLAP", (74, 25))],
)
def test_the_marker_on_the_left_temple_is_beside_the_letter_l(default, view, letters, marker_px):
    """The position also holds the framing: the marker's offset from the middle of the picture, in mm."""
    picture = default[1][view]
    lit = subject(picture)
    right, up = marker_px
    assert lit[384 - PIXELS_PER_MM * up, 384 + PIXELS_PER_MM * right]
    assert not lit[384 - PIXELS_PER_MM * up, 384 - PIXELS_PER_MM * right]
    assert has_letters(picture, letters)


def test_the_side_views_face_the_right_way_and_only_the_left_shows_the_marker(default):
    left, right = default[1]["left"], default[1]["right"]
    assert has_letters(left, "APSI")
    assert has_letters(right, "PASI")
    around = np.s_[384 - 28 * 3 - 25 : 384 - 28 * 3 + 25, 384 - 25 * 3 - 25 : 384 - 25 * 3 + 25, 0]
    assert np.ptp(np.asarray(left)[around]) > 80 > 2 * np.ptp(np.asarray(right)[:, ::-1][around])


def has_letters(picture, letters):
    expected = Image.new("RGB", picture.size, (9, 9, 9))
    draw_edge_letters(expected, list(letters), 30)
    solid = np.isin(np.asarray(expected)[..., 0], (0, 235))
    return np.array_equal(np.asarray(expected)[solid], np.asarray(picture)[solid])


def test_a_tilted_uneven_scan_in_another_pose_gives_the_same_pictures(default, reconstruct):
    stack = axial_stack(1.3, 2.0, 200, 2)
    heights = np.r_[np.arange(-100, -20, 2.0), np.arange(-20, 110, 3.0)]
    tilt = np.radians(18)
    down = np.array([0, np.cos(tilt), -np.sin(tilt)])
    corner = -129.35 * (stack.along_row + down)
    tilted = replace(stack, origins=corner + np.outer(heights, (0, 0, 1)), along_column=down)
    other = scan_head(tilted, (10, -9, -20))
    folder, pictures = reconstruct(other)
    assert marker_error(folder, other) < 0.8
    for view in ("front", "left", "top"):
        ours, theirs = subject(pictures[view])[:450], subject(default[1][view])[:450]
        assert (ours & theirs).sum() / (ours | theirs).sum() > 0.975


def test_a_defect_and_a_hairline_fracture_show_and_a_fragment_stays_but_a_speck_goes(head, default, reconstruct):
    def injure(hu, place):
        x, y, z = place
        bone = (hu > 100) & (y < -40)
        hu[bone & (np.hypot(x - 25, z - 70) < 9)] = 30
        crack = bone & (np.abs(x + 25) < 0.6) & (np.abs(z - 70) < 15)
        hu[crack] = hu[crack] // 2
        hu[np.sqrt((x - 20) ** 2 + y**2 + (z - 60) ** 2) < 5] = 1200
        hu[np.sqrt((x + 20) ** 2 + y**2 + (z - 60) ** 2) < 1.5] = 1200

    folder, pictures = reconstruct(with_voxels(head, injure))
    row = 384 - 3 * (70 - 22)
    shade = (np.asarray(pictures["front"]) / np.maximum(np.asarray(default[1]["front"]), 1))[row - 9 : row + 9, :, 0]
    assert shade[:, 384 + 75].mean() < 0.5
    assert shade[:, 384 - 81 : 384 - 69].min(axis=1).mean() < 0.9
    assert shade[:, 384].mean() == pytest.approx(1, abs=0.02)
    points = head.frame.patient_to_head(read_mesh(folder / "skull.ply")[0])
    assert np.linalg.norm(points - (20, 0, 60), axis=1).min() < 6
    assert np.linalg.norm(points - (-20, 0, 60), axis=1).min() > 15


@pytest.mark.parametrize(("shear", "zigzag_mm"), [(0, 0), (0.3, 0.8)])
def test_a_thin_vault_in_5_mm_slices_has_neither_terraces_nor_holes(head, reconstruct, shear, zigzag_mm):
    """The second is a tilted gantry's scan, whose slices lie off their stated positions by turns."""
    stack = axial_stack(1.0, 5.0, 190, 30)
    stack = replace(stack, origins=stack.origins + np.outer(stack.depths, (0, shear, 0)))
    hu = np.empty((30, 190, 190), np.int16)
    z, y, x = np.ogrid[-2:3, :190, :190]
    for k, (left, back, up) in enumerate(stack.origins):
        radius = np.sqrt((x + left) ** 2 + (y + back + zigzag_mm * (-1) ** k) ** 2 + (z + up) ** 2)
        hu[k] = np.interp(radius, (59.5, 60.5, 62.5, 63.5, 68, 69), (30, 1100, 1100, 30, 30, -1000)).mean(axis=0)
    volume = Volume(hu, stack)
    folder, _ = reconstruct(replace(head, volume=volume, frame=replace(head.frame, axes=np.eye(3), origin=-MIDDLE)))
    points, _ = read_mesh(folder / "skull.ply")
    meridian = points[(np.abs(points[:, 0]) < 2) & (points[:, 1] > 0) & (points[:, 2] > 0)]
    degrees = np.degrees(np.arctan2(meridian[:, 2], meridian[:, 1])).astype(int)
    outside = np.array(ndimage.maximum(np.linalg.norm(meridian, axis=1), degrees, np.arange(10, 72)))
    assert np.abs(outside - 63.5).max() < 1.2
    assert np.abs(outside - ndimage.uniform_filter1d(outside, 9)).max() < 0.2


@pytest.mark.parametrize("padded", [False, True])
def test_where_the_scan_ends_is_blue_and_not_like_bone(head, default, reconstruct, padded):
    hu, stack = head.volume.hu.copy(), head.volume.stack
    hu[100:] = UNSCANNED
    volume = Volume(hu, stack) if padded else Volume(hu[:100], stack.select(slice(100)))

    def blue(picture):
        red, _, blue = np.asarray(picture).astype(int).transpose(2, 0, 1)
        return ((blue > red + 40) & subject(picture)).sum()

    assert blue(default[1]["top"]) == 0
    assert blue(reconstruct(replace(head, volume=volume))[1]["top"]) > 10_000


def test_skin_and_volume_rendering_are_options(head, reconstruct):
    folder, pictures = reconstruct(head, skin=True, volume_rendering=True)
    assert len(list((folder / "dicom").iterdir())) == len(pictures) == 13
    for view in VIEWS:
        surface, volume = subject(pictures[view]), subject(pictures[f"volume-{view}"])
        assert (surface & volume).sum() / (surface | volume).sum() > 0.95
    assert subject(pictures["volume-front"])[384 - 3 * 28, 384 + 3 * 74]
    skull, skin = subject(pictures["left"]), subject(pictures["skin-left"])
    assert 1.1 < skin.sum() / skull.sum() < 1.6
    assert head.frame.patient_to_head(read_mesh(folder / "skin.ply")[0])[:, 1].max() < 100


@pytest.mark.parametrize(("ceiling", "cause"), [(60, "no bone"), (-900, "no head")])
def test_a_scan_without_bone_is_a_render_error(reconstruct, ceiling, cause):
    head = small_head()
    with pytest.raises(RenderError, match=cause):
        reconstruct(replace(head, volume=Volume(np.minimum(head.volume.hu, ceiling), head.volume.stack)))


def test_a_real_defect_shows_on_its_own_side(data, reconstruct):
    (real,) = (head for head in load_heads(data) if head.name == "invesalius-cranium")
    frame = HeadFrame.from_points(np.array([real.points[name] for name in NAMES]))
    _, pictures = reconstruct(replace(small_head(), volume=real.read_volume(), frame=frame))
    forehead = np.asarray(pictures["front"])[290:340, :, 0]
    assert forehead[:, 290:305].mean() < 70
    assert forehead[:, ::-1][:, 290:305].mean() > 140
