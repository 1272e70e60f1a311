import json

import pytest

from appliance.errors import UsageError
from appliance.landmarks.markups import read_markups, write_markups

POINTS = {
    "left_eye": (31.5, -70.25, 4.0),
    "right_eye": (-30.0, -71.0, 5.5),
    "left_eac": (52.0, 3.0, -1.0),
    "right_eac": (-51.0, 2.0, 1.0),
}
AS_RAS = {name: (-x, -y, z) for name, (x, y, z) in POINTS.items()}


def as_json(points, **markup):
    listed = [{"id": "1", "label": label, "position": at, "positionStatus": "defined"} for label, at in points.items()]
    return json.dumps({"markups": [{"type": "Fiducial", **markup, "controlPoints": listed}]}, indent=4)


def as_fcsv(points, system):
    return (
        f"# Markups fiducial file version = 5.6\n# CoordinateSystem = {system}\n"
        "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    ) + "".join(f'1,{x},{y},{z},0,0,0,1,1,1,0,{label},"a, b",,2,0\n' for label, (x, y, z) in points.items())


def as_table(points, axes):
    rows = "".join(f"{label},{x},{y},{z},1,1,1,0,\n" for label, (x, y, z) in points.items())
    return f"label,{axes},defined,selected,visible,locked,description\n{rows}"


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "points").write_bytes(text.encode(encoding))
        return read_markups(tmp_path / "points")

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        as_json(POINTS),
        as_json(POINTS, coordinateSystem="LPS", coordinateUnits=["mm", "UCUM", "millimeter"]),
        as_json(AS_RAS, coordinateSystem="RAS", coordinateUnits="mm"),
        as_json({"nasion": (0, 0, 0), **POINTS}),
        as_fcsv(POINTS, "LPS"),
        as_fcsv(AS_RAS, "RAS"),
        as_fcsv(AS_RAS, "0"),
        as_table(POINTS, "l,p,s") + "left eye,0,0,0,0,1,1,0,\n",
        as_table(AS_RAS, "r,a,s"),
        as_table(AS_RAS, "r,a,s").replace(",", "\t"),
    ],
    ids=range(10),
)
def test_every_form_that_slicer_saves_gives_the_same_points(read, text):
    assert read(text) == POINTS
    assert read(text.replace("\n", "\r\n") + "\r\n", "utf-8-sig") == POINTS


@pytest.mark.parametrize(
    "labels",
    [
        ("Left Eye", "RIGHT EYE ", "Left EAC", "right-eac"),
        ("L eye", "R_eye", "LEAC", "Rt. EAM"),
        ("eyeL", "Globe (right)", "left ear canal-1", "External auditory meatus, R"),
    ],
)
def test_labels_are_read_as_people_type_them(read, labels):
    assert read(as_json(dict(zip(labels, POINTS.values(), strict=True)))) == POINTS


def test_written_points_come_back_and_missing_ones_wait_to_be_placed(tmp_path):
    three = {name: point for name, point in POINTS.items() if name != "left_eye"}
    write_markups(tmp_path / "a.mrk.json", three)
    assert read_markups(tmp_path / "a.mrk.json") == three
    (markup,) = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert markup["coordinateSystem"] == "LPS"
    assert markup["controlPoints"][0] == {"label": "left_eye", "positionStatus": "undefined"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a Slicer point list"),
        ('{"markups": 3}', "not a Slicer point list"),
        ('{"a":' * 100_000, "not a Slicer point list"),
        (as_json(POINTS)[:200], "broken at line"),
        (as_json({"F-1": (1, 2, 3)}), "name the points left_eye"),
        (as_json({**POINTS, "L eye": (1, 2, 3)}), "two points are labelled as left_eye"),
        (as_json({"left_eye": (1, 2)}), "left_eye is not three numbers"),
        (as_json({"left_eye": (1, 2, float("nan"))}), "left_eye is not three numbers"),
        (as_json(POINTS, coordinateUnits="um"), "not in mm"),
        (as_fcsv(POINTS, "2"), "LPS or RAS"),
        (" " * 5_000_000, "over 4 MB"),
    ],
    ids=range(11),
)
def test_a_bad_file_names_its_fault(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_a_missing_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        read_markups(tmp_path / "absent.mrk.json")
