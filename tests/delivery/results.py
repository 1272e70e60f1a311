"""Small result folders, and a PACS that gives the statuses that real ones cannot be made to give."""

import contextlib

from pydicom import Dataset, FileMetaDataset, config, dcmread
from pydicom.dataelem import DataElement
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid
from pynetdicom import AE, AllStoragePresentationContexts, evt

from appliance.delivery.settings import Destination
from appliance.outbox.result import Result
from tests.support.pacs import HOST

MISLABELLED = "Иванов".encode("cp1251")
"""Not valid in the UTF-8 that the images declare."""


def write_image(path, description, sop_class=CTImageStorage, size=16, **values):
    image = Dataset()
    image.SpecificCharacterSet = "ISO_IR 192"
    image.SOPClassUID = sop_class
    image.SOPInstanceUID = generate_uid()
    image.StudyInstanceUID = "1.2.3"
    image.SeriesInstanceUID = generate_uid(entropy_srcs=[str(path.parent)])
    image.SeriesDescription = description
    image.PatientID = image.PatientName = MISLABELLED
    other = Dataset()
    other.PatientID = MISLABELLED
    image.OtherPatientIDsSequence = [other]
    image.Rows = image.Columns = size
    image.BitsAllocated = 16
    image.add_new("PixelData", "OW", bytes(range(256)) * (size * size // 128))
    for keyword, value in values.items():
        image[keyword] = DataElement(keyword, image[keyword].VR, value, validation_mode=config.IGNORE)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def write_result(folder, status="aligned", slabs=3, size=16):
    """Each image's series description is the name of its product."""
    if status != "refused":
        for index in range(slabs):
            write_image(folder / "slabs/axial" / f"{index:03}.dcm", "slabs", size=size)
        write_image(folder / "axial/0.dcm", "axial")
        write_image(folder / "3d/dicom/front.dcm", "3d", SecondaryCaptureImageStorage)
    if status == "partial":
        write_image(folder / "notice/notice.dcm", "notice", SecondaryCaptureImageStorage)
    write_image(folder / "summary/summary.dcm", "summary", SecondaryCaptureImageStorage)
    return Result.model_construct(job=folder.name, status=status)


def enqueue(queue, folder, status="aligned", not_before=0, **shape):
    queue.enqueue(folder.name, folder, write_result(folder, status, **shape), not_before)


def uids(datasets):
    return sorted(dataset.SOPInstanceUID for dataset in datasets)


def default_uids(folder):
    """What a PACS with default settings should get."""
    return uids(dcmread(path) for product in ("slabs", "summary") for path in (folder / product).rglob("*.dcm"))


@contextlib.contextmanager
def scripted_pacs(answer, name="pacs", sop_classes=None, **settings):
    """`answer(event)` gives each status. Yields the destination and the UIDs offered so far."""
    offered = []

    def on_store(event):
        offered.append(event.request.AffectedSOPInstanceUID)
        return answer(event)

    entity = AE()
    for sop_class in sop_classes or [context.abstract_syntax for context in AllStoragePresentationContexts]:
        entity.add_supported_context(sop_class)
    server = entity.start_server((HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store)])
    try:
        yield Destination(name=name, host=HOST, port=server.server_address[1], ae_title="PACS", **settings), offered
    finally:
        entity.shutdown()
