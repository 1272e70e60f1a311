"""The report of a result: the page, the summary image, and that image as DICOM."""

from pathlib import Path

from appliance.dicomout.capture import Kind, write_captures
from appliance.job import Case
from appliance.outbox.result import Result
from appliance.render.views import Pictures
from appliance.report.evidence import Evidence, gather_evidence
from appliance.report.identity import identify
from appliance.report.page import report_page
from appliance.report.summary import summary_image, withheld_image
from appliance.report.verdict import judge


def write_report(case: Case, result: Result, views: Pictures, folder: Path, evidence: Evidence | None = None) -> None:
    """`evidence` is `gather_evidence(case)`, if the caller has had time for it already."""
    evidence = evidence or gather_evidence(case)
    verdict = judge(case, result)
    page = report_page(identify(case.job.series.header), result, verdict, evidence, views)
    (folder / "report.html").write_text(page, encoding="utf-8")
    summary = summary_image(verdict, evidence, views)
    summary.save(folder / "summary.png", compress_level=1)
    if result.reason and result.reason.code == "no_head":
        return  # nobody waits for the straightened version of an ankle
    kind: Kind = "notice" if result.status == "refused" else "summary"
    write_captures(case, {kind: summary}, kind, folder / "summary")
    if result.status == "partial":
        write_captures(case, {"notice": withheld_image(verdict)}, "notice", folder / "notice")
