"""Volume rendering of the bone, in which thin bone is translucent and dense bone and metal are bright."""

import numpy as np
import vtkmodules.vtkRenderingVolumeOpenGL2  # noqa: F401 (registers the OpenGL classes)
from scipy.ndimage import maximum_filter
from vtkmodules.vtkCommonDataModel import vtkPiecewiseFunction
from vtkmodules.vtkCommonMath import vtkMatrix4x4
from vtkmodules.vtkRenderingCore import vtkColorTransferFunction, vtkVolume
from vtkmodules.vtkRenderingVolume import vtkFixedPointVolumeRayCastMapper

from appliance.geometry.arrays import Floats
from appliance.geometry.stack import Stack
from appliance.render.mesh import as_vtk_image
from appliance.render.views import Block, voxel_steps

TRANSFER = (
    (-80, (0.62, 0.25, 0.15), 0.0),
    (40, (0.85, 0.55, 0.36), 0.15),
    (300, (1.0, 0.9, 0.74), 0.6),
    (900, (1.0, 1.0, 0.96), 0.9),
)
"""HU above the surface's level, colour, and opacity per voxel."""


def bone_volume(block: Block) -> vtkVolume:
    """Cast on the CPU, so that it is the same under EGL and OSMesa."""
    colours, opacities = vtkColorTransferFunction(), vtkPiecewiseFunction()
    for hu, colour, opacity in TRANSFER:
        colours.AddRGBPoint(hu, *colour)
        opacities.AddPoint(hu, opacity)
    mapper = vtkFixedPointVolumeRayCastMapper()
    clear = 2 * TRANSFER[0][0]
    near_bone = maximum_filter(block.hu >= 0, 5)  # or the faint end of the curve would show the head holder
    mapper.SetInputData(as_vtk_image(np.where(near_bone, np.maximum(block.hu, clear), clear)))
    mapper.AutoAdjustSampleDistancesOff()
    mapper.SetSampleDistance(0.4)
    prop = vtkVolume()
    prop.SetMapper(mapper)
    look = prop.GetProperty()
    look.SetColor(colours)
    look.SetScalarOpacity(opacities)
    look.SetInterpolationTypeToLinear()
    look.ShadeOn()
    look.SetAmbient(0.2)
    look.SetDiffuse(0.8)
    look.SetSpecular(0.15)
    return prop


def face_camera(prop: vtkVolume, stack: Stack, centre: Floats, axes: Floats) -> None:
    """`axes` has the picture's right, up and towards the viewer as rows, in patient coordinates."""
    index_to_view = np.eye(4)
    index_to_view[:3] = axes @ np.column_stack([*voxel_steps(stack), stack.origins[0] - centre])
    matrix = vtkMatrix4x4()
    matrix.DeepCopy(index_to_view.ravel().tolist())
    prop.SetUserMatrix(matrix)
