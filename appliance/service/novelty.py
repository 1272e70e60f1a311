"""Whether a series holds anything that its earlier results did not, whatever its files are now called."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from appliance.intake.records import Image
from appliance.intake.series import Series

DIGEST_BYTES = 8


@dataclass(frozen=True)
class Seen:
    """Short digests of facts about the slices that went into a series' results."""

    digests: frozenset[bytes] = frozenset()

    @classmethod
    def unpack(cls, packed: bytes) -> "Seen":
        return cls(frozenset(packed[start : start + DIGEST_BYTES] for start in range(0, len(packed), DIGEST_BYTES)))

    def pack(self) -> bytes:
        return b"".join(sorted(self.digests))

    def including(self, series: Series) -> "Seen":
        return Seen(self.digests | {_digest(fact) for image in _slices(series) for fact in _facts(image)})

    def covers(self, series: Series, *, any_syntax: bool) -> bool:
        """With `any_syntax`, a slice that comes again in a new transfer syntax is taken to have the same pixels."""
        for image in _slices(series):
            facts = [_digest(fact) in self.digests for fact in _facts(image)]
            in_new_syntax = len(facts) > 2 and not facts[2]
            if not all(facts[:2] if any_syntax and in_new_syntax else facts):
                return False
        return True


def _slices(series: Series) -> Iterator[Image]:
    for image in series.slices:
        yield image
        yield from series.arrangement.copies.get(image, ())


def _facts(image: Image) -> list[object]:
    """That it exists; and if it is usable, its place, its syntax and its pixels. Half of a known file adds nothing."""
    instance, encoding = image.instance, image.encoding
    if not image.whole or image.fault or encoding is None:
        return [tuple(instance)]
    place = (*instance, *(image.plane or ()))
    return [tuple(instance), place, (place, encoding.syntax), (place, encoding.syntax, encoding.sample, image.rescale)]


def _digest(fact: object) -> bytes:
    return hashlib.blake2b(repr(fact).encode(), digest_size=DIGEST_BYTES).digest()
