"""Judges what the smoke check speed has measured. Slowness is only ever a warning, since nodes are noisy. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torchgate.model.results import SmokeCheck
from torchgate.model.smoke import PASSED, WARNING
from torchgate.worker import speeds
from torchgate.worker.pytorch.configuration import REFERENCE_BLAS
from torchgate.worker.speeds import Speeds

ONE_THREAD, THREADS = "speed:cpu", "speed:threads"
# How many times slower an operation must be to get a warning
THAN_PEER, THAN_PEER_WITH_THREADS = 1.6, 2.0
THAN_MACHINE = 3.3  # MKL on an AMD CPU, or a kernel for AVX2 on one with AVX-512, is up to 2.3 times slower
WITH_CAUSE = 1.7  # if the build is known to lack what it needs for that operation
THAN_PRODUCT, THAN_PRODUCT_ON_GPU = 4.0, 10.0
USABLE_PEAK = 0.85  # the share that a good BLAS reaches
LEAST_AT_WORK = 1.1  # threads
OLD_KERNEL = re.compile(
    r"kernel for (katmai|prescott|core2|penryn|dunnington|nehalem|atom|sandybridge|opteron|barcelona|bobcat|bulldozer"
    r"|piledriver|steamroller|generic)",
    re.IGNORECASE,
)
# The variables that choose the code for an operation, or for each BLAS
CHOOSE_CODE = {speeds.ELEMENTWISE: "ATEN_CPU_CAPABILITY", speeds.CONVOLUTION: "(ONEDNN|DNNL)_MAX_CPU_ISA"}
CHOOSE_KERNEL = {
    "OpenBLAS": "OPENBLAS_CORETYPE",
    "FlexiBLAS": "FLEXIBLAS",
    "BLIS": "BLIS_ARCH_TYPE",
    "MKL": "MKL_ENABLE_INSTRUCTIONS",
}
CHOOSE_THREADS = "(OMP|OPENBLAS|GOTO|MKL|BLIS|FLEXIBLAS)_NUM_THREADS"
OWN_CODE = "torch's own code, as when it is compiled without optimisation"
Facts = Mapping[str, Any]


class Peer(NamedTuple):
    """The reference or the baseline."""

    name: str
    speeds: Mapping[str, Speeds]  # by check
    facts: Facts


class Bar(NamedTuple):
    """What an operation is held against."""

    name: str
    rate: float
    limit: float
    peer: Peer | None = None


class Judge(NamedTuple):
    own: Peer
    peers: Sequence[Peer]
    environ: Mapping[str, str]

    def check(self, name: str) -> SmokeCheck:
        rates = self.own.speeds[name]
        slow, causes = [], []
        for operation in filter(rates.get, speeds.OPERATIONS):
            bars = [*self._of_peers(name, operation), *self._of_machine(name, operation)]
            if bar := next((each for each in bars if each.rate > each.limit * rates[operation]), None):
                slow.append(f"{operation} is {bar.rate / rates[operation]:.1f} times slower than {bar.name}")
                causes += self._causes(name, operation, bar.peer)
        if serial := self._serial(name):
            slow.append(f"only one thread works in: {', '.join(serial)}")
            causes += self._variables(CHOOSE_THREADS) or [f"a build or a BLAS without threads ({self._blas})"]
        cause = [f"likely cause: {', and '.join(dict.fromkeys(causes))}"] if causes else []
        detail = "; ".join([*slow, *cause, self._figures(name)])
        return SmokeCheck(name=name, state=WARNING if slow else PASSED, detail=detail, speeds=rates)

    @property
    def _blas(self) -> str:
        return str(self.own.facts.get("blas"))

    def _of_peers(self, name: str, operation: str) -> Iterator[Bar]:
        """What the core itself has lost since then is not held against the build."""
        for peer in self.peers:
            theirs = peer.speeds.get(name, {})
            if operation in theirs and theirs.get(speeds.THREADS) == self.own.speeds[name].get(speeds.THREADS):
                now, then = (each.speeds.get(ONE_THREAD, {}).get(speeds.PEAK) for each in (self.own, peer))
                allowance = max(1, then / now) if now and then and name in (ONE_THREAD, THREADS) else 1
                limit = THAN_PEER_WITH_THREADS if name == THREADS else THAN_PEER
                yield Bar(f"in {peer.name}", theirs[operation], limit * allowance, peer)

    def _of_machine(self, name: str, operation: str) -> Iterator[Bar]:
        rates, serial = self.own.speeds[name], self.own.speeds.get(ONE_THREAD, {})
        if name == THREADS:
            if operation in serial and operation not in self._serial(name):
                yield Bar("with one thread", serial[operation], 1.5)
                yield Bar(f"{rates[speeds.THREADS]:g} cores allow", serial[operation] * rates[speeds.THREADS], 5)
            return
        limit = WITH_CAUSE if self._lack(operation) else THAN_MACHINE
        products = (
            USABLE_PEAK * rates.get(speeds.PEAK, 0),
            rates.get(speeds.ONEDNN, 0),
            rates.get(speeds.NUMPY_PRODUCT, 0),
        )
        if operation in (speeds.PRODUCT, speeds.CONVOLUTION):
            yield Bar("this core allows", max(products), limit)
        if operation == speeds.DOUBLE_PRODUCT:
            yield Bar("this core allows", max(products) / 2, limit)
        if operation == speeds.ELEMENTWISE:
            yield Bar(speeds.NUMPY_EXP, rates.get(speeds.NUMPY_EXP, 0), limit)
        if operation in (speeds.CONVOLUTION, speeds.ATTENTION, speeds.TRAINING):
            limit = THAN_PRODUCT if name == ONE_THREAD else THAN_PRODUCT_ON_GPU
            yield Bar("a product with as much arithmetic", rates[speeds.PRODUCT], limit)

    def _lack(self, operation: str) -> str:
        """What the build is known to lack for an operation on this CPU."""
        facts = self.own.facts
        has_avx2 = "avx2" in (facts.get("cpu_features") or ())
        if operation == speeds.ELEMENTWISE:
            return "torch uses no vector kernels" if has_avx2 and facts.get("vector_level") == "DEFAULT" else ""
        if operation == speeds.CONVOLUTION:
            return "the build has no oneDNN" if has_avx2 and "mkldnn" not in (facts.get("features") or ()) else ""
        if REFERENCE_BLAS in self._blas:
            return f"torch calls {self._blas}"
        return f"a BLAS kernel for an older CPU ({self._blas})" if has_avx2 and OLD_KERNEL.search(self._blas) else ""

    def _causes(self, name: str, operation: str, peer: Peer | None) -> list[str]:
        if name not in (ONE_THREAD, THREADS):
            return self._changes(peer, "gpu_model", "gpu_driver", "toolkit")
        if name == THREADS and not peer:
            return ["threads that compete for their cores, as those of two thread pools do"]
        if not peer and operation in (speeds.ATTENTION, speeds.TRAINING):  # which were held against the same BLAS
            return [OWN_CODE]
        lack = [self._lack(operation)] if self._lack(operation) else []
        if operation in CHOOSE_CODE:
            causes = lack or self._changes(peer, "vector_level", "cpu_microarch") or [OWN_CODE]
            return causes + self._variables(CHOOSE_CODE[operation])
        causes = lack or self._changes(peer, "blas", "cpu_microarch") or [f"its BLAS ({self._blas})"]
        return causes + self._variables("|".join(each for blas, each in CHOOSE_KERNEL.items() if blas in self._blas))

    def _changes(self, peer: Peer | None, *facts: str) -> list[str]:
        ours, theirs = self.own.facts, peer.facts if peer else {}
        changed = [fact for fact in facts if theirs.get(fact) not in (None, ours.get(fact))]
        return [f"{fact} is {ours.get(fact)} in place of {theirs[fact]}" for fact in changed]

    def _variables(self, names: str) -> list[str]:
        return [f"{name}={value} is set" for name, value in sorted(self.environ.items()) if re.fullmatch(names, name)]

    def _serial(self, name: str) -> list[str]:
        rates = self.own.speeds[name]
        return [each for each in speeds.THREADED if rates.get(speeds.working(each), LEAST_AT_WORK) < LEAST_AT_WORK]

    def _figures(self, name: str) -> str:
        rates, serial = self.own.speeds[name], self.own.speeds.get(ONE_THREAD, {})
        measured = [each for each in speeds.OPERATIONS if each in rates]
        if name != THREADS:
            flops = ", ".join(f"{each} {rates[each]:g}" for each in measured if each != speeds.ELEMENTWISE)
            return f"GFLOP/s: {flops}; {speeds.ELEMENTWISE}: {rates[speeds.ELEMENTWISE]:g} billion elements a second"
        gains = ", ".join(f"{each} {rates[each] / serial[each]:.1f}" for each in measured if each in serial)
        threads = f"{rates[speeds.THREADS]:g}"
        return f"speed-up with {threads} threads: {gains}" if gains else f"threads: {threads}; not timed on a busy node"
