"""Ways to write and to edit DICOM series, as scanners, CDs and anonymisers do."""

import copy
import zipfile

import imagecodecs
import numpy as np
from pydicom import dcmwrite, uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from appliance.demo.export import INTERCEPT_HU, slice_datasets
from appliance.demo.phantom import axial_stack
from appliance.geometry.volume import Volume
from appliance.intake.discover import find_series
from appliance.intake.pixels import read_volume


def rod(slices=24, slice_mm=2.0, matrix=32, seed=0):
    """A tiny scan of a water rod in air, in which no two slices are alike."""
    y, x = np.ogrid[-1 : 1 : matrix * 1j, -1 : 1 : matrix * 1j]
    noise = np.random.default_rng(seed).integers(-20, 20, (slices, matrix, matrix))
    hu = (np.where(np.hypot(x - 0.1, y) < 0.5, 0, -1000) + noise).astype(np.int16)
    return Volume(hu, axial_stack(1.0, slice_mm, matrix, slices))


def rod_datasets(seed=0, **options):
    return slice_datasets(rod(seed=seed, **options), seed)


def save(datasets, folder, names=None):
    paths = [folder / name for name in names or (f"{k:04d}.dcm" for k in range(len(datasets)))]
    for dataset, path in zip(datasets, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.preamble = bytes(128)
        dcmwrite(path, dataset, enforce_file_format="SOPInstanceUID" in dataset and "SOPClassUID" in dataset)
    return paths


def save_bare(datasets, folder, *, implicit=True, little=True):
    """Without preamble and file meta."""
    folder.mkdir(parents=True, exist_ok=True)
    for k, dataset in enumerate(datasets):
        del dataset.file_meta
        dcmwrite(folder / f"IM{k}", dataset, implicit_vr=implicit, little_endian=little)


def zipped(paths, archive):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for k, path in enumerate(paths):
            file.write(path, f"../CD/{k}")
            path.unlink()
    return archive


def only_series(path):
    (series,) = [each for each in find_series([path]).series if not each.skip]
    return series


def volume_in(path):
    series = only_series(path)
    series.check_gaps()
    return read_volume(series)


def edit(datasets, **values):
    """None deletes an attribute, and a function is called with the slice's index."""
    for k, dataset in enumerate(datasets):
        for keyword, value in values.items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value(k) if callable(value) else value)
    return datasets


def moved(datasets, shift):
    for dataset in datasets:
        dataset.ImagePositionPatient = [round(mm, 4) for mm in np.add(dataset.ImagePositionPatient, shift).tolist()]
    return datasets


def new_instances(datasets, tag, **values):
    return edit(copy.deepcopy(datasets), SOPInstanceUID=lambda k: f"2.25.{tag}{k:04d}", **values)


def stored_of(dataset):
    return np.frombuffer(dataset.PixelData, "<i2" if dataset.PixelRepresentation else "<u2").reshape(dataset.Rows, -1)


def restore(datasets, *, signed, bits=16, slope=1, intercept=0, change=lambda stored: stored):
    """The same HU in other stored values."""
    for dataset in datasets:
        stored = np.rint((stored_of(dataset) + (INTERCEPT_HU - intercept + 0.0)) / slope).astype(np.int32)
        dataset.PixelData = change(stored).astype("<u2").tobytes()
        edit([dataset], PixelRepresentation=int(signed), BitsStored=bits, HighBit=bits - 1)
        edit([dataset], RescaleSlope=slope, RescaleIntercept=intercept)
    return datasets


def encode(datasets, syntax, *, codestream_signed=None, fragments=1):
    for dataset in datasets:
        stored, bits = stored_of(dataset), dataset.BitsStored
        words = stored.view("<u2") & (2**bits - 1)
        if syntax == uid.RLELossless:
            dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
        elif syntax == uid.ExplicitVRBigEndian:
            dataset.PixelData = stored.byteswap().tobytes()
        elif syntax.is_compressed:
            signed = dataset.PixelRepresentation if codestream_signed is None else codestream_signed
            frames = [
                _compress(frame_stored if signed and syntax in uid.JPEG2000TransferSyntaxes else frame, syntax, bits)
                for frame_stored, frame in zip(_frames(stored, dataset), _frames(words, dataset), strict=True)
            ]
            dataset.PixelData = encapsulate(frames, fragments, has_bot=False)
            dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        dataset.file_meta.TransferSyntaxUID = syntax
    return datasets


def _frames(values, dataset):
    return values.reshape(-1, dataset.Rows, dataset.Columns)


def _compress(values, syntax, bits):
    if syntax in uid.JPEG2000TransferSyntaxes:
        return imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True, bitspersample=bits)
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_encode(values)
    if syntax == uid.JPEGExtended12Bit:
        return imagecodecs.jpeg8_encode(values, level=100, bitspersample=12)
    predictor = 1 if syntax == uid.JPEGLosslessSV1 else 6
    return imagecodecs.jpeg8_encode(values, lossless=True, predictor=predictor, bitspersample=bits)


def item(**values):
    (dataset,) = edit([Dataset()], **values)
    return [dataset]


def enhanced(datasets, order=None):
    """One Enhanced CT file with the slices as frames, in the given order."""
    frames = [datasets[k] for k in (range(len(datasets)) if order is None else order)]
    file = copy.deepcopy(frames[0])
    file.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=file.PixelSpacing, SliceThickness=file.SliceThickness),
        PlaneOrientationSequence=item(ImageOrientationPatient=file.ImageOrientationPatient),
    )
    file.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=frame.ImagePositionPatient),
            FrameContentSequence=item(InStackPositionNumber=int(frame.InstanceNumber), StackID="1"),
            PixelValueTransformationSequence=item(
                RescaleSlope=frame.RescaleSlope, RescaleIntercept=frame.RescaleIntercept
            ),
        )[0]
        for frame in frames
    ]
    edit([file], PixelSpacing=None, SliceThickness=None, ImageOrientationPatient=None, ImagePositionPatient=None)
    edit([file], RescaleSlope=None, RescaleIntercept=None, InstanceNumber=1, NumberOfFrames=len(frames))
    edit([file], SOPClassUID=uid.EnhancedCTImageStorage, PixelData=b"".join(frame.PixelData for frame in frames))
    return [file]


def other_object(sop_class, modality, number):
    (dataset,) = item(SOPClassUID=sop_class, SOPInstanceUID=f"2.25.9{number}", Modality=modality)
    edit([dataset], SeriesInstanceUID=f"2.25.8{number}", SeriesNumber=900 + number)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset
