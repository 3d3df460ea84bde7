"""The error that OpenVMR raises for faults that the user can mend."""


class OpenVMRError(Exception):
    """Bad input or a missing resource. The message is one line that names the cause."""
