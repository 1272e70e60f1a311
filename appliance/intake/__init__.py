"""Files -> Series -> Volume."""
