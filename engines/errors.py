"""What can go wrong with a model or an engine."""


class ModelError(Exception):
    """A model file or its card is missing or unusable. The message names the cause and the fix."""


class EngineError(Exception):
    """An engine could not start or could not run. It never stands for "no landmarks found"."""
