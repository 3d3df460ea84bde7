"""An encoder reads "but not" and "or" as more words to match, so a sentence is taken apart at them first."""

import re

MAX_ALTERNATIVES = 6

_BUT_NOT = re.compile(
    r""",?[ ](?:but[ ]not?|and[ ]not|except(?:[ ]for)?|excluding|other[ ]than
    |(?:that|which|who|but)[ ](?:is|are)(?:[ ]not|n['\u2019]t))[ ](?!only[ ])|,[ ]not[ ]""",
    re.IGNORECASE | re.VERBOSE,
)
_OR = re.compile(r",? n?or |, (?=an? .* or )", re.IGNORECASE)
_ARTICLE = re.compile(r"\b(?:an?|the|someone|somebody)\b", re.IGNORECASE)
_ONE_WORD = re.compile(r"(.*\b(?:an?|the) )(\w+) or (\w+)(.*)", re.IGNORECASE)
_SHORT = 3  # Words in a phrase such as "a white car".
_QUOTES = '"\N{LEFT DOUBLE QUOTATION MARK}'


def take_apart(sentence: str) -> tuple[list[str], list[str]]:
    """The things of which any one will do, and those to leave out. What is not plainly either stays as it was typed.

    >>> take_apart("a red car or a white car, but not a cartoon")
    (['a red car', 'a white car'], ['a cartoon'])
    """
    wanted, *unwanted = _BUT_NOT.split(" ".join(sentence.split()))
    is_paragraph = re.search(r"[.!?;] \w", sentence)
    if is_paragraph or any(mark in sentence for mark in _QUOTES) or not all(map(_has_words, [wanted, *unwanted])):
        return [sentence], []
    return _alternatives(wanted), [one for part in unwanted for one in _OR.split(part) if _has_words(one)]


def _has_words(text: str) -> bool:
    return any(letter.isalnum() for letter in text)


def _alternatives(text: str) -> list[str]:
    first, *others = _OR.split(text)
    if not 0 < len(others) < MAX_ALTERNATIVES:
        return [text]
    if not all(map(_ARTICLE.match, others)):  # "A red or white car".
        found = _ONE_WORD.fullmatch(text) if len(others) == 1 else None
        return [found[1] + word + found[4] for word in found.group(2, 3)] if found else [text]
    articles, last = [found.start() for found in _ARTICLE.finditer(first)], others[-1].split()
    if articles and articles[-1] and all(len(one.split()) <= _SHORT for one in others):  # "He holds a cat or a dog".
        return [first, *(first[: articles[-1]] + one for one in others)]
    size = len(first.split())
    if (
        size <= _SHORT and len(articles) == 1 and _ARTICLE.search(" ".join(last[size:]))
    ):  # "A cat or a dog sleeps on a sofa".
        return [*(" ".join([one, *last[size:]]) for one in [first, *others[:-1]]), others[-1]]
    return [first, *others]
