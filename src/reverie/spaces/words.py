"""Turns a short text into a fixed number of categories, one for each word."""

import re
import zlib

SPARE_CODES = 32  # shared by the words that the vocabulary lacks


def split(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


def category_count(vocabulary: tuple[str, ...]) -> int:
    return 1 + len(vocabulary) + SPARE_CODES


def word_codes(text: str, vocabulary: tuple[str, ...], length: int) -> list[int]:
    """0 follows the last word. The end of a longer text counts as one word, so that it still makes a difference."""
    words = split(text)
    if len(words) > length:
        words[length - 1 :] = [" ".join(words[length - 1 :])]
    codes = [
        vocabulary.index(word) if word in vocabulary else len(vocabulary) + zlib.crc32(word.encode()) % SPARE_CODES
        for word in words
    ]
    return [1 + code for code in codes] + [0] * (length - len(codes))
