"""The refiner's layers, to ONNX and back."""

from __future__ import annotations

import io
import warnings

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from convert.checkpoint import OPSET
from convert.training.loop import fast_arithmetic
from engines.refiner import PATCH_SHAPE

LAYERS = ((2, 16, 4, 2), (16, 16, 3, 1), (16, 32, 4, 2), (32, 32, 3, 1), (32, 32, 3, 1))
"""Channels in and out, kernel and stride."""
STRIDE = 4
VOTE_GAIN = 16 / 3
FALLOFF = 0.0075
"""In logits for each squared voxel: at first, the cells near the middle count most."""


class RefinerNetwork(nn.Module):  # type: ignore[misc]
    """Each cell of a coarse grid votes for the landmark from what lies around it, and weighs its vote on each axis.

    With a few hundred landmarks to learn from, many weak local votes carry over to new heads better than one answer.
    """

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential()
        for before, after, kernel, stride in LAYERS:
            self.trunk.extend([nn.Conv3d(before, after, kernel, stride, padding=1), nn.SiLU()])
            nn.init.kaiming_normal_(self.trunk[-2].weight)
        self.head = nn.Conv3d(LAYERS[-1][1], 6, 1)
        cells = patch_voxels(STRIDE)
        self.register_buffer("cells", cells.flatten(1), persistent=False)

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        return self.vote(hu)[0]

    def vote(self, hu: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From (n, *PATCH_SHAPE) HU to the (n, 3) answers and the (n, 3, cells) votes, in voxels."""
        soft_tissue, everything = hu.clamp(-150, 150) / 100, hu.clamp(-1000, 2500) / 700
        windows = torch.stack([soft_tissue, everything], dim=1)
        if self.training:
            with fast_arithmetic(hu.device):
                features = self.trunk(windows.contiguous(memory_format=torch.channels_last_3d)).float()
        else:
            features = self.trunk(windows)
        steps, logits = self.head(features).flatten(2).split(3, dim=1)
        votes = self.cells + VOTE_GAIN * steps
        weights = (logits - FALLOFF * self.cells.square().sum(dim=0)).softmax(dim=-1)
        return (votes * weights).sum(dim=-1), votes

    def to_onnx(self) -> bytes:
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            self.to("cpu", memory_format=torch.contiguous_format).eval()
            torch.onnx.export(self, (torch.zeros(1, *PATCH_SHAPE),), file, opset_version=OPSET, dynamo=False)
        return file.getvalue()

    @classmethod
    def from_onnx(cls, graph: bytes) -> RefinerNetwork:
        network = cls()
        weights = {one.name: numpy_helper.to_array(one) for one in onnx.load_from_string(graph).graph.initializer}
        network.load_state_dict({name: torch.tensor(weights[name]) for name in network.state_dict()})
        return network


def patch_voxels(stride: int = 1) -> torch.Tensor:
    """(3, slices, rows, columns): how many columns, rows and slices each cell lies from the middle of a patch."""
    lines = [(torch.arange(size // stride) - (size // stride - 1) / 2) * stride for size in PATCH_SHAPE]
    return torch.stack(torch.meshgrid(*lines, indexing="ij")[::-1])
