"""Draws faults of one instruction each. The tested Python runs this: draw.py SAMPLER COUNT SEED > FAULTS

It samples the program counter while an operation runs, turns an instruction at one such place into its neighbour, and
keeps the change if the operation still ends, with a result that torch.testing.assert_close refuses.
"""

import ctypes
import functools
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import WORKLOADS

# By mnemonic: pairs of opcodes, of which the first turns into the second.
NEIGHBOURS = {
    r"v?(add|sub|mul|div|max|min)[sp][sd]": "585c 5c58 5958 5e59 5f5d 5d5f",
    r"vfn?m(add|sub)\d+[sp][sd]": " ".join(f"{code:x}{code ^ 2:x}" for code in range(0x98, 0xC0)),
    r"v?p(add|sub)[bwdq]": "fcf8 f8fc fdf9 f9fd fefa fafe d4fb fbd4",
    r"v?p(max|min)[su][bwd]": "3c38 383c 3d39 393d 3e3a 3a3e 3f3b 3b3f eeea eaee deda dade",
    r"v?p(and|or|xor|mullw|mulld)": "dbeb ebef efeb d5fd 403d",
    r"add|sub": "0028 2800 0129 2901 022a 2a02 032b 2b03",
}
# Whole registers and the stack mostly hold addresses. A wrong one writes anywhere, and would spoil the other faults.
ON_ADDRESSES = re.compile(r"(add|sub) +(%r(?!\d+[dwb])\w+,%|.*\(%r[sb]p\))")
PREFIXES = {0x66, 0xF2, 0xF3, *range(0x40, 0x50)}
BUILD_SIZE, TRIES = 20, 6
MEMORY = os.open("/proc/self/mem", os.O_RDONLY)


@functools.cache
def library():
    """The start and the end of its code in memory, and where that starts in the file."""
    for line in open("/proc/self/maps"):  # noqa: SIM115
        span, rights, offset, *_, path = line.split()
        if "x" in rights and path.endswith("libtorch_cpu.so"):
            return (*(int(each, 16) for each in span.split("-")), int(offset, 16))


def inputs(dtype, backward):
    kind = getattr(torch, dtype)

    def make(shape, low, high):
        if kind.is_floating_point or kind.is_complex:
            return torch.empty(shape, dtype=kind).uniform_(low, high).requires_grad_(backward)
        return torch.randint(1 if low > 0 or dtype == "uint8" else -9, 10, shape, dtype=kind)

    torch.manual_seed(0)
    names = {"torch": torch, "F": torch.nn.functional}
    for name, low, high in (("x", -3, 3), ("y", -3, 3), ("p", 0.5, 3), ("u", 0.05, 0.95)):
        names[name] = make((256, 768), low, high)
    for name, shape in (("im", (4, 64, 28, 28)), ("vol", (2, 16, 8, 16, 16)), ("seq", (8, 64, 256))):
        names[name] = make(shape, -3, 3)
    names["last"] = names["im"].detach().contiguous(memory_format=torch.channels_last).requires_grad_(backward)
    names["rows"], names["columns"] = torch.randint(256, (256,)), torch.randint(768, (256, 768))
    if dtype == "float32":
        names["q"] = torch.quantize_per_tensor(names["last"].detach(), 0.05, 100, torch.quint8)
    return names


def operation(expression, dtype, backward):
    names = inputs(dtype, backward)
    forward = functools.partial(eval, compile(expression, "workload", "eval"), names)
    if not backward:
        return lambda: [forward()]
    result = forward()
    leaves = [each for each in names.values() if isinstance(each, torch.Tensor) and each.requires_grad]
    weights = torch.randn_like(result)
    return lambda: torch.autograd.grad(result, leaves, weights, retain_graph=True, allow_unused=True)


def kernels_of(run):
    found = set()

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if not operator.is_view:
                found.add(operator._schema.name.partition("::")[2].strip("_").removeprefix("native_"))
            return operator(*args, **(kwargs or {}))

    with Watcher():
        run()
    return sorted(found)


def hot_places(sampler, run):
    sampler.sample(1000)
    end = time.monotonic() + 0.15
    while time.monotonic() < end:
        run()
    sampler.sample(0)
    places = (ctypes.c_ulong * ctypes.c_int.in_dll(sampler, "count").value).in_dll(sampler, "places")
    return [place for place in places if library()[0] <= place < library()[1]]


def changes_after(place):
    """Those that are possible in the next few instructions: the address of the opcode, its new value, and the text."""
    with tempfile.NamedTemporaryFile() as code:
        code.write(os.pread(MEMORY, 96, place))
        code.flush()
        command = ["objdump", "-D", "-b", "binary", "-m", "i386:x86-64", "--insn-width=15", code.name]
        listing = subprocess.check_output(command, text=True)
    for offset, digits, text in re.findall(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t(.*)", listing, re.MULTILINE)[:10]:
        data, at = bytes.fromhex(digits), 0
        while at < len(data) - 1 and data[at] in PREFIXES:
            at += 1
        at += 2 if data[at : at + 2] == b"\x0f\x38" else {0xC5: 2, 0xC4: 3, 0x0F: 1}.get(data[at], 0)
        for mnemonics, pairs in NEIGHBOURS.items():
            new = dict(map(bytes.fromhex, pairs.split())).get(data[at]) if at < len(data) else None
            if new is not None and re.fullmatch(mnemonics, text.split()[0]) and not ON_ADDRESSES.match(text):
                yield place + int(offset, 16) + at, new, " ".join(text.split())


def effect(changes, run, sound):
    """In a forked process: "same", "wrong", or "ended" for a crash, a hang or an error."""
    if not (child := os.fork()):
        code = 2
        try:
            signal.alarm(5)
            memory = os.open("/proc/self/mem", os.O_WRONLY)
            for address, byte in changes:
                os.pwrite(memory, bytes([byte]), address)
            results = run()
            for address, _ in changes:  # the comparison must be sound; MEMORY is still the parent's
                os.pwrite(memory, os.pread(MEMORY, 1, address), address)
            code = 1
            torch.testing.assert_close(results, sound, equal_nan=True)
            code = 0
        finally:
            os._exit(code)
    return {0: "same", 1: "wrong"}.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "ended")


def draw_one(sampler, draw, taken):
    name, expression, dtypes = draw.choice(WORKLOADS)
    dtype = draw.choice(dtypes)
    backward = "int" not in dtype and draw.random() < 0.4
    try:
        run = operation(expression, dtype, backward)
        sound = run()
    except (RuntimeError, TypeError):  # it lacks this dtype, or a gradient
        return None
    places = hot_places(sampler, run)
    for place in draw.sample(places, min(TRIES, len(places))):
        if changes := [each for each in changes_after(place) if each[0] not in taken]:
            address, byte, text = draw.choice(changes)
            if effect([(address, byte)], run, sound) == "wrong":
                fault = {"operator": name, "dtype": dtype, "backward": backward, "expression": expression}
                fault.update(instruction=text, offset=address - library()[0] + library()[2], byte=byte)
                return {**fault, "kernels": kernels_of(run)}, (address, byte), run, sound
    return None


def fits(build, drawn):
    """Whether no fault of the build could be taken for another."""
    fault, change, run, sound = drawn
    if len(build) >= BUILD_SIZE or effect([each[1] for each in build], run, sound) != "same":
        return False
    for other, _, its_run, its_sound in build:
        shares_a_kernel = other["dtype"] == fault["dtype"] and set(other["kernels"]) & set(fault["kernels"])
        if other["operator"] == fault["operator"] or shares_a_kernel:
            return False
        if other["dtype"] == fault["dtype"] and effect([change], its_run, its_sound) != "same":
            return False
    return True


def main():
    torch.set_num_threads(1)
    sampler, count, draw = ctypes.CDLL(sys.argv[1]), int(sys.argv[2]), random.Random(int(sys.argv[3]))
    builds, taken = [[] for _ in range(count // BUILD_SIZE)], set()
    while len(taken) < count:
        drawn = draw_one(sampler, draw, taken)
        for build in sorted(builds, key=len) if drawn else ():
            if fits(build, drawn):
                taken.add(drawn[1][0])
                build.append(drawn)
                break
    print(json.dumps([[each[0] for each in build] for build in builds], indent=1))


if __name__ == "__main__":
    main()
