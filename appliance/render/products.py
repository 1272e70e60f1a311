"""The `3d` folder of a result."""

from pathlib import Path

from appliance.dicomout.capture import write_captures
from appliance.geometry.volume import Volume
from appliance.job import Case
from appliance.landmarks.markups import write_markups
from appliance.reformat.resolution import is_low_resolution, slice_mm
from appliance.render.renderer import Renderer, RenderError
from appliance.render.tissue import Body, skin_block, skull_block
from appliance.render.views import Order, Pictures, stage_of


def write_3d(case: Case, renderer: Renderer, folder: Path) -> Pictures:
    """Fills `folder/3d` and returns its pictures by name. Raises RenderError."""
    volume, alignment, settings = case.volume, case.alignment, case.settings.render
    if volume is None or alignment.frame is None:
        raise RenderError("the head has no frame")
    folder = folder / "3d"
    folder.mkdir()
    write_markups(folder / "landmarks.mrk.json", {name: mark.point for name, mark in alignment.landmarks.items()})

    stage, cautions = stage_of(alignment, alignment.frame), _cautions(case, volume)
    body = Body.find(volume, stage)
    skull = skull_block(volume, body, settings.bone_hu)
    pictures = renderer.draw(Order("skull", skull, stage, cautions, folder))
    if settings.volume_rendering:
        pictures |= renderer.draw(Order("volume", skull, stage, cautions, folder))
    if settings.skin:
        pictures |= renderer.draw(Order("skin", skin_block(volume, body), stage, cautions, folder))
    write_captures(case, pictures, "views", folder / "dicom")
    return pictures


def _cautions(case: Case, volume: Volume) -> list[str]:
    """A picture travels on its own, so it carries its own warnings."""
    cautions = []
    if is_low_resolution(volume.stack):
        cautions.append(f"Low resolution: {slice_mm(volume.stack):.2g} mm slices")
    if case.coverage and case.coverage.missing_slices:
        cautions.append("Missing slices are interpolated")
    if case.alignment.status == "partial":
        cautions.append("Pitch is only estimated" if case.alignment.pitch_estimated else "Pitch is not corrected")
    return cautions
