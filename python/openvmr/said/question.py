"""Read a sentence as a question about what was said."""

import re
import unicodedata
from dataclasses import dataclass

from openvmr.encoders.wording import as_captions

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Each letter counts as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+")
_IGNORED = re.compile(r"['\u2019\u0300-\u036f\u0591-\u05c7\u064b-\u065f]|(?<=\d),(?=\d{3})")  # Accents among them.
_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "  # noqa: SIM905
    "seventeen eighteen nineteen twenty".split()
)
_SPELLED = {str(number): word for number, word in enumerate(_NUMBERS)} | {"mr": "mister", "dr": "doctor", "ok": "okay"}
_QUOTED = re.compile(r'(?<!\d)["\u201c\u201e\u00ab\u300c]([^"\u201c\u201d\u00bb\u300d]+)["\u201c\u201d\u00bb\u300d]')
_SPEAKER = r"(?:he|she|they|i|we|you|who|some(?:one|body)|any(?:one|body)|people|(?:the|an?|my|our) \w+)"
_ASKING = re.compile(
    rf"""^(?:(?:where|when|what)[ ](?:(?:does|do|did)[ ])?)?(?:{_SPEAKER.replace(" ", "[ ]")}[ ](?:(?:is|are)[ ])?)?
    (?: (?:talk(?:s|ed|ing)?|speak(?:s|ing)?|spoke|says?|discussion)[ ]about | mention(?:s|ed|ing)?(?:[ ]of)?
      | discuss(?:es|ed|ing)? | explain(?:s|ed|ing)? | (?:says?|saying)(?:[ ]that)? | said(?=\W*$)
    )\b[ :,]*""",
    re.VERBOSE,
)
_INQUIRY = re.compile(r"(?:how|why|whether|what|which|who|should) ")  # No picture is described so.
COMMON = frozenset(
    "a about after all also am an and any are as at be been before being but by can could did do does dont each for "  # noqa: SIM905
    "from get gets go goes had has have he her here hers him his how i if in into is it its just like many me more "
    "much must my no not of off on one only or other our out over she should so some someone something still than "
    "that the their them then there these they this those to too up us very was we were what when where whether "
    "which while who why will with would you your".split()
)


_LEADING_ON = frozenset(
    "a an and as at be been but by for from had he his i if in into its my not of on or our she so than that the "  # noqa: SIM905
    "their they to upon was we were which who with your".split()
)


def breaks_off(words: list[str]) -> bool:
    """Whether they end in mid-phrase, as a quotation may and a topic does not. A question may end in any word."""
    return words[-1] in _LEADING_ON and words[0] not in ("what", "who", "how", "which", "why", "where", "when")


def like_a_caption(words: list[str]) -> bool:
    """Such as "a red car" or "fire engine", but not "a poem about the moon"."""
    return "about" not in words and (words[0] in ("a", "an", "something", "someone") or COMMON.isdisjoint(words))


def split_words(text: str) -> list[str]:
    """Without case, accents or punctuation, so that what is typed and what is written down compare equal."""
    plain = text.lower() if text.isascii() else unicodedata.normalize("NFKD", text).casefold()
    return [_SPELLED.get(word, word) for word in _WORD.findall(_IGNORED.sub("", plain))]


@dataclass(frozen=True)
class Question:
    """
    Attributes:
        topic: the sentence without the words that only ask, such as "where does she talk about".
        exact: the runs of words that stood in quotes.
        only_exact: whether it holds nothing but those.
        of_speech: whether its wording shows that it is about speech, and so describes no picture.
        only_speech: whether it cannot even be a caption, as "a man talking about cars" can.
    """

    topic: str
    exact: list[list[str]]
    only_exact: bool
    of_speech: bool
    only_speech: bool

    @staticmethod
    def of(sentence: str) -> "Question":
        exact = [words for words in map(split_words, _QUOTED.findall(sentence)) if words]
        whole = " ".join(as_captions(sentence))
        topic = _ASKING.sub("", whole) or whole
        rest = split_words(_ASKING.sub("", " ".join(as_captions(_QUOTED.sub(" ", sentence)))))
        only_exact = bool(exact) and COMMON.issuperset(rest)
        asking = whole[: len(whole) - len(topic)]
        inquiry = _INQUIRY.match(whole) is not None
        caption = re.search(r"^an? |ing\b", asking)
        return Question(
            topic,
            exact,
            only_exact,
            only_exact or bool(asking) or inquiry,
            (only_exact or bool(asking)) and not caption,
        )
