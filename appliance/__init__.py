"""Everything that runs on the box: files -> Series -> Volume -> Landmarks -> HeadFrame -> products -> outbox."""

__version__ = "0.2.0"
