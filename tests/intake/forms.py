"""The ordinary forms of an export. Each takes a clean series and writes the very same voxels into a folder."""

import shutil
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.fileset import FileSet
from pydicom.tag import Tag

from tests.intake.exports import edit, encode, enhanced, new_instances, restore, save, save_bare, zipped

LOSSLESS = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)
FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def shuffled(count):
    return np.random.default_rng(1).permutation(count).tolist()


def set_bytes(dataset, keyword, vr, value):
    dataset[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, dataset._character_set)


@form
def nested_with_duplicates_and_odd_names(datasets, folder):
    names = [f"Müller, Jö {k % 3}/.{k % 2}/{k}{('', '.IMA', '.zip', '.txt')[k % 4]}" for k in shuffled(len(datasets))]
    paths = save(datasets, folder, names)
    shutil.copy(paths[7], folder / "copy of 7")
    save(encode(datasets[9:10], uid.JPEGLSLossless), folder / "compressed copy")
    save(new_instances(datasets[11:12], 7), folder / "copy with a new UID")
    (folder / "loop").symlink_to(folder)


@form
def no_preamble_among_junk(datasets, folder):
    save_bare(datasets[0::3], folder / "implicit")
    save_bare(datasets[1::3], folder / "explicit", implicit=False)
    save_bare(encode(datasets[2::3], uid.ExplicitVRBigEndian), folder / "big", implicit=False, little=False)
    command = bytes.fromhex("00000000 04000000 0a000000  00000001 02000000 0100")  # as it came over the network
    for path in (folder / "implicit" / "IM1", folder / "explicit" / "IM1"):
        path.write_bytes(command + path.read_bytes())
    (folder / "README.TXT").write_text("Insert the disc.\n")
    (folder / "random.dcm").write_bytes(np.random.default_rng(0).bytes(5000))
    (folder / "empty").touch()


@form
def zip_archive(datasets, folder):
    zipped(save(datasets, folder), folder / "export")


@form
def dicomdir(datasets, folder):
    files = FileSet()
    for dataset in datasets:
        files.add(dataset)
    files.write(Path(folder))


@form
def every_transfer_syntax(datasets, folder):
    for k, syntax in enumerate(LOSSLESS):
        encode(datasets[k :: len(LOSSLESS)], syntax)
    save(datasets, folder)


@form
def signed_12_and_13_bits(datasets, folder):
    """Raw and compressed, with the unused bits clear, and with a JPEG 2000 stream that has the wrong sign."""
    for dataset in datasets:
        number = dataset.InstanceNumber
        bits = 12 + number % 2
        restore([dataset], signed=True, bits=bits, intercept=(1000, 0)[number % 2], change=lambda v, b=bits: v % 2**b)
    encode(datasets[0::5], uid.JPEG2000Lossless, codestream_signed=False)
    encode(datasets[1::5], uid.JPEGLosslessSV1)
    encode(datasets[2::5], uid.JPEGLSLossless)
    save(datasets, folder)


@form
def per_slice_rescale_and_extended_scale(datasets, folder):
    restore(datasets[0::4], signed=False, intercept=-8192)
    restore(datasets[1::4], signed=True, slope=0.5, intercept=-100.5)
    restore(datasets[2::4], signed=False, slope=0.125, intercept=-2048)
    restore(datasets[3::4], signed=False, bits=13, intercept=-1100, change=lambda stored: stored | 0x8000)
    save(datasets, folder)


@form
def enhanced_with_shuffled_frames(datasets, folder):
    restore(datasets[::2], signed=True, intercept=-500)
    save(enhanced(datasets, shuffled(len(datasets))), folder)


@form
def enhanced_compressed_in_a_zip(datasets, folder):
    file = encode(enhanced(datasets, shuffled(len(datasets))), uid.JPEGLSLossless, fragments=2)
    zipped(save(file, folder), folder / "export.zip")


@form
def localizer_and_reference_image_first(datasets, folder):
    odd = new_instances(datasets[:2], 1, InstanceNumber=0, ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    odd[0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    odd[1].ImageType = ["DERIVED", "SECONDARY", "REFORMATTED"]
    save(odd + datasets, folder)


@form
def overlapping_acquisitions(datasets, folder):
    again = new_instances(datasets[8:18], 2, AcquisitionNumber=2, InstanceNumber=lambda k: k + 1)
    for dataset, other in zip(again, datasets, strict=False):
        dataset.PixelData = other.PixelData
        dataset.ImagePositionPatient[2] = round(dataset.ImagePositionPatient[2] + dataset.SliceThickness / 2, 4)
    save(again + datasets, folder)


@form
def sparse_and_illegal_headers(datasets, folder):
    absent = "SliceThickness InstanceNumber AcquisitionNumber PatientPosition KVP StudyID ImageType StudyInstanceUID"
    edit(datasets, **dict.fromkeys(absent.split()), FrameOfReferenceUID=lambda k: f"2.25.{k}")
    for k, dataset in enumerate(datasets):
        set_bytes(dataset, "SeriesInstanceUID", "UI", b"ANON-01.02")
        set_bytes(dataset, "PatientName", "PN", "Иванов^Иван ".encode("cp1251"))
        set_bytes(dataset, "SeriesDescription", "LO", "Голова".encode("cp1251"))
        set_bytes(dataset, "SeriesNumber", "IS", b"n/a ")
        dataset.ImagePositionPatient[2] = round(dataset.ImagePositionPatient[2] + 0.001 * (-1) ** k, 4)
    save(datasets, folder)


@form
def numbers_out_of_order(datasets, folder):
    order = shuffled(len(datasets))
    save(edit(datasets, InstanceNumber=order.__getitem__, AcquisitionNumber=lambda k: k // 2), folder)
