"""The counts that a DICOMDIR promises."""

from collections.abc import Iterator

from pydicom.dataset import Dataset

from appliance.intake.elements import Elements
from appliance.intake.parsing import PIXEL_DATA, Parser
from appliance.intake.storage import DataSetStream


def count_listed(source: DataSetStream) -> dict[str, int]:
    """The number of instances of each series UID. Raises EOFError if a record that is linked to is not there."""
    parser = Parser(source)
    parser.read_until(PIXEL_DATA)
    items: list[Dataset] = list(parser.elements.items_of("DirectoryRecordSequence"))
    if parser.broken or not items:
        raise EOFError
    unvisited = {item.seq_item_tell: Elements(item.values()) for item in items}

    def children(parent: Elements) -> Iterator[Elements]:
        offset = parent.binary("OffsetOfReferencedLowerLevelDirectoryEntity")
        while offset:
            if offset not in unvisited:
                raise EOFError
            record = unvisited.pop(offset)
            yield record
            offset = record.binary("OffsetOfTheNextDirectoryRecord")

    series = [record for record in unvisited.values() if record.text("DirectoryRecordType") == "SERIES"]
    return {record.text("SeriesInstanceUID"): sum(1 for _ in children(record)) for record in series}
