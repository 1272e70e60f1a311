"""The console of the real service, from an export to an approved correction."""

import io
import socket

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from appliance.console.app import create_app
from appliance.demo.export import slice_datasets, write_series
from appliance.geometry.frame import degrees_between
from appliance.geometry.volume import Volume
from convert.dataset import load_heads
from tests.console.browser import CHROMEDRIVER, CHROMIUM, Browser
from tests.console.conftest import sign_in
from tests.support.heads import head_datasets, small_head
from tests.support.service import Service

MARKUP = "<script>alert(1)</script><u>\"'&amp;Ż"
APPROVER = "<b id=bold>Zoë</b> O'Neil"


def featureless(head):
    """The head with its orbits and ears filled in, so that only a person can place the landmarks."""
    stack, hu = head.volume.stack, head.volume.hu.copy()
    voxels = stack.index_to_patient(np.moveaxis(np.indices(hu.shape)[::-1], 0, -1))
    for point in head.landmarks.values():
        hu[np.linalg.norm(voxels - point, axis=-1) < 28] = 1200
    return Volume(hu, stack)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Service(tmp_path_factory.mktemp("console"), f"[console]\nport = {port}", long_quiet_seconds=0.5) as service:
        service.token = (service.state / "console-token").read_text().strip()
        yield service


def export(service, name, datasets):
    count = len(service.published())
    write_series(datasets, service.prepare(name))
    service.move_in(name)
    service.wait_for_results(count + 1)
    return service.published()[-1]


@pytest.fixture(scope="module")
def aligned(service):
    datasets = head_datasets(seed=1)
    for dataset in datasets:
        dataset.PatientName = dataset.PatientID = dataset.SeriesDescription = MARKUP
        dataset.AccessionNumber = "<i id=x>A</i>"
    return export(service, "marked up", datasets)


@pytest.fixture(scope="module")
def browser(service, tmp_path_factory):
    if not (CHROMIUM and CHROMEDRIVER):
        pytest.skip("needs chromium and chromium-driver")
    browser = Browser(tmp_path_factory.mktemp("browser"), f"http://127.0.0.1:{service.config.console.port}")
    with browser.driver:
        browser.sign_in(service.token)
        yield browser


@pytest.fixture
def post(service, aligned):
    """Makes the requests of the correction page's script."""
    client = create_app(service.config).test_client()
    headers = {"X-Form-Key": sign_in(client, service.token)}

    def post(action, **body):
        return client.post(f"/jobs/{aligned.id}/{action}", headers=headers, **body)

    post.client = client
    return post


def test_a_result_shows_with_its_thumbnail_and_report_and_markup_stays_text(browser, aligned):
    browser.open("/")
    link = f"a.name[href='/jobs/{aligned.id}']"
    assert browser.find(link).text == MARKUP
    assert "<i id=x>A</i>" in browser.find("#jobs").text
    assert "cpu" in browser.find("#health").text
    browser.until(lambda: browser.find(f"img[src='/jobs/{aligned.id}/thumbnail']").get_property("naturalWidth"))
    browser.find(link).click()
    browser.driver.switch_to.frame(browser.find("iframe"))
    browser.wait_for_text("body", MARKUP)
    assert not browser.all("#x, u, body script")
    for path in ("/", f"/jobs/{aligned.id}", f"/jobs/{aligned.id}/correct"):
        browser.open(path)
        assert MARKUP in browser.find("main").text
        assert not browser.all("#x, u, body script")
    browser.open("/trends")
    assert len(browser.all("svg.chart")) == 4
    assert browser.errors() == []


def test_the_planes_are_linked_and_a_move_can_be_undone(browser, aligned):
    browser.open(f"/jobs/{aligned.id}/correct")
    browser.wait_for_text("#verdict", "plausible")
    browser.choose("right_eac")
    browser.settle()
    found = browser.point("right_eac")

    def cursor():
        sliders = browser.all("#planes input")[::-1]
        return [float(slider.get_property("value")) for slider in sliders]

    assert cursor() == pytest.approx(found, abs=0.3)
    coronal = browser.find("#planes [data-view=coronal] .picture")
    ring = browser.find("#planes [data-view=coronal] .right_eac")
    drag = ActionChains(browser.driver, duration=0).click_and_hold(ring).move_by_offset(-6, -6).release()
    drag.perform()
    step = 6 * 250 / coronal.rect["width"]
    dragged = browser.point("right_eac")
    assert dragged - found == pytest.approx((-step, 0, step), abs=1.2)
    assert cursor() == pytest.approx(dragged, abs=0.3)

    ActionChains(browser.driver).send_keys(Keys.ARROW_UP).scroll_from_origin(
        ScrollOrigin(coronal, 0, 0), 0, 50
    ).perform()
    browser.until(lambda: cursor()[1] == pytest.approx(dragged[1] - 1, abs=0.3))
    assert browser.point("right_eac") - dragged == pytest.approx((0, 0, 0.5), abs=0.11)
    browser.find("#undo").click()
    assert browser.point("right_eac") == pytest.approx(dragged)
    below_the_scan = (0, 0.48 * coronal.rect["height"])
    ActionChains(browser.driver, duration=0).move_to_element_with_offset(coronal, *below_the_scan).click().perform()
    browser.wait_for_text("#verdict", "outside the scan")
    browser.find("#reset").click()
    assert browser.point("right_eac") == pytest.approx(found)
    assert browser.errors() == []


def test_one_misplaced_point_is_not_called_plausible(browser, aligned):
    browser.open(f"/jobs/{aligned.id}/correct")
    browser.wait_for_text("#verdict.aligned", "plausible")
    head = small_head()
    browser.place("left_eye", head.landmarks["left_eye"] + 9 * head.frame.axes[2])
    browser.wait_for_text("#verdict.partial", "probably misplaced")


def test_a_person_aligns_a_head_that_the_detector_could_not(browser, service):
    head = small_head()
    browser.open("/")
    missed = export(service, "featureless", slice_datasets(featureless(head), seed=2))
    assert missed.status != "aligned"
    browser.until(lambda: browser.find(f"a[href='/jobs/{missed.id}/correct']").click() or True)
    browser.wait_for_text("#verdict", "Still to place")
    approve = browser.find("#approval button")

    mirrored = {"left_eye": "right_eye", "right_eye": "left_eye", "left_eac": "right_eac", "right_eac": "left_eac"}
    for name, other in mirrored.items():
        browser.place(name, head.landmarks[other])
    browser.wait_for_text("#verdict", "swapped")
    assert not approve.is_enabled()

    browser.find("#reset").click()
    for name, point in head.landmarks.items():
        browser.place(name, point)
        assert browser.point(name) == pytest.approx(point, abs=1)
    browser.until(approve.is_enabled)
    assert all(image.get_property("naturalWidth") for image in browser.all("#preview img"))
    previewed = [float(cell.text.replace("\N{MINUS SIGN}", "-")[:-1]) for cell in browser.all("[data-angle]")]
    browser.find("[name=approved_by]").send_keys(APPROVER + "\n")

    browser.wait_for_text("#job", f"revision 2 · manual, approved by {APPROVER}")
    browser.driver.switch_to.frame(browser.find("iframe"))
    browser.wait_for_text("body", APPROVER)
    assert not browser.all("#bold")
    result = service.published()[-1].result
    assert (result.status, result.method, result.approved_by) == ("aligned", "manual", APPROVER)
    assert result.supersedes == missed.name
    assert degrees_between(np.array(result.head_axes), head.frame.axes) < 1
    assert list(result.angles_deg.model_dump().values()) == pytest.approx(previewed, abs=0.06)

    (labelled,) = load_heads(service.state / "labels")
    for name, point in head.landmarks.items():
        assert labelled.points[name] == pytest.approx(point, abs=1)
    assert np.array_equal(labelled.read_volume().hu, featureless(head).hu)

    browser.open(f"/jobs/{missed.id}/correct")
    assert "newer revision" in browser.find("main").text
    assert browser.errors() == []
    for secret in (service.token, "DEMO-", "Synthetic", "alert"):
        assert secret not in service.log()


def test_retry_makes_a_new_revision(browser, service):
    first = export(service, "again", head_datasets(seed=3))
    browser.open(f"/jobs/{first.id}")
    browser.find("#job form button").click()
    browser.wait_for_text("#job", "revision 2")
    assert service.published()[-1].supersedes == first.name


@pytest.mark.parametrize("view", ["axial", "coronal"])
def test_the_patients_left_is_on_the_right_of_a_plane(post, aligned, view):
    head = small_head()
    x, y, z = head.frame.head_to_patient(head.frame.patient_to_head(head.marker) * (0, 1, 1))
    query = {"view": view, "window": "bone", "x": x, "y": y, "z": z, "span_mm": 256, **head.frame.angles._asdict()}
    picture = Image.open(io.BytesIO(post.client.get(f"/jobs/{aligned.id}/plane", query_string=query).data))
    to_the_side = round(head.frame.patient_to_head(head.marker)[0] * picture.width / 256)
    right, left = (picture.getpixel((256 + sign * to_the_side, 256))[0] for sign in (1, -1))
    assert right > 240 and left < 90


def test_bad_approvals_are_turned_down_and_change_nothing(post, service, aligned):
    good = {name: point.tolist() for name, point in small_head().landmarks.items()}
    before = service.published(), list(service.state.glob("labels/*"))
    for points, approver, status, problem in (
        (good | {"left_eye": good["right_eye"], "right_eye": good["left_eye"]}, "Ann", 409, "eye"),
        (dict.fromkeys(good, (0, 0, 0)), "Ann", 409, "in the brain"),
        ({name: [x, y, z + 500] for name, (x, y, z) in good.items()}, "Ann", 409, "outside the scan"),
        (good | {"left_eye": [float("nan"), 0, 0]}, "Ann", 400, "left_eye"),
        (good | {"left_eye": [1e300, 0, 0]}, "Ann", 400, "left_eye"),
        ({"left_eye": good["left_eye"]}, "Ann", 400, "right_eye"),
        *((good, name, 400, "approved_by") for name in (" ", "a\nb", "x" * 65, None)),
    ):
        answer = post("approve", json={"points": points, "approved_by": approver})
        assert answer.status_code == status and problem in answer.json["problem"]
    assert post("approve", data="[" * 10_000).status_code == 400
    assert post("approve", data=" " * 20_000).status_code == 413
    assert (service.published(), list(service.state.glob("labels/*"))) == before
    assert service.status()["queue"] == []


def test_a_correction_goes_out_even_when_its_labels_cannot_be_saved(service):
    job = export(service, "no room", head_datasets(seed=4))
    client = create_app(service.config.model_copy(update={"min_free_mb": 10**12})).test_client()
    headers, labels = {"X-Form-Key": sign_in(client, service.token)}, list(service.state.glob("labels/*"))
    body = {"points": {name: point.tolist() for name, point in small_head().landmarks.items()}, "approved_by": "Ann"}
    first, second = (client.post(f"/jobs/{job.id}/approve", json=body, headers=headers) for _ in range(2))
    assert "labels could not be saved" in client.get(first.json["next"]).text
    assert second.status_code == 409
    service.wait_for(lambda: service.published()[-1].supersedes == job.name)
    assert list(service.state.glob("labels/*")) == labels
