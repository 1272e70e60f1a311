"""The paper's recipe, as a careful reader would write it, for `omline bench --baseline` to time.

YOLOv8s sees every slice at 512 pixels; SimpleITK reads, rotates and writes; VTK makes a surface and one picture.
The paper published no weights, so the network is untrained, which takes the same time, and the rotation that it
would have found is handed in. Run as: python -m convert.baseline ORDER_JSON ANSWER_FILE
"""

import json
import shutil
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import vtkmodules.vtkRenderingOpenGL2  # noqa: F401 (registers the OpenGL classes)
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D
from vtkmodules.vtkIOImage import vtkPNGWriter
from vtkmodules.vtkRenderingCore import (
    vtkActor,
    vtkPolyDataMapper,
    vtkRenderer,
    vtkRenderWindow,
    vtkWindowToImageFilter,
)

from convert.checkpoint import new_network

# isort: split
import torch

INPUT_SIZE = 512
BATCHES = {"cpu": (2, 4, 8), "cuda": (16, 32, 64)}
WINDOW_HU = (-200, 600)
AIR_HU, BONE_HU = -1000, 300
PICTURE_SIZE = 768


class Recipe:
    """Holds what a service would keep warm: the network and the render window."""

    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._dtype = torch.float16 if self.device == "cuda" else torch.float32
        network = new_network("s").fuse(verbose=False).eval()
        self._network = network.to(self.device, self._dtype, memory_format=torch.channels_last)
        self._batch = min(BATCHES[self.device], key=self._seconds_per_slice)
        self._mapper = vtkPolyDataMapper(scalar_visibility=False)
        self._scene = vtkRenderer()
        self._scene.AddActor(vtkActor(mapper=self._mapper))
        self._window = vtkRenderWindow(off_screen_rendering=True, size=(PICTURE_SIZE, PICTURE_SIZE), multi_samples=0)
        self._window.AddRenderer(self._scene)

    def _seconds_per_slice(self, batch: int) -> float:
        """The recipe gets the batch size that suits this machine best."""
        hu = np.zeros((batch, INPUT_SIZE, INPUT_SIZE), np.int16)
        return min(timeit.repeat(lambda: self.detect(hu, batch), number=1, repeat=2)) / batch

    def run(self, source: Path, out: Path, axes: Any, *, slices: int | None = None) -> dict[str, float]:
        """Milliseconds by stage. A warm-up needs to detect on only a few `slices`."""
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        marks = {"start": time.perf_counter()}
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(source)), sitk.sitkInt16)
        marks["read"] = time.perf_counter()
        self.detect(sitk.GetArrayFromImage(image)[:slices], self._batch)
        marks["detect"] = time.perf_counter()
        straight = rotate(image, axes)
        write_series(straight, out)
        marks["reformat"] = time.perf_counter()
        self.render(straight, out / "skull.png")
        marks["render"] = time.perf_counter()
        stages = dict(zip(list(marks)[1:], (1000 * np.diff(list(marks.values()))).tolist(), strict=True))
        return stages | {"end to end": sum(stages.values())}

    def detect(self, hu: Any, batch: int) -> Any:
        """The slice of each class's most confident box. Only that box counts, so no time goes on NMS."""
        low, high = WINDOW_HU
        scores = []
        with torch.inference_mode():
            for some in torch.from_numpy(hu).split(batch):
                grey = ((some.to(self.device, self._dtype) - low) / (high - low)).clamp(0, 1)[:, None]
                if grey.shape[2:] != (INPUT_SIZE, INPUT_SIZE):
                    grey = torch.nn.functional.interpolate(grey, INPUT_SIZE, mode="bilinear")
                pictures = grey.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
                scores.append(self._network(pictures)[0][:, 4:].amax(2))
        return torch.cat(scores).argmax(0).cpu()

    def render(self, image: sitk.Image, path: Path) -> None:
        volume = vtkImageData(dimensions=image.GetSize(), spacing=image.GetSpacing())
        volume.GetPointData().SetScalars(numpy_to_vtk(sitk.GetArrayViewFromImage(image).ravel()))
        surface = vtkFlyingEdges3D(input_data=volume, compute_scalars=False)
        surface.SetValue(0, BONE_HU)
        self._mapper.SetInputConnection(surface.GetOutputPort())
        camera = self._scene.GetActiveCamera()
        camera.SetFocalPoint(0, 0, 0)
        camera.SetPosition(0, -1, 0)
        camera.SetViewUp(0, 0, 1)
        self._scene.ResetCamera()
        self._window.Render()
        picture = vtkWindowToImageFilter(input=self._window, should_rerender=False)
        vtkPNGWriter(file_name=str(path), input_connection=picture.GetOutputPort()).Write()


def rotate(image: sitk.Image, axes: Any) -> sitk.Image:
    centre = image.TransformContinuousIndexToPhysicalPoint([(count - 1) / 2 for count in image.GetSize()])
    rotation = sitk.AffineTransform(np.transpose(axes).ravel().tolist(), (0, 0, 0), centre)
    return sitk.Resample(image, rotation, sitk.sitkLinear, AIR_HU)


def write_series(image: sitk.Image, out: Path) -> None:
    writer = sitk.ImageFileWriter()
    for k in range(image.GetDepth()):
        piece = image[:, :, k : k + 1]
        piece.SetMetaData("0008|0060", "CT")
        piece.SetMetaData("0020|0013", str(k + 1))
        writer.SetFileName(str(out / f"{k:05d}.dcm"))
        writer.Execute(piece)


def main(order: dict[str, Any], answer: Path) -> None:
    recipe, source, out = Recipe(), Path(order["source"]), Path(order["out"])
    recipe.run(source, out, order["axes"], slices=1)
    runs = [recipe.run(source, out, order["axes"]) for _ in range(order["runs"])]
    answer.write_text(json.dumps({"device": recipe.device, "runs": runs}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
