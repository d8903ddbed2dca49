"""Defines the errors and the warning that reading traces can give."""


class TraceError(ValueError):
    """The traces cannot be read, or do not hold what was asked for."""


class UnsupportedFormat(TraceError):
    """A file is in a format that we recognize but cannot read.

    Args:
        description: What the file is, worded to follow "The file is", such as "a zip archive".
        advice: A sentence that tells the user what to do.
        may_hold_spans: Whether skipping such a file may leave an answer incomplete.
    """

    def __init__(self, description: str, advice: str, may_hold_spans: bool = True) -> None:
        super().__init__(f"{description}. {advice}")
        self.may_hold_spans = may_hold_spans


class HalfWrittenWarning(str):
    """The text of the warning that a file's last line is not finished yet.

    Warnings are plain strings. This subclass lets code recognize one without reading its words.
    """


def is_half_written(warning: str) -> bool:
    """Return whether a warning is about an unfinished last line, which a live view can ignore."""
    return isinstance(warning, HalfWrittenWarning)
