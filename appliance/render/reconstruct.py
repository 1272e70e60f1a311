"""The work done in the renderer's child process: from a block of voxels to its mesh file and its pictures."""

from collections.abc import Sequence

from PIL import Image

from appliance.geometry.frame import HeadFrame
from appliance.render.lettering import FAINT, INK, draw_edge_letters, draw_scale_bar, edge_letters, write
from appliance.render.mesh import Mesh
from appliance.render.shading import BONE, CUT, SKIN, shade
from appliance.render.studio import Studio
from appliance.render.views import FIELD_MM, PIXELS, VIEWS, Block, Order, Pictures

SKIN_VIEWS = ("front", "left", "right")


def reconstruct(studio: Studio, order: Order) -> Pictures:
    pictures = {}
    if order.subject == "volume":
        drawn = _volume_views(studio, order.block, order.stage)
    else:
        drawn = _surface_views(studio, order)
    for name, (picture, shows_cut) in drawn.items():
        _letter(picture, name, order.subject, order.cautions, shows_cut)
        pictures[name if order.subject == "skull" else f"{order.subject}-{name}"] = picture
    for name, picture in pictures.items():
        picture.save(order.folder / f"{name}.png", compress_level=1)
    return pictures


def _surface_views(studio: Studio, order: Order) -> dict[str, tuple[Image.Image, bool]]:
    mesh = Mesh.of_block(order.block)
    mesh.write_ply(order.folder / f"{order.subject}.ply")
    colour, names = (SKIN, SKIN_VIEWS) if order.subject == "skin" else (BONE, tuple(VIEWS))
    drawn = {}
    for name in names:
        shaded = shade(mesh, order.stage.origin, VIEWS[name].axes @ order.stage.axes, colour)
        drawn[name] = studio.draw_surface(shaded), shaded.shows_cut
    return drawn


def _volume_views(studio: Studio, block: Block, stage: HeadFrame) -> dict[str, tuple[Image.Image, bool]]:
    from appliance.render.raycast import bone_volume, face_camera  # an option, so not loaded at start-up

    prop = bone_volume(block)
    drawn = {}
    for name, view in VIEWS.items():
        face_camera(prop, block.stack, stage.origin, view.axes @ stage.axes)
        drawn[name] = studio.draw_prop(prop), False
    studio.release(prop)
    return drawn


def _letter(picture: Image.Image, name: str, subject: str, cautions: Sequence[str], shows_cut: bool) -> None:
    draw_edge_letters(picture, edge_letters(*VIEWS[name].axes[:2]), 30)
    draw_scale_bar(picture, FIELD_MM / PIXELS, 50, 17)
    write(picture, (16, 32), f"{subject.capitalize()}, {name}", 22, INK)
    lines = [(text, FAINT) for text in cautions] + [("Blue: cut edge of the data", CUT)] * shows_cut
    for row, (text, colour) in enumerate(lines):
        write(picture, (16, PIXELS - 16 - 22 * row), text, 17, colour)
