"""The overview and the trends, on a real ledger."""

import re

import pytest

from appliance.console.trends import Chart, measure_trends
from appliance.geometry.frame import angles_to_axes
from appliance.outbox.result import Result
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import Event
from tests.console.conftest import sign_in

DAY = 86_400
MARKUP = "<img src=x onerror=alert(1)>"


def publish(ledger, key, status="aligned", *, pitch=0.0, days_ago=0, latency=3.0, code=None, correction=None):
    aligned = status == "aligned"
    result = Result(
        job=key,
        status=status,
        reason=None,
        source={"series_uid": "1.2", "slices": 60},
        landmarks={},
        head_axes=angles_to_axes(pitch).tolist() if aligned else None,
        angles_deg={"pitch": pitch, "roll": 0, "yaw": 0} if aligned else None,
        method="refined",
        engine="cpu",
        model="any",
        version="0",
        timings_ms={},
    )
    if earlier := ledger.current_result(key):
        ledger.move(earlier, Event.SUPERSEDE)
    job = ledger.open(key, Event.CHANGE, correction=correction)
    for event in (Event.ACCEPT, Event.START, Event.FINISH, Event.COMMIT, Event.REVEAL):
        ledger.move(job, event)
    facts = {"status": status, "reason_code": code, "latency_seconds": latency, "confidence": 0.9}
    when = ledger.clock() - days_ago * DAY
    return ledger.update(job, name=f"{key}-{job.id}", published_at=when, result_json=result.model_dump_json(), **facts)


@pytest.fixture
def ledger(config, client):
    sign_in(client)
    with Ledger(config.state) as ledger:
        yield ledger


def listed(client, query=""):
    return re.findall(r'class="name".*?<bdi>(.*?)</bdi>', client.get(f"/?{query}").text)


def test_an_empty_console_says_so(client, ledger):
    assert "Nothing here yet" in client.get("/").text
    assert "No results in the last 30 days" in client.get("/trends").text


def test_each_job_is_in_its_list_and_reasons_stay_text(client, ledger):
    good, refused = publish(ledger, "a"), publish(ledger, "b", "refused")
    failed = ledger.move(ledger.open("c", Event.CHANGE), Event.GIVE_UP, reason=MARKUP)
    skipped = ledger.move(ledger.open("d", Event.CHANGE), Event.SKIP, reason=MARKUP)
    waiting = ledger.open("e", Event.CHANGE, reason=MARKUP)
    assert listed(client) == [failed.label, refused.label, good.label]
    assert listed(client, "list=attention") == [failed.label, refused.label]
    assert listed(client, "list=skipped") == [skipped.label]
    assert waiting.label in client.get("/").text
    for path in ("/", "/?list=skipped", f"/jobs/{failed.id}", f"/jobs/{waiting.id}"):
        page = client.get(path).text
        assert MARKUP not in page and "&lt;img src=x" in page


def test_pages_reach_every_result_once(client, ledger):
    labels = [publish(ledger, f"s{n}").label for n in range(45)]
    assert [label for page in (1, 2, 3, 4) for label in listed(client, f"page={page}")] == labels[::-1]


def test_a_collected_result_keeps_its_row(client, ledger):
    job = publish(ledger, "a", pitch=-12.34)
    page = client.get("/").text
    assert "Collected" in page and "\N{MINUS SIGN}12.3°" in page
    for product in ("report", "thumbnail"):
        assert client.get(f"/jobs/{job.id}/{product}").json == {"problem": "This result is no longer in the outbox."}


def test_retry_says_why_it_cannot(client, ledger):
    job = publish(ledger, "a")
    answer = client.post(f"/jobs/{job.id}/retry", data={"form_key": sign_in(client)})
    assert answer.status_code == 409 and "no longer in the inbox" in answer.json["problem"]


@pytest.mark.parametrize("path", ["/jobs/7", f"/jobs/{10**30}", "/?list=x", "/trends?days=9999", "/static/../app.py"])
def test_what_does_not_exist_is_not_found(client, ledger, path):
    assert client.get(path).status_code == 404


def test_trends_count_a_series_once_and_a_correction_hides_no_refusal(client, ledger):
    publish(ledger, "old", days_ago=20)
    publish(ledger, "a", pitch=-10, latency=2, days_ago=2)
    publish(ledger, "late", "partial", code="no_eyes", latency=60)
    publish(ledger, "late", pitch=-20, latency=4)
    publish(ledger, "b", "refused", code="motion", latency=6)
    publish(ledger, "b", pitch=30, latency=100, correction="{}")

    trends = measure_trends(ledger, 7)
    outcomes, latency, positioning, _ = (chart.series for chart in trends.charts)
    assert {status: sum(days) for status, days in outcomes.items()} == {"aligned": 2, "partial": 0, "refused": 1}
    assert (trends.corrected, trends.reasons) == (1, [(("refused", "motion"), 1)])
    assert [day for day in latency["median"] if day] == [2, 5]
    assert [day for day in positioning["median"] if day] == pytest.approx([10, 25])
    assert trends.angles["pitch"][1] == -10
    assert "33.3%" in client.get("/trends?days=7").text
    assert "25.0%" in client.get("/trends?days=90").text


def test_trends_hold_up_when_nothing_was_aligned(client, ledger):
    publish(ledger, "a", "refused", code="no_head")
    assert "no_head" in client.get("/trends").text


@pytest.mark.parametrize("tallest", [0, 0.04, 0.93, 1, 11, 12.5, 61, 4000])
def test_a_chart_has_room_for_its_tallest_mark(tallest):
    assert tallest <= Chart("", "", {"a": [tallest, None]}).ticks[-1] <= max(0.4, 2 * tallest)
