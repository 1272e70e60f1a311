"""What can go wrong with a model or an engine."""


class ModelError(Exception):
    """A model file or its card is missing or unusable. The message names the cause and the fix."""


class EngineError(Exception):
    """An engine could not start or could not run. It never stands for "no landmarks found"."""


class NotInstalled(EngineError):
    """The GPU libraries are absent, which is the normal state of a CPU-only install."""


class NoGpu(EngineError):
    """The GPU libraries are installed, but there is no driver or no card."""
