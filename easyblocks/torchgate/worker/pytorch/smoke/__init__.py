"""The smoke checks. Each returns what it found, fails by raising, or raises Skip or Doubt."""


class Skip(Exception):
    """The check cannot run here."""


class Doubt(Exception):
    """It is worth a warning."""


def expect(holds: object, complaint: str) -> None:
    """Not an assert statement, which PYTHONOPTIMIZE would take out."""
    if not holds:
        raise AssertionError(complaint)
