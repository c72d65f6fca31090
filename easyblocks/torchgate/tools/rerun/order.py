"""Finds the earlier tests that make a test fail, given a way to try any of them before it."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Callable

Tests = list[str]
Fails = Callable[[Tests], Awaitable[bool]]
GROWTH = 8
CONFIRMATIONS = 3  # a test that fails by chance then blames an order in less than 1 of 60 searches


async def culprits(earlier: Tests, fails: Fails) -> Tests:
    """Empty if it passes after them all. The nearest come first, since a long suite can take an hour."""
    size = 1
    while True:
        size *= GROWTH
        if earlier and await fails(earlier[-size:]):
            return await _narrow([], earlier[-size:], [], fails)
        if size >= len(earlier):
            return []


async def _narrow(before: Tests, suspects: Tests, after: Tests, fails: Fails) -> Tests:
    if len(suspects) == 1:
        return suspects
    first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
    for half in (second, first):
        if await fails(before + half + after):
            return await _narrow(before, half, after, fails)
    first = await _narrow(before, first, second + after, fails)  # it takes a test from each half
    return first + await _narrow(before + first, second, after, fails)


async def is_confirmed(found: Tests, fails: Fails) -> bool:
    """Not by turns, since a test that trips over what it has left behind fails every other time."""
    for earlier in [Tests()] * CONFIRMATIONS + [found] * CONFIRMATIONS:
        if await fails(earlier) != bool(earlier):
            return False
    return True
