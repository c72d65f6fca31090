"""The ``when`` of a rule: parsed first, so that mistakes show early, and evaluated later against the facts."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import archspec.cpu
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from torchgate.config import settings
from torchgate.config.host import CPU_VENDORS, VISIBLE_DEVICES, Facts
from torchgate.config.rules.names import matches
from torchgate.util.errors import UsageError, prefixed, refuse_unknown
from torchgate.worker.pytorch import facts as torch_facts
from torchgate.worker.pytorch.facts import ALL_FEATURES

Predicate = Callable[[Any], bool]

# The kernel's names, and EasyBuild's.
CPU_ARCHS = {name: name for name in ("x86_64", "aarch64", "ppc64le", "riscv64")}
CPU_ARCHS |= {"power": "ppc64le", "risc-v-64": "riscv64", "aarch32": "armv7l", "risc-v-32": "riscv32"}
GPU_ARCH = re.compile(torch_facts.GPU_ARCH)
CPU_FEATURES = {feature for cpu in archspec.cpu.TARGETS.values() for feature in cpu.features} | {"sve", "sve2", "vsx"}


class Key(NamedTuple):
    """How to read one key, which is also the name of a field of Facts."""

    predicate: Callable[[object], Predicate]  # from its value in a when
    fact: Callable[[str], Any]  # from its text in --assume


@dataclass(frozen=True)
class Condition:
    tests: tuple[tuple[str, Predicate], ...] = ()
    written: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.written,)  # predicates cannot be sent to another node

    def holds(self, facts: Facts) -> bool:
        return self.unknowns(facts) == []

    def unknowns(self, facts: Facts) -> list[str] | None:
        """The facts that would have to be known to decide, or None if a known one rules it out."""
        if any(getattr(facts, key) is not None and not test(getattr(facts, key)) for key, test in self.tests):
            return None
        return [key for key, _ in self.tests if getattr(facts, key) is None]


def parse(when: object, keys: Collection[str] | None = None) -> Condition:
    if not isinstance(when, Mapping):
        raise UsageError('when must be a table, such as { accelerator = "cuda" }')
    refuse_unknown("condition", when, keys or KEYS)
    tests = []
    for key, value in when.items():
        with prefixed(key):
            tests.append((key, KEYS[key].predicate(value)))
    return Condition(tuple(tests), dict(when))


def release(version: object) -> str:
    """The release numbers alone: 2.6.0a0, 2.6.0+cu124 and 2.6.0.post2 are all 2.6.0."""
    match = re.match(r"[0-9]+(\.[0-9]+)*", str(version).strip())
    return match[0] if match else ""


def strings(value: object) -> list[str]:
    """One string or a list of them, without stray spaces."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    if not values or not all(isinstance(each, str) and each.strip() for each in values):
        raise UsageError(f"expected a string or a list of strings, not {value!r}")
    return [str(each).strip() for each in values]


def _versions(value: object) -> Predicate:
    if isinstance(value, float):
        raise UsageError(f"write {value} in quotes, because 2.1 and 2.10 are the same number")
    ranges = [_range(text) for text in ([str(value)] if type(value) is int else strings(value))]
    return lambda version: bool(release(version)) and any(release(version) in each for each in ranges)


@functools.lru_cache(maxsize=1024)
def _range(text: str) -> SpecifierSet:
    plain = re.sub(r"(?<=[0-9])(\.?(a|b|rc|post|dev)[0-9]*|\+[\w.]+)", "", text.lower())
    try:
        versions = SpecifierSet(f"=={plain}.*" if release(plain) == plain else plain)  # "11.8" takes in 11.8.1
    except InvalidSpecifier:
        versions = SpecifierSet()
    edges = [release(each.version) for each in versions]
    if not edges or not all(edges):
        raise UsageError(f'{text!r} is not a version range such as ">=2.1,<2.7"')
    if not any(versions.filter(["0", "99999", *edges, *(f"{edge}.0.0.1" for edge in edges)])):
        raise UsageError(f"no version matches {text!r}; to allow two ranges, write them as a list")
    return versions


def _packages(value: object) -> Predicate:
    if not isinstance(value, Mapping):
        raise UsageError('expected a table, such as { numpy = ">=2" }')
    tests = {canonicalize_name(str(name)): _package(versions) for name, versions in value.items()}
    return lambda installed: all(test(installed.get(name)) for name, test in tests.items())


def _package(versions: object) -> Predicate:
    return (lambda version: version is None) if str(versions).strip().lower() == "absent" else _versions(versions)


def _words(value: object, valid: Collection[str]) -> list[str]:
    return [settings.word(each, "value", valid) for each in strings(value)]


def _one_of(valid: Collection[str]) -> Key:
    return Key(lambda value: set(_words(value, valid)).__contains__, lambda text: _words(text, valid)[0])


def _all_of(valid: Collection[str]) -> Key:
    def predicate(value: object) -> Predicate:
        wanted = _words(value, [*valid, *(f"!{name}" for name in valid)])
        return lambda present: all((name.lstrip("!") in present) != name.startswith("!") for name in wanted)

    return Key(predicate, lambda text: _words(text.split(","), valid))


def _cpu_archs(value: object) -> list[str]:
    return [CPU_ARCHS[name] for name in _words(value, CPU_ARCHS)]


def _gpu_archs(value: object) -> list[str]:
    archs = [name.lower() for name in strings(value)]
    for name in archs:
        if not GPU_ARCH.fullmatch(name):
            raise UsageError(f"{name!r} is not a GPU architecture such as sm_80 or gfx90a")
    return archs


def _any_gpu(patterns: list[str]) -> Predicate:
    return lambda present: any(matches(pattern.lower(), name.lower()) for pattern in patterns for name in present)


def _gpu_models(value: object) -> Predicate:
    return _any_gpu([f"*{model}*" for model in strings(value)])


def _named(value: object) -> Predicate:
    """By its name alone, or with its version behind a slash or a hyphen."""
    patterns = [pattern.lower() for pattern in strings(value)]

    def holds(fact: str) -> bool:
        forms = fact.partition("/")[0], fact, fact.replace("/", "-")
        return any(matches(pattern, form.lower()) for pattern in patterns for form in forms)

    return holds


def _toolchain(text: str) -> str:
    return re.sub(r"-(?=[0-9])", "/", strings(text)[0], count=1) if "/" not in text else text.strip()


def assumptions(pairs: Iterable[str]) -> dict[str, Any]:
    """Facts from KEY=VALUE texts."""
    facts: dict[str, Any] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        with prefixed(f"--assume {pair}"):
            key = settings.word(key, "fact", KEYS)
            facts[key] = KEYS[key].fact(value)
    if facts.keys() & {"gpu_arch", "gpu_model"}:
        facts.setdefault("gpus", 1)
    if facts.get("accelerator") == "cpu" or facts.get("gpus") == 0:
        facts = {"gpus": 0, "gpu_arch": [], "gpu_model": [], **facts}
    return facts


def _version(value: str) -> str:
    if not release(value):
        raise UsageError(f"{value!r} is not a version")
    return release(value)


def _installed(value: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in value.split(","))
    return {canonicalize_name(name.strip()): _version(version) for name, _, version in pairs}


KEYS = {
    "software": Key(_named, lambda text: strings(text)[0]),
    "toolchain": Key(_named, _toolchain),
    "pytorch": Key(_versions, _version),
    "python": Key(_versions, _version),
    "accelerator": _one_of(VISIBLE_DEVICES),
    "toolkit": Key(_versions, _version),
    "features": _all_of(ALL_FEATURES),
    "packages": Key(_packages, _installed),
    "cpu_arch": Key(lambda value: set(_cpu_archs(value)).__contains__, lambda text: _cpu_archs(text)[0]),
    "cpu_vendor": _one_of([*CPU_VENDORS.values(), "arm"]),
    "cpu_microarch": _one_of(archspec.cpu.TARGETS),
    "cpu_features": _all_of(CPU_FEATURES),
    "gpus": Key(_versions, settings.count),
    "gpu_arch": Key(lambda value: _any_gpu(_gpu_archs(value)), lambda text: _gpu_archs(text.split(","))),
    "gpu_model": Key(_gpu_models, lambda text: strings(text.split(","))),
}
