"""Which of a result's images go to a PACS."""

from pathlib import Path

from appliance.delivery.settings import Destination, Product
from appliance.outbox.result import Status

PRODUCT_FOLDERS: dict[Product, str] = {"slabs": "slabs", "axial": "axial", "3d": "3d/dicom", "summary": "summary"}
"""In sending order: once the summary is there, so is the rest."""

WITHHELD_NOTICE_FOLDER = "notice"


def is_withheld(destination: Destination, status: Status) -> bool:
    """The result has series, and this PACS is not to get them."""
    return status == "partial" and not destination.send_partial


def images_for(destination: Destination, status: Status, folder: Path) -> list[str]:
    """Paths within `folder`. Where no series is sent, a notice takes the summary's place, so that nobody waits."""
    if status != "refused" and not is_withheld(destination, status):
        sources = [source for product, source in PRODUCT_FOLDERS.items() if product in destination.send]
    elif "summary" in destination.send:
        sources = [WITHHELD_NOTICE_FOLDER if status == "partial" else PRODUCT_FOLDERS["summary"]]
    else:
        sources = []
    return [str(path.relative_to(folder)) for source in sources for path in sorted((folder / source).rglob("*.dcm"))]
