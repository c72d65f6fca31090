"""Folders of tests for CTest, as CMake would write them. What the tests leave behind lies in $STATE."""

import itertools

ODD_NAMES = [
    ["a.b", "a+b", "aXb"],
    ["(1)", "[2]*", "a|b", "^$"],
    ["é", "a b", "<&>"],
    ["0x7f00aa11bb22", "0x7f00aa11bb33"],
]


class Draft:
    depends_on_order = False  # all order is declared

    def __init__(self, rng, name, kind):
        self.rng, self.name = rng, name
        self.tests, self.below, self.fixtures = [], [], []
        self._numbers = itertools.count()
        self._anchor = None
        first = self.add("true")
        self._anchor = first if rng.random() < 0.85 else None  # joins all into one suite, which is much cheaper

    def new_name(self):
        return f"{self.name}{next(self._numbers)}"

    def add(self, command, name=None, place=None, **properties):
        name = name or self.new_name()
        if self._anchor and "FIXTURES_REQUIRED" not in properties:
            properties.setdefault("DEPENDS", self._anchor)
        place = self.rng.randint(0, len(self.tests)) if place is None else place
        self.tests.insert(place, _test(name, command, properties))
        return name

    def crowd(self):
        """A number of tests for a group, at times more than one regular expression of CMake's can name."""
        return 120 if self.rng.random() < 0.1 else self.rng.randint(1, 3)

    def files(self):
        files = {f"{self.name}/CTestTestfile.cmake": "".join(self.tests) + "subdirs(below)\n" * bool(self.below)}
        return files | ({f"{self.name}/below/CTestTestfile.cmake": "".join(self.below)} if self.below else {})


def _test(name, command, properties):
    words = f"sh -c [=[{command}]=]" if command else "./absent"
    pairs = " ".join(f'{key} "{value}"' for key, value in properties.items())
    return f"add_test([=[{name}]=] {words})\n" + f"set_tests_properties([=[{name}]=] PROPERTIES {pairs})\n" * bool(
        pairs
    )


def _fixture(draft, setup="true", user="true", cleanup="true"):
    name, crowd = draft.new_name(), draft.crowd()
    at = f'd="$STATE/{name}"; '
    draft.fixtures.append(name)
    for _ in range(crowd):
        draft.add(at + 'test -d "$d"', FIXTURES_REQUIRED=name)
    draft.add(at + user, place=0, FIXTURES_REQUIRED=name)
    draft.add(at + f'rm -rf "$d" && mkdir "$d" && {setup}', FIXTURES_SETUP=name)
    draft.add(at + f'rmdir "$d" && {cleanup}', FIXTURES_CLEANUP=name)
    return f"for {crowd + 1}"


def _chain(draft, last):
    """The test that must run last is written first."""
    first, crowd = draft.new_name(), draft.crowd()
    at = f'f="$STATE/{first}"; '
    for _ in range(crowd):
        draft.add("true", DEPENDS=first)
    draft.add(at + last, place=0, DEPENDS=first)
    draft.add(at + 'touch "$f"', first, place=len(draft.tests))
    return f"for {crowd + 1}"


def _namesakes(draft, *commands):
    draft.below.append(_test(draft.add(commands[0]), commands[1], {}))


def _odd_names(draft, command):
    prefix, (odd, *others) = draft.new_name(), draft.rng.choice(ODD_NAMES)
    fixture = {"FIXTURES_REQUIRED": draft.fixtures[-1]} if draft.fixtures else {}
    for name in (odd, *others):
        draft.add(command if name == odd else "true", f"{prefix} {name}", **fixture)
    return repr(odd)


def interruption(draft):
    send = 'n=$(cat "$t"); rm "$t"; kill -$n $(cat "$STATE/pid"); sleep 600'
    fixture = {"FIXTURES_REQUIRED": draft.fixtures[-1]} if draft.fixtures else {}
    draft.add(f't="$STATE/{draft.name}.stop"; if test -e "$t"; then {send}; fi', **fixture)


def sound_fixture(draft):
    return _fixture(draft)


def sound_chain(draft):
    return _chain(draft, 'test -e "$f"')


def skip(draft):
    draft.add("exit 77", **draft.rng.choice([{"SKIP_RETURN_CODE": 77}, {"DISABLED": "ON"}]))


def will_fail(draft):
    draft.add("false", WILL_FAIL="ON")


def odd_names(draft):
    return _odd_names(draft, "true")


def namesakes(draft):
    _namesakes(draft, "true", "true")


def failure(draft):
    ways = [("false", {}), ("kill -SEGV $$", {}), ("true", {"WILL_FAIL": "ON"})]
    command, properties = draft.rng.choice([*ways, ("echo bad", {"FAIL_REGULAR_EXPRESSION": "bad"})])
    draft.add(command, **properties)
    return repr(command)


def missing_program(draft):
    draft.add(None)


def bad_fixture(draft):
    phase = draft.rng.choice(["setup", "user", "cleanup"])
    return f"{phase} {_fixture(draft, **{phase: 'false'})}"


def cleanup_finds_leak(draft):
    return _fixture(draft, user='touch "$d/leak"')


def fails_after_its_dependency(draft):
    """The second way uses up what it finds, so it passes if it is run again without the test that it depends on."""
    command = draft.rng.choice(['! test -e "$f"', '! rm "$f"'])
    return f"{command!r} {_chain(draft, command)}"


def failing_odd_name(draft):
    return _odd_names(draft, "false")


def failing_namesake(draft):
    _namesakes(draft, *draft.rng.choice([("true", "false"), ("false", "true"), ("false", "false")]))


HARMLESS = [sound_fixture, sound_chain, skip, will_fail, odd_names, namesakes]
FAULTS = [failure, missing_program, bad_fixture, *[cleanup_finds_leak] * 2, fails_after_its_dependency]
FAULTS += [failing_odd_name, failing_namesake]
