"""The `3d` folder of a result."""

from collections.abc import Iterator
from pathlib import Path

from appliance.dicomout.capture import write_captures
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.job import Case
from appliance.landmarks.markups import write_markups
from appliance.reformat.resolution import is_low_resolution
from appliance.render.renderer import Renderer, RenderError
from appliance.render.settings import RenderSettings
from appliance.render.tissue import Body, skin_block, skull_block
from appliance.render.views import Block, Order, Pictures, Subject, stage_of


def write_3d(case: Case, renderer: Renderer, folder: Path) -> Pictures:
    """Fills `folder/3d` and returns its pictures by name. Raises RenderError."""
    volume, alignment = case.volume, case.alignment
    if volume is None or alignment.frame is None:
        raise RenderError("the head has no frame")
    folder = folder / "3d"
    folder.mkdir()
    write_markups(folder / "landmarks.mrk.json", {name: mark.point for name, mark in alignment.landmarks.items()})

    stage, cautions = stage_of(alignment, alignment.frame), _cautions(case, volume)
    pictures: Pictures = {}
    for subject, block in _blocks(volume, stage, case.settings.render):
        pictures |= renderer.draw(Order(subject, block, stage, cautions, folder))
    write_captures(case, pictures, "views", folder / "dicom")
    return pictures


def _blocks(volume: Volume, stage: HeadFrame, settings: RenderSettings) -> Iterator[tuple[Subject, Block]]:
    try:
        body = Body.find(volume, stage)
        skull = skull_block(volume, body, settings.bone_hu)
        yield "skull", skull
        if settings.volume_rendering:
            yield "volume", skull
        if settings.skin:
            yield "skin", skin_block(volume, body)
    except (ValueError, IndexError, MemoryError) as error:  # no scan, however odd, may lose its DICOM series to this
        raise RenderError(f"the scan gives no surface ({type(error).__name__})") from error


def _cautions(case: Case, volume: Volume) -> list[str]:
    """A picture travels on its own, so it carries its own warnings."""
    cautions = []
    if is_low_resolution(volume.stack):
        cautions.append(f"Low resolution: {volume.stack.slice_mm:.2g} mm slices")
    if case.coverage and case.coverage.cut_off:
        cautions.append("Incomplete scan")
    if case.coverage and case.coverage.missing_slices:
        cautions.append("Missing slices are interpolated")
    if case.alignment.status == "partial":
        cautions.append("Pitch is only estimated" if case.alignment.pitch_estimated else "Pitch is not corrected")
    return cautions
