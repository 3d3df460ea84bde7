"""Turn what people type into the kind of caption that a paired encoder was trained on."""

import math
import re
import unicodedata

from openvmr.common.errors import OpenVMRError

MAX_CHARACTERS = 10_000
WORDS_PER_PIECE = 44  # About what fits into 64 tokens.

_FOOTAGE = r"(?:the|this|these|that|my) (?:video|clip|footage|recording)s?"
_PART = r"(?:the|all|all[ ]the|any|every)[ ](?:moment|part|scene|clip|shot|time|bit)s?[ ](?:where|when|with)"
_REQUEST = re.compile(
    rf"""^(?:please[ ])?(?:(?:can|could)[ ]you[ ](?:please[ ])?)?
    (?:
        (?:find(?:[ ]me)?|show[ ]me)(?:[ ](?:{_PART}|where|when))? | (?:show[ ])?{_PART}
      | (?:search|look)[ ]for | i(?:'m|[ ]am)[ ]looking[ ]for | where's | when's
      | (?:(?:when|where|at[ ]what[ ](?:time|point))[ ])?
        (?: (?:is|are|was|were)(?:[ ]there)?(?:[ ]any)? | (?:do|did|can)[ ](?:i|we|you)[ ]see | do | does | did )
    )[ ](?=\S)""",
    re.VERBOSE,
)
_TAIL = re.compile(rf"(?:,? please| (?:anywhere )?in {_FOOTAGE})+$")
_WRAPPING = " .?!\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"


def check_sentence(sentence: str) -> None:
    """Refuse a sentence that cannot describe anything, before any slow work starts."""
    if not isinstance(sentence, str):
        raise OpenVMRError(f"the sentence is a {type(sentence).__name__}, not a text; ask for one sentence at a time")
    if len(sentence) > MAX_CHARACTERS:
        raise OpenVMRError(f"the sentence has {len(sentence):,} characters; the limit is {MAX_CHARACTERS:,}")
    if not _tidy(sentence):
        raise OpenVMRError("the sentence is empty; describe what to look for, as in 'a red car drives past'")


def as_captions(sentence: str) -> list[str]:
    """The sentence in lower case, without the words that only ask, in pieces that a text tower takes whole.

    >>> as_captions("Is there a RED car in this video?")
    ['a red car']
    """
    words = _TAIL.sub("", _REQUEST.sub("", _tidy(sentence))).split()
    if not words:
        return [""]
    size = math.ceil(len(words) / math.ceil(len(words) / WORDS_PER_PIECE))
    return [" ".join(words[first : first + size]) for first in range(0, len(words), size)]


def _tidy(sentence: str) -> str:
    text = unicodedata.normalize("NFKC", sentence).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    visible = "".join(letter for letter in " ".join(text.split()) if letter.isprintable())
    return visible.strip(_WRAPPING)
