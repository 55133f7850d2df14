"""Checkpoints of a week of usage for every synthetic workload, as a restarted extender finds them."""

import base64
import random
import time
import zlib

import orjson

from bench import synthetic
from extender.controllers.profiles.stored import FORMATS, SHARDS, shard_of
from extender.policy.document import Policy
from extender.state.cluster import Cluster
from extender.state.pod_info import read_pod
from extender.state.profiles import HOURS_KEPT, hour_of


def checkpoints(pods: int) -> list[bytes]:
    """Each shard's ConfigMap."""
    rng, hour = random.Random(0), hour_of(time.time())
    cluster = Cluster(Policy(), synthetic.SCHEDULER)
    shards: list[list[bytes]] = [[] for _ in range(SHARDS)]
    for number in range(0, pods, synthetic.REPLICAS):
        key = cluster.describe(info := read_pod(synthetic.pod(number))).profile_key
        assert key is not None
        peaks = ([unit * rng.randrange(300, 600) for _ in range(HOURS_KEPT)] for unit in (1, 10**6))
        shards[shard_of(key.workload)].append(
            orjson.dumps([*key.workload, info.request, *([hour, each] for each in peaks), key[1:]])
        )
    return [_config_map(lines) for lines in shards]


def _config_map(lines: list[bytes]) -> bytes:
    packed = base64.b64encode(zlib.compress(b"\n".join(lines), 1)).decode()
    stored = {"data": {"format": FORMATS[0]}, "binaryData": {"profiles": packed}}
    return orjson.dumps({"metadata": {"resourceVersion": "1"}, **stored})
