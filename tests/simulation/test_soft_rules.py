"""Shortlists, against the scores that a real kube-scheduler logs when it is given every node."""

import random
import re
from collections import Counter, defaultdict

import numpy as np

from extender.lab import objects
from extender.lab.cluster import Lab
from extender.lab.waiting import wait_for
from extender.state.node_info import read_node
from extender.state.pod_info import read_pod
from extender.state.scheduling_rules import PREFERRED, REQUIRED
from tests.support.world import World

APPS = ("web", "db", "cache")
KEYS = ("kubernetes.io/hostname", objects.ZONE_LABEL, "rack")
SOFT_SCORERS = ("NodeAffinity", "InterPodAffinity", "PodTopologySpread")
LOGGED_SCORE = re.compile(r'pod="default/(\S+)" plugin="(\w+)" node="(\S+)" score=(\d+)')


def random_rules(rng):
    def term():
        return {"labelSelector": {"matchLabels": {"app": rng.choice(APPS)}}, "topologyKey": rng.choice(KEYS)}

    def weighted(key, make):
        return {
            PREFERRED: [{"weight": rng.choice([1, 30, 100]), key: make()} for _ in range(rng.randint(1, 2))]
        }

    def on_nodes():
        key, value = rng.choice([("rack", str(rng.randrange(7))), ("disk", "ssd"), (KEYS[1], "c")])
        return {
            "matchExpressions": [{"key": key, "operator": rng.choice(["In", "NotIn"]), "values": [value]}]
        }

    affinity = {
        "nodeAffinity": weighted("preference", on_nodes),
        "podAffinity": weighted("podAffinityTerm", term),
        "podAntiAffinity": weighted("podAffinityTerm", term),
    }
    spread = [
        term()
        | {"topologyKey": key, "maxSkew": rng.choice([1, 3]), "whenUnsatisfiable": "ScheduleAnyway"}
        | {"nodeTaintsPolicy": rng.choice(["Honor", "Ignore"])}
        for key in rng.sample(KEYS, rng.choice([0, 0, 1, 2]))
    ]
    return {
        "affinity": {kind: rule for kind, rule in affinity.items() if rng.random() < 0.35},
        "topologySpreadConstraints": spread,
    }


def fill(lab, world, rng):
    """Makes nodes and running pods, whose own terms bear on the pods to come."""
    for number in range(130):
        labels = {"rack": str(number % 7)} if number % 11 else {}
        labels |= {"disk": "ssd"} if rng.random() < 0.05 else {}
        taints = [{"key": "kept", "effect": "NoSchedule"}] if number >= 120 else []
        node = lab.api.create(objects.node(f"n{number}", "abc"[number % 3], labels=labels, taints=taints))
        world.cluster.put_node(f"n{number}", read_node(node), world.now)
        world.sample(f"n{number}", rng.uniform(0.05, 0.6))
    near_db = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "rack"}
    rules = [{}, random_rules(rng), random_rules(rng), {"affinity": {"podAffinity": {REQUIRED: [near_db]}}}]
    for number in range(40):
        where = {"nodeName": f"n{rng.randrange(130)}", "labels": {"app": rng.choice(APPS)}}
        running = objects.pod(f"running-{number}", cpu="1m", **where, **rng.choice(rules))
        world.put(read_pod(lab.api.create(running)))
    return [f"n{number}" for number in range(120)]


def test_a_shortlist_holds_a_node_that_the_scheduler_scores_highest(tmp_path):
    rng, world, kinds = random.Random(1), World(), Counter()
    with Lab(logs=tmp_path, kubelets=False) as lab:
        offered = fill(lab, world, rng)
        config = lab.stock_scheduler_config({"schedulerName": objects.SCHEDULER_NAME})
        scheduler = lab.start_scheduler(
            config | {"percentageOfNodesToScore": 100}, "--vmodule=schedule_one=10"
        )
        asked = {}
        for number in range(120):
            name = f"p{number}"
            manifest = objects.pod(name, cpu="1m", labels={"app": rng.choice(APPS)}, **random_rules(rng))
            info = world.put(read_pod(lab.api.create(manifest)))
            shortlist = world.placer.filter(info, offered, world.now, shorten=True).shortlist
            asked[name] = [offered[at] for at in np.flatnonzero(shortlist)], world.scores(info, offered)
            wait_for(lambda name=name: lab.api.get("Pod", name, "default")["spec"].get("nodeName"))
            lab.api.delete("Pod", name, "default")
            world.remove(info.uid)
        logged = defaultdict(Counter)
        for name, scorer, node, score in LOGGED_SCORE.findall(scheduler.output()):
            logged[name][node] += int(score) * (scorer in SOFT_SCORERS)

    for name, (shortlist, ours) in asked.items():
        by_rules = logged[name]
        assert by_rules.keys() == set(offered)
        with_ours = {node: score + 10 * ours[node] for node, score in by_rules.items()}
        for scores in (by_rules, with_ours):
            assert max(map(scores.get, shortlist)) == max(scores.values()), name
        by_load = sorted(offered, key=ours.get)[-16:]
        kinds["alone" if len(shortlist) == 1 else "short" if len(shortlist) < 60 else "long"] += 1
        kinds["load alone would miss it"] += max(map(by_rules.get, by_load)) < max(by_rules.values())
    assert min(kinds["alone"], kinds["short"], kinds["load alone would miss it"]) >= 5, kinds
