"""Turns the faults of injection/sitecustomize.py on and off."""

from pathlib import Path


class Switches:
    def __init__(self, folder):
        self.folder = Path(folder) / "faults"
        self.folder.mkdir(parents=True)
        injection = Path(__file__).with_name("injection")
        self.environment = {"PYTHONPATH": str(injection), "OMLINE_TEST_FAULTS": str(self.folder)}

    def on(self, fault):
        (self.folder / fault).touch()

    def off(self, fault):
        (self.folder / fault).unlink()
