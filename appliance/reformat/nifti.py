"""The straightened volume for research tools."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from appliance.geometry.arrays import UNSCANNED
from appliance.geometry.frame import HeadFrame
from appliance.reformat.straighten import Reformat

NIFTI_FILE = "straightened.nii.gz"
FILL_HU = -1024
"""NIfTI cannot declare padding, and a value far below air upsets registration and normalisation."""


def write_nifti(reformat: Reformat, frame: HeadFrame, path: Path) -> None:
    """In the head's frame: no rotation in the affine, and zero at the frame's origin."""
    image = sitk.GetImageFromArray(np.where(reformat.hu == UNSCANNED, np.int16(FILL_HU), reformat.hu))
    image.SetOrigin(frame.patient_to_head(reformat.grid.origin).tolist())
    image.SetSpacing(reformat.grid.spacing.tolist())
    sitk.WriteImage(image, str(path))
