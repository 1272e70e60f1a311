"""The one offscreen VTK window. It lives as long as the child process, so its shaders are compiled once."""

import re

import numpy as np
import vtkmodules.vtkRenderingOpenGL2  # noqa: F401 (registers the OpenGL classes)
from PIL import Image
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints, vtkUnsignedCharArray
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkRenderingCore import vtkActor, vtkPolyDataMapper, vtkProp, vtkRenderer, vtkRenderWindow

from appliance.render.renderer import RenderError
from appliance.render.shading import Shaded
from appliance.render.views import FIELD_MM, PIXELS


class Studio:
    """A fixed parallel camera that looks down the z axis. Subjects are turned to face it."""

    def __init__(self) -> None:
        self._scene = vtkRenderer()
        self._scene.UseFXAAOn()
        camera = self._scene.GetActiveCamera()
        camera.ParallelProjectionOn()
        camera.SetParallelScale(FIELD_MM / 2)
        camera.SetPosition(0, 0, FIELD_MM)
        camera.SetClippingRange(1, 2 * FIELD_MM)
        self._window = vtkRenderWindow()
        self._window.SetOffScreenRendering(True)
        self._window.SetMultiSamples(0)
        self._window.SwapBuffersOff()
        self._window.SetSize(PIXELS, PIXELS)
        self._window.AddRenderer(self._scene)
        self._mapper = vtkPolyDataMapper()
        self._mapper.SetColorModeToDirectScalars()
        self._actor = vtkActor()
        self._actor.SetMapper(self._mapper)
        self._actor.GetProperty().LightingOff()
        self._actor.GetProperty().BackfaceCullingOn()
        self._scene.AddActor(self._actor)

    def check(self) -> str:
        """Draws a known picture, which also compiles the shaders, and names the device that drew it."""
        corners = np.array([(0, 0, 0), (FIELD_MM, 0, 0), (0, FIELD_MM, 0)], np.float32)
        red = np.full((3, 3), (255, 0, 0), np.uint8)
        picture = self.draw_surface(Shaded(corners, np.array([(0, 1, 2)], np.int32), red, shows_cut=False))
        quarters = np.asarray(picture)[PIXELS // 4 :: PIXELS // 2, PIXELS // 4 :: PIXELS // 2]
        if quarters.reshape(4, 3).tolist() != [[0, 0, 0], [255, 0, 0], [0, 0, 0], [0, 0, 0]]:
            raise RenderError("OpenGL drew the test picture wrongly; reinstall the graphics driver or libosmesa6")
        device = re.search(r"OpenGL renderer string:\s*(.*)", self._window.ReportCapabilities())
        return device[1] if device else "unknown device"

    def draw_surface(self, shaded: Shaded) -> Image.Image:
        surface, points, cells = vtkPolyData(), vtkPoints(), vtkCellArray()
        points.SetData(numpy_to_vtk(shaded.points))
        cells.SetData(3, numpy_to_vtk(shaded.triangles.ravel(), deep=True))
        surface.SetPoints(points)
        surface.SetPolys(cells)
        surface.GetPointData().SetScalars(numpy_to_vtk(shaded.colours))
        self._mapper.SetInputData(surface)
        return self._photograph()

    def draw_prop(self, prop: vtkProp) -> Image.Image:
        self._actor.VisibilityOff()
        self._scene.AddViewProp(prop)
        picture = self._photograph()
        self._scene.RemoveViewProp(prop)
        self._actor.VisibilityOn()
        return picture

    def release(self, prop: vtkProp) -> None:
        prop.ReleaseGraphicsResources(self._window)

    def _photograph(self) -> Image.Image:
        self._window.Render()
        pixels = vtkUnsignedCharArray()
        self._window.GetRGBACharPixelData(0, 0, PIXELS - 1, PIXELS - 1, 0, pixels, 0)
        return Image.frombytes("RGB", (PIXELS, PIXELS), vtk_to_numpy(pixels).data, "raw", "RGBX", 0, -1)
