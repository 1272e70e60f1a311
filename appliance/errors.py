"""How omline says no. A refusal or a usage error may not hold a patient's name or ID."""


class Refusal(Exception):
    """This series cannot be standardized. `code` is stable; `message` says what is wrong and what to do."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class UsageError(Exception):
    """A command, path or setting is wrong. The command line prints the message as one line and exits 2."""


def internal_fault(error: Exception) -> str:
    """The line for an error that omline did not foresee."""
    return f"internal fault ({type(error).__name__}: {error}); OMLINE_DEBUG=1 shows where"
