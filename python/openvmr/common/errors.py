"""The error that OpenVMR raises for faults that the user can mend."""


class OpenVMRError(Exception):
    """Bad input or a missing resource. The message is one line that names the cause.

    Messages and log lines name a parameter in backticks, such as `text_features`, and never a command-line option.
    The command line shows those that are its options as options.
    """


class BadValue(OpenVMRError, ValueError):
    """A value of the wrong type or size. As a ValueError, it gains its file and line when a reader meets it."""
