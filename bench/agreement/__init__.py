"""Gives random clusters and pods to the real kube-scheduler and to `explain`, and compares their nodes.

A recording extender notes the nodes that the stock filters leave, and refuses them all, so nothing moves.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import orjson
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Struct

from bench.agreement.draws import SCHEDULER, Draw
from bench.common import argument_parser, positive
from extender._proto import explain_pb2 as pb
from extender._proto.extender_pb2_grpc import ExtenderStub
from extender.lab.cluster import Lab
from extender.lab.waiting import wait_for
from extender.state.fields import Json


@dataclass
class Comparison:
    pods: int = 0
    with_a_node: int = 0
    unknown: int = 0  # pods for which `explain` says that it cannot tell; it must then pass no fewer nodes
    causes: Counter[str] = field(default_factory=Counter)  # the pods for which each was a node's first
    differences: list[Json] = field(default_factory=list)


@contextmanager
def _recording_scheduler(lab: Lab) -> Iterator[dict[str, list[str]]]:
    """Yields the nodes that it offered, by pod."""
    offers: dict[str, list[str]] = {}

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offers[request["Pod"]["metadata"]["name"]] = request["NodeNames"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        config = lab.stock_scheduler_config({"schedulerName": SCHEDULER})
        config["clientConnection"] |= {"qps": 1000, "burst": 1000}
        url = f"http://127.0.0.1:{server.server_port}"
        config["extenders"] = [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}]
        scheduler = lab.start_scheduler(config)
        try:
            yield offers
        finally:
            scheduler.kill()
            server.shutdown()


def compare(lab: Lab, seed: int, pods: int, result: Comparison) -> None:
    draw = Draw(seed, int(lab.api.request("GET", "/version")["minor"]))
    for manifest in draw.cluster():
        lab.api.create(manifest)
    for manifest, is_terminating in draw.bound_pods():
        metadata = lab.api.create(manifest)["metadata"]
        if is_terminating:
            lab.api.delete("Pod", metadata["name"], metadata["namespace"], grace=3600)
    manifests = [draw.waiting_pod(f"pod-{number}") for number in range(pods)]
    created = list(map(lab.api.create, manifests))
    extender = lab.start_extender()

    def was_tried(metadata: Json) -> bool:
        return "conditions" in lab.api.get("Pod", metadata["name"], metadata["namespace"])["status"]

    with _recording_scheduler(lab) as offers:
        for pod in created:
            wait_for(partial(was_tried, pod["metadata"]), "the scheduler to try every pod")
    with grpc.insecure_channel(extender.grpc) as channel:
        explain = ExtenderStub(channel).Explain
        for manifest, pod in zip(manifests, created, strict=True):
            name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
            live, offered = (
                explain(pb.ExplainRequest(namespace=namespace, pod=name)),
                set(offers.get(name, ())),
            )
            # An older API server drops the fields that it does not know, so the manifest may say more.
            written = manifest if "LabelKeys" not in str(manifest["spec"]["affinity"]) else pod
            for answer in (live, explain(pb.ExplainRequest(manifest=ParseDict(written, Struct())))):
                passed = set(answer.node_names)
                if not (offered <= passed if answer.not_modelled else offered == passed):
                    only = {"scheduler": sorted(offered - passed), "explain": sorted(passed - offered)}
                    result.differences.append(
                        {"seed": seed, "pod": pod["spec"], "name": name, "passedOnlyBy": only}
                    )
                    break
            result.pods += 1
            result.with_a_node += bool(offered)
            result.unknown += bool(live.not_modelled)
            result.causes.update({pb.Cause.Name(group.cause) for group in live.groups})


def main(arguments: list[str]) -> None:
    parser = argument_parser("agreement", __doc__)
    for flag, default in {"--clusters": 10, "--pods": 1000, "--seed": 1}.items():
        parser.add_argument(flag, type=positive, default=default, help=f"default: {default}")
    parser.add_argument("--kubernetes", help="a minor version that the lab has, such as 1.30")
    options, result = parser.parse_args(arguments), Comparison()
    for seed in range(options.seed, options.seed + options.clusters):
        with Lab(kubernetes=options.kubernetes, kubelets=False) as lab:
            compare(lab, seed, options.pods, result)
    if options.json:
        print(orjson.dumps(result).decode())
    else:
        print(f"{result.pods:,} pods, {result.with_a_node:,} with a node, {result.unknown:,} unknown.")
        print(*(f"  {count:6,} {cause}" for cause, count in result.causes.most_common()), sep="\n")
        print(f"{len(result.differences):,} differences.", *result.differences[:5], sep="\n")
    sys.exit(bool(result.differences))
