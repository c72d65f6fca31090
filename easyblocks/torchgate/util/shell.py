"""Quotes the words of a command that is printed for a user to copy. The result has only printable characters."""

import shlex
from collections.abc import Iterable


def quote(word: str) -> str:
    """A word with a control character, or with a byte that is not text, is written as $'...'."""
    if word.isprintable():
        return shlex.quote(word)
    return f"$'{''.join(map(_escaped, word))}'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "\\'":
        return character
    stands_for_a_byte = "\udc80" <= character <= "\udcff"
    encoded = character.encode(errors="surrogateescape" if stands_for_a_byte else "surrogatepass")
    return "".join(f"\\{byte:03o}" for byte in encoded)
