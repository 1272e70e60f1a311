"""Scans -> pictures for LabelImg, cut as the appliance will cut them for the model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from appliance.errors import UsageError
from appliance.landmarks.cavity import find_cavity
from appliance.landmarks.points import NAMES
from convert.dataset import LabelledHead, load_heads
from convert.detection_metrics import axial_planes, boxes_on
from convert.labelimg.annotations import write_yolo
from convert.labelimg.manifest import CLASS_LIST, MANIFEST, ExportedScan, Manifest
from convert.splits import join_patients, without_test
from engines.card import ModelCard

PICTURE_CARD = ModelCard(
    box="square", depth_gain=0, channel_offsets_mm=(0, 0, 0), provenance="Trained on slices that omline exported."
)
STEP_MM = (2.0, 5.0)
"""The scan's own step, within these limits: finer is needless labour, and coarser would miss canals."""


def export_slices(data: Path, out: Path, same_patient: Iterable[Sequence[str]] = ()) -> str:
    """Returns what to tell the user. A scan that has landmarks already gets its boxes too."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not an empty folder, and may hold boxes that were drawn; choose another")
    heads = without_test(join_patients(load_heads(data, unlabelled=True), same_patient))
    scans = [_export(head, out) for head in tqdm(heads, "exporting", unit="scan", disable=None)]
    out.mkdir(parents=True, exist_ok=True)
    manifest = Manifest(card=PICTURE_CARD, scans=scans)
    (out / MANIFEST).write_text(manifest.model_dump_json(by_alias=True, indent=1), encoding="utf-8")
    (out / "card.json").write_text(PICTURE_CARD.model_dump_json(indent=1), encoding="utf-8")
    return (
        f"Wrote {sum(scan.pictures for scan in scans)} pictures of {len(scans)} scans to {out}.\n"
        f"Open each scan's folder in LabelImg with its {CLASS_LIST}. The patient's left is on the picture's right."
    )


def _export(head: LabelledHead, out: Path) -> ExportedScan:
    volume = head.read_volume()
    cavity = find_cavity(volume)
    step_mm = float(np.clip(volume.stack.step_mm, *STEP_MM))
    planes = axial_planes(volume, PICTURE_CARD, cavity.centre if cavity else None, step_mm)
    scan = ExportedScan(
        name=head.name, patient=head.patient, split=head.split, step_mm=step_mm, pictures=len(planes.images)
    )
    folder = scan.picture(out, 0).parent
    folder.mkdir(parents=True)
    (folder / CLASS_LIST).write_text("".join(f"{name}\n" for name in NAMES), encoding="utf-8")
    for index, (image, boxes) in enumerate(zip(planes.images, boxes_on(planes, head, PICTURE_CARD), strict=True)):
        Image.fromarray(np.rint(image[1] * 255).astype(np.uint8)).save(scan.picture(out, index))
        if len(boxes):
            write_yolo(scan.picture(out, index), boxes, PICTURE_CARD.input_size)
    return scan
