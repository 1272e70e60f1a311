"""The page, the summary image and its DICOM form, for every kind of outcome."""

import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from appliance.alignment.outcome import Alignment
from appliance.errors import Refusal
from appliance.geometry.frame import HeadFrame, angles_to_axes
from appliance.job import Correction
from appliance.outbox.result import AnglesDeg, Coverage, Reason
from appliance.render.lettering import INK
from appliance.report.evidence import MARK, OML, gather_evidence
from appliance.report.identity import identify
from appliance.report.products import write_report
from appliance.report.summary import TONES
from appliance.report.tile import PLANES, UNSCANNED_COLOUR, Tile
from tests.render.cases import case_of, result_of, series_of
from tests.support.heads import small_head

MARKUP = "<img src=x onerror=alert(1)>"
VIEWS = {name: Image.new("RGB", (768, 768), "tan") for name in ("front", "left", "right", "top", "base")}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    def edit(dataset):
        dataset.SpecificCharacterSet = "ISO_IR 100"
        dataset.update({"PatientName": "Müller^Jörg", "PatientID": "P-77", "AccessionNumber": "A123"})

    return case_of(small_head(), series_of(small_head(), tmp_path_factory.mktemp("series"), edit))


@pytest.fixture
def report(tmp_path):
    """Gives the page's visible text and the colour of the summary's banner."""

    def write(case, views=VIEWS, degraded=()):
        write_report(case, result_of(case, degraded), views, tmp_path)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        text = " ".join(html.unescape(re.sub(r"(?s)<head>.*</head>|<[^>]*>", " ", page)).split())
        banner = Image.open(tmp_path / "summary.png").getpixel((2, 2))
        return text, next(tone for tone, colour in TONES.items() if colour == banner)

    return write


def partial(case, **changes):
    _, roll, yaw = case.alignment.frame.angles
    alignment = replace(
        case.alignment,
        status="partial",
        reason=Reason(code="eyes_not_found", message="The eyes are outside the scan. Place them by hand."),
        frame=HeadFrame(angles_to_axes(0, roll, yaw), case.alignment.frame.origin),
        landmarks={name: mark for name, mark in case.alignment.landmarks.items() if "eac" in name},
        uncertainty=AnglesDeg(pitch=None, roll=0.5, yaw=0.5),
    )
    return replace(case, alignment=replace(alignment, **changes))


def coloured(picture, colour):
    """The (x, y) of the pixels of about that colour."""
    return np.argwhere(np.abs(np.asarray(picture).astype(int) - colour).max(axis=2) < 45)[:, ::-1] + 0.5


def test_an_aligned_head_has_everything_on_one_self_contained_page(case, report, tmp_path):
    text, tone = report(case)
    assert tone == "good"
    for expected in (
        *("Müller, Jörg", "P-77", "A123", "Aligned The head is straightened", "heads-0123abcd", "cpu (no NVIDIA"),
        "Pitch \N{MINUS SIGN}12.0° ± 0.4° chin up",
        "Roll +6.0° ± 0.2° tilted to the left shoulder",
        "Yaw +9.0° ± 0.1° turned to the left",
    ):
        assert expected in text
    assert text.count("confidence 0.87") == 4
    assert "Left ear canal confidence" in text
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["data:image/jpeg;base64"] * (6 + 8 + 5)
    assert "Müller" not in re.search("<title>.*</title>", page)[0]
    summary = pydicom.dcmread(tmp_path / "summary" / "summary.dcm")
    assert np.array_equal(summary.pixel_array, Image.open(tmp_path / "summary.png"))
    assert not (tmp_path / "notice").exists()


def test_the_words_for_the_angles_say_where_the_head_points():
    left, posterior, superior = range(3)
    assert (-angles_to_axes(pitch=10)[posterior])[superior] < 0  # the face points down
    assert angles_to_axes(roll=10)[superior][left] > 0
    assert (-angles_to_axes(yaw=10)[posterior])[left] > 0


def test_the_same_case_gives_the_same_uid_so_a_resend_is_no_duplicate(case, report, tmp_path):
    uids = set()
    for _ in range(2):
        shutil.rmtree(tmp_path / "summary", ignore_errors=True)
        report(case)
        uids.add(pydicom.dcmread(tmp_path / "summary" / "summary.dcm").SOPInstanceUID)
    assert len(uids) == 1


def test_the_oml_is_tilted_before_and_level_after_and_runs_through_the_landmarks(case):
    evidence = gather_evidence(case)
    for pictures, degrees in ((evidence.before, 11.5), (evidence.after, 0)):
        line, rings = coloured(pictures["sagittal"], OML), coloured(pictures["sagittal"], MARK)
        slope, height = np.polyfit(*line.T, 1)
        assert np.degrees(np.arctan(slope)) == pytest.approx(degrees, abs=1)
        assert np.ptp(rings[:, 0]) > 100
        assert np.abs(rings[:, 1] - slope * rings[:, 0] - height).max() < 11


@pytest.mark.parametrize(("plane", "letters"), [("axial", "RLAP"), ("coronal", "RLSI"), ("sagittal", "APSI")])
def test_the_marker_on_the_left_temple_lies_where_the_letters_say(plane, letters):
    head = small_head(slice_mm=1.5, slices=120)
    directions = PLANES[plane] @ head.frame.axes
    middle = head.frame.origin + (head.marker - head.frame.origin) @ directions[2] * directions[2]
    tile = Tile(head.volume, middle, directions, 256, 256)
    assert "".join(tile.letters) == letters
    offset = dict(zip("LPS", head.frame.patient_to_head(head.marker), strict=True))
    offset |= {"R": -offset["L"], "A": -offset["P"], "I": -offset["S"]}
    bead = np.argwhere(np.asarray(tile.picture)[..., 0] == 255).mean(axis=0)[::-1] + 0.5
    assert bead == pytest.approx((128 + offset[letters[1]], 128 + offset[letters[3]]), abs=1)


def test_what_was_not_scanned_is_not_grey(case):
    assert gather_evidence(case).before["coronal"].getpixel((100, 378)) == UNSCANNED_COLOUR


def test_a_partial_result_claims_no_pitch_draws_no_oml_and_has_a_notice(case, report, tmp_path):
    text, tone = report(partial(case))
    assert tone == "caution"
    assert "Partly aligned The eyes are outside the scan. Place them by hand." in text
    assert "Pitch unknown not corrected" in text
    assert text.count("not found") == 2
    assert "OML" not in text
    assert not any(len(coloured(picture, OML)) for picture in gather_evidence(partial(case)).after.values())
    assert "notice" in pydicom.dcmread(tmp_path / "notice" / "notice.dcm").SeriesDescription


def test_an_estimated_pitch_says_so(case, report):
    text, tone = report(partial(case, frame=case.alignment.frame, pitch_estimated=True))
    assert tone == "caution"
    assert "chin up, only estimated" in text


@pytest.mark.parametrize("readable", [True, False])
def test_a_refusal_shows_what_was_seen_and_sends_a_notice(case, report, tmp_path, readable):
    refusal = Refusal("upside_down", "The head is upside down. " + "Check the patient position at the console. " * 5)
    alignment = Alignment.refused(refusal, case.alignment.landmarks if readable else None)
    text, tone = report(replace(case, alignment=alignment, volume=case.volume if readable else None, coverage=None), {})
    assert tone == "bad"
    assert "Not aligned No straightened series was made. The head is upside down. Check" in text
    assert ("What was seen" in text) == ("confidence" in text) == readable
    assert "Pitch" not in text
    notice = pydicom.dcmread(tmp_path / "summary" / "notice.dcm")
    assert "NOT ALIGNED" in notice.SeriesDescription
    assert not notice.pixel_array[90:180, -20:].any(), "the message must wrap inside the picture"


@pytest.mark.parametrize(("code", "lettered"), [("upside_down", False), ("back_to_front", False), ("half_head", True)])
def test_a_head_that_contradicts_its_header_gets_no_letters(case, report, code, lettered):
    refused = replace(case, alignment=Alignment.refused(Refusal(code, "Why."), case.alignment.landmarks))
    evidence = gather_evidence(refused)
    for picture in (*evidence.before.values(), *evidence.close_ups["left_eye"].values()):
        right_edge = np.asarray(picture)[picture.height // 2 - 10 : picture.height // 2 + 10, -20:]
        assert (right_edge == INK).all(axis=2).any() == lettered
    assert ("Left and right are uncertain" in report(refused, {})[0]) != lettered


def test_nothing_goes_to_the_pacs_for_a_scan_without_a_head(case, report, tmp_path):
    report(replace(case, alignment=Alignment.refused(Refusal("no_head", "No skull.")), coverage=None), {})
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "summary.png"}


@pytest.mark.parametrize(
    ("coverage", "words"),
    [(Coverage(cut_off=["top", "base"]), "off at the top and the base"), (Coverage(missing_slices=2), "series: 2")],
)
def test_an_incomplete_scan_is_never_green(case, report, coverage, words):
    text, tone = report(replace(case, coverage=coverage))
    assert tone == "caution"
    assert "Aligned: incomplete scan" in text
    assert words in text


def test_a_manual_revision_names_its_approver_and_claims_no_confidence(case, report):
    job = replace(case.job, correction=Correction({}, MARKUP), revision=2, supersedes="job-0")
    text, _ = report(replace(case, job=job, alignment=replace(case.alignment, uncertainty=None)))
    for expected in ("Aligned by hand", f"approved by {MARKUP}", "revision 2", "replaces job-0"):
        assert expected in text
    assert "confidence" not in text
    assert "±" not in text


def test_a_lost_product_is_stated(case, report):
    assert "No 3D reconstruction: it died" in report(case, {}, ["No 3D reconstruction: it died"])[0]


@pytest.mark.parametrize(
    ("character_set", "stored", "shown"),
    [
        (b"", b"Doe^Jane^Q^^ ", "Doe, Jane Q"),
        (b"ISO_IR 192", "Wang^XiaoDong=王^小東=".encode(), "Wang, XiaoDong / 王, 小東"),
        (b"GB18030 ", "王^小东".encode("gb18030"), "王, 小东"),
        (b"\\ISO 2022 IR 87", "Yamada^Tarou=山田^太郎".encode("iso2022_jp"), "Yamada, Tarou / 山田, 太郎"),
        (b"ISO 2022 IR 6 \\ISO 2022 IR 87", "Yamada=山田".encode("iso2022_jp"), "Yamada / 山田"),
        (b"ISO_IR 144", "Люксембург".encode("iso8859_5"), "Люксембург"),
        (b"ISO_IR 192", b"Do\xffe", "Do\ufffde"),
        (b"no such set", b"J\xf6rg", "Jörg"),
        (b"ISO_IR 192", "A\u202eB\x07C".encode(), "A B C"),
    ],
)
def test_names_are_read_in_any_character_set_without_a_warning_or_a_change(character_set, stored, shown, recwarn):
    values = {Tag("SpecificCharacterSet"): character_set, Tag("PatientName"): stored}
    header = pydicom.Dataset({tag: RawDataElement(tag, None, len(v), v, 0, True, True) for tag, v in values.items()})
    assert identify(header)["Patient"] == shown
    assert header.get_item("PatientName").value == stored
    assert not recwarn


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("pdftotext")), reason="needs Chromium and poppler")
def test_chromium_prints_two_pages_with_the_patient_on_each_and_markup_as_text(report, tmp_path):
    def edit(dataset):
        dataset.update({"PatientName": MARKUP.replace("=", ""), "PatientID": "</dd><h1>77", "AccessionNumber": "&lt;"})
        dataset.SeriesDescription = "{{7*7}}<script>"

    report(case_of(small_head(), series_of(small_head(), tmp_path / "series", edit)))
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + ["--no-pdf-header-footer", f"--print-to-pdf={tmp_path}/r.pdf"]
    environment = {**os.environ, "HOME": str(tmp_path)}
    subprocess.run(["chromium", *flags, tmp_path / "report.html"], check=True, capture_output=True, env=environment)
    first, second = subprocess.check_output(["pdftotext", tmp_path / "r.pdf", "-"], text=True).split("\f")[:-1]
    for text in (MARKUP.replace("=", ""), "</dd><h1>77", "&lt;", "{{7*7}}<script>"):
        assert text in first
        assert text in second
    assert "Aligned" in first
    assert "Left ear canal" in first
