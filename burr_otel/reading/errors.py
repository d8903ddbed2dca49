"""What reading can raise."""


class TraceError(ValueError):
    """The traces cannot be read, or do not hold what was asked for."""


class ForeignFormat(TraceError):
    """A file is in a format that is known, and is not read."""

    def __init__(self, what: str, advice: str, may_hold_spans: bool = True) -> None:
        super().__init__(f"{what}. {advice}")
        self.may_hold_spans = may_hold_spans


class HalfWrittenWarning(str):
    """The text of the warning that a file's last line is not finished yet."""


def is_half_written(warning: str) -> bool:
    """Return whether a warning is about an unfinished last line, which a live view can ignore."""
    return isinstance(warning, HalfWrittenWarning)
