"""The images of one series, from their headers alone."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from pydicom.charset import convert_encodings
from pydicom.dataset import Dataset

from appliance.errors import Refusal
from appliance.geometry.stack import Stack
from appliance.intake.elements import Elements
from appliance.intake.gaps import Gap, check_gaps
from appliance.intake.parsing import BULK_DATA, PIXEL_DATA, Parser
from appliance.intake.records import Image, Instance
from appliance.intake.stacking import Arrangement
from appliance.intake.storage import Opener
from appliance.outbox.result import Reason

SINGLE_IMAGE = Reason(code="single_image", message="A single image, not a stack.")


@dataclass(frozen=True, eq=False)
class Series:
    """Only `stack` and `check_gaps` raise Refusal. A selection keeps the whole series' identity."""

    images: tuple[Image, ...]
    """All that were found, with copies and with those that are left out."""
    arrangement: Arrangement
    picked: range
    """The indices of the selected slices."""

    def __len__(self) -> int:
        return len(self.picked)

    def __bool__(self) -> bool:
        return True

    @property
    def key(self) -> str:
        """The same for every part of this series; unlike the UID, never shared by two patients or studies."""
        return self.images[0].series_key

    @property
    def uid(self) -> str:
        return self.images[0].series_uid

    @cached_property
    def slices(self) -> list[Image]:
        return [self.arrangement.slices[index] for index in self.picked]

    @property
    def typical_image(self) -> Image:
        slices = self.arrangement.slices or self.images
        return slices[len(slices) // 2]

    @cached_property
    def stack(self) -> Stack:
        if self.arrangement.stack is None:
            reason = self.skip or self.arrangement.refusal
            assert reason
            raise Refusal(reason.code, reason.message)
        return self.arrangement.stack.select(slice(self.picked.start, self.picked.stop, self.picked.step))

    def select(self, slices: slice) -> Series:
        return replace(self, picked=self.picked[slices])

    @property
    def skip(self) -> Reason | None:
        """Why this series is no job for omline at all."""
        slices = self.arrangement.slices
        if not slices:
            return self.images[0].foreign
        first = slices[0]
        alone = len(slices) == 1 and first.whole and first.encoding and first.encoding.frames == 1
        return SINGLE_IMAGE if alone else None

    @property
    def instances(self) -> list[Instance]:
        return [image.instance for image in self.slices]

    @property
    def excluded(self) -> list[Reason]:
        return [
            Reason(code=reason.code, message=f"{count} image{'s' * (count > 1)} left out: {reason.message}")
            for reason, count in sorted(self.arrangement.left_out.items(), key=lambda item: item[0].message)
        ]

    @property
    def gaps(self) -> list[Gap]:
        """Those between the selected slices."""
        return [gap for gap in self.arrangement.gaps if self.picked and self.picked[0] <= gap.after < self.picked[-1]]

    @property
    def missing_slices(self) -> int:
        return sum(gap.missing for gap in self.gaps)

    def check_gaps(self) -> None:
        check_gaps(self.gaps, len(self))

    @property
    def thickness_mm(self) -> float:
        """0 if it is not known."""
        return self.arrangement.stack.thickness_mm if self.arrangement.stack else self.typical_image.thickness_mm

    @property
    def visits(self) -> float:
        """How often the series shows each position, on average."""
        origins = [image.plane.origin for image in self.arrangement.copies if image.plane]
        return len(origins) / max(len({tuple(round(x, 1) for x in origin) for origin in origins}), 1)

    @cached_property
    def fingerprint(self) -> str:
        """Of the stack's instances and their places; the same in any transfer syntax and under any file names."""
        slices = self.arrangement.slices or self.images
        return _digest((self.key, image.instance, image.plane, image.whole) for image in slices)

    @cached_property
    def content_digest(self) -> str:
        """Also covers a sample of each slice's bytes, so it changes when the same UIDs come with other pixels."""
        slices = [
            copy for image in self.arrangement.slices for copy in (image, *self.arrangement.copies.get(image, ()))
        ]
        return _digest((self.key, image.identity) for image in slices)

    @property
    def acquisition_key(self) -> str | None:
        """Equal for series with the same frame of reference that come from one exposure.

        Where no UID names it, the second in which scanning began does. That is weaker: a helical scan may time each
        slice, and then thin and thick ones begin at different moments.
        """
        image, slices = self.typical_image, self.arrangement.slices
        began = min((each.acquired for each in slices if each.acquired), default=None)
        scan = image.exposure if image.exposure and all(each.exposure == image.exposure for each in slices) else began
        if not (scan and image.frame_of_reference):
            return None
        return _digest([(image.patient_key, image.frame_of_reference, scan)])

    @property
    def header(self) -> Dataset:
        """Of one slice, without pixels. Each access gives a new Dataset whose elements still hold their raw bytes."""
        elements, implicit, little_endian = self._header
        header = Dataset({element.tag: element for element in elements.values()})
        encodings = convert_encodings(elements.text("SpecificCharacterSet").split("\\"))
        header.set_original_encoding(implicit, little_endian, encodings)
        return header

    @cached_property
    def _header(self) -> tuple[Elements, bool, bool]:
        image = self.typical_image
        with Opener() as opener, opener.open(image.location) as source:
            parser = Parser(source)
            parser.read_until(PIXEL_DATA if image.instance.frame else BULK_DATA)
        frame = image.instance.frame
        return (
            parser.elements.frames(slice(frame - 1, frame))[0] if frame else parser.elements,
            source.implicit,
            source.little_endian,
        )


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(sorted(set(map(repr, parts)))).encode()).hexdigest()
