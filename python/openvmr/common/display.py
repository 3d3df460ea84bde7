"""Times and names as people read them."""


def clock(seconds: float) -> str:
    """
    >>> clock(3725.6)
    '1:02:06'
    """
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def printable(name: object) -> str:
    """A file name or sentence with control characters and undecodable bytes spelt out, so that it stays text."""
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in str(name))
