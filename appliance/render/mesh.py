"""A closed triangle surface in patient coordinates, and its file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

from appliance.geometry.arrays import UNSCANNED, Mask, StoredHU
from appliance.render.views import Block, voxel_steps

CUT_GRADIENT = -UNSCANNED / 8
"""Only the step down to UNSCANNED is this steep."""


@dataclass(frozen=True, eq=False)
class Mesh:
    points: NDArray[np.float32]
    normals: NDArray[np.float32]
    triangles: NDArray[np.int32]
    """Anticlockwise from outside."""
    cut: Mask
    """The points where the surface ends because the scan does."""
    sharpness: NDArray[np.float32]
    """How steeply HU rise at each point, where 1 is usual for this mesh. It drops over a fracture or a suture."""

    @classmethod
    def of_block(cls, block: Block) -> Mesh:
        """The surface on which the block crosses zero."""
        contour = vtkFlyingEdges3D()
        contour.SetInputData(as_vtk_image(block.hu))
        contour.SetValue(0, -0.5)  # between whole HU, so that no triangle collapses on a voxel
        contour.ComputeScalarsOff()
        contour.ComputeNormalsOff()
        contour.ComputeGradientsOn()
        contour.Update()
        surface = contour.GetOutput()
        gradients = vtk_to_numpy(surface.GetPointData().GetArray("Gradients"))
        normals = gradients @ -np.linalg.inv(voxel_steps(block.stack)).T.astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals))
        normals /= np.maximum(lengths, 1e-6)[:, None]
        points = block.stack.index_to_patient(vtk_to_numpy(surface.GetPoints().GetData())).astype(np.float32)
        triangles = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).astype(np.int32).reshape(-1, 3)
        return cls(points, normals, triangles, lengths > CUT_GRADIENT, lengths / np.median(lengths[::16]))

    def write_ply(self, path: Path) -> None:
        """3D Slicer takes the coordinate system from the SPACE comment."""
        faces = np.empty(len(self.triangles), [("count", "u1"), ("corners", "V12")])
        faces["count"], faces["corners"] = 3, self.triangles.astype("<i4", copy=False).view("V12").ravel()
        header = (
            "ply\nformat binary_little_endian 1.0\ncomment SPACE=LPS\n"
            f"element vertex {len(self.points)}\nproperty float x\nproperty float y\nproperty float z\n"
            f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
        )
        with path.open("wb") as file:
            file.writelines([header.encode(), self.points.astype("<f4", copy=False).data, faces.view("u1").data])


def as_vtk_image(hu: StoredHU) -> vtkImageData:
    """In index space."""
    image = vtkImageData()
    image.SetDimensions(*hu.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(hu.ravel()))
    return image
