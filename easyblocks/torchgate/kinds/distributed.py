"""What one of PyTorch's distributed suites needs, going by its source. Pure.

A wrong guess costs time and no test: all GPUs stay visible, and a test that runs out of memory or finds its port taken
is retried with the machine to itself.
"""

from __future__ import annotations

import math
import re

from torchgate.runner.schedule import PORT

RANKS = 4  # the world size that the helpers' classes have
_PORT = re.compile(r"(?:tcp://[\w.]+:|port\w*[\"'\]]* ?[=:,] ?(?:str\()?[\"']?)([0-9]{4,5})\b", re.IGNORECASE)
_HELPERS_PORT = re.compile("_dynamo_dist_per_rank_init|DynamoDistributed"), "6789"
_CLASS = re.compile(r"^class \w+\((.*?)\):(.*?)(?=^class |\Z)", re.MULTILINE | re.DOTALL)
_WORLD_SIZE = re.compile(r"def world_size\(.*\n(?:.*\n)*?\s*return (.*)")
_WITH_RANKS = re.compile("MultiProc|DTensor(Test|Continuous)|ShardedTensorTestBase|DistributedTestBase|FSDPTest|Rpc")
_ON_EVERY_GPU = re.compile(
    r"FSDPTest\b|DynamoDistributedMultiProc|MultiProcContinu?ous"
)  # unless the class has its own world size
_AT_LEAST = re.compile(r"(?:lt_x_gpu\(|device_count\(\) *<=? *|nproc.per.node\W+)([0-9]+)")


def port_lock(source: str) -> str | None:
    """Only suites that name the same port need to take turns."""
    helpers, port = _HELPERS_PORT
    ports = [port] if helpers.search(source) else _PORT.findall(source)
    return f"{PORT} {min(ports)}" if ports else None


def gpus(source: str) -> float:
    """The most that any of its tests asks for; infinite if one has a rank on each."""
    sizes = (_world_size(bases, body) for bases, body in _CLASS.findall(source))
    return max([1, *map(int, _AT_LEAST.findall(source)), *sizes])


def _world_size(bases: str, body: str) -> float:
    if not (own := _WORLD_SIZE.search(body)):
        return math.inf if _ON_EVERY_GPU.search(bases) else RANKS if _WITH_RANKS.search(bases) else 1
    numbers = [int(number) for number in re.findall(r"\b[0-9]+\b", own[1])]
    if re.search("device_count", own[1], re.IGNORECASE) and "min(" not in own[1]:
        return math.inf
    return max(numbers, default=RANKS)
