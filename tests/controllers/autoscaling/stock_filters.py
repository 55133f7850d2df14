"""The stock filters that the scenarios need, for the stand-ins. They share no code with the product."""

from extender.quantity import parse_millicores

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def request_of(pod):
    return parse_millicores(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def node_terms(pod):
    return (
        pod["spec"]
        .get("affinity", {})
        .get("nodeAffinity", {})
        .get(REQUIRED, {})
        .get("nodeSelectorTerms", [{}])
    )


def _holds(rule, labels):
    if rule["operator"] in ("In", "NotIn"):
        return (labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")
    return (rule["key"] in labels) == (rule["operator"] == "Exists")


def _by_domain(rule, packing):
    counts, wanted = {}, rule["labelSelector"]["matchLabels"].items()
    for node, pods in packing:
        domain = node["metadata"]["labels"].get(rule["topologyKey"])
        counts[domain] = counts.get(domain, 0) + sum(
            wanted <= pod["metadata"]["labels"].items() for pod in pods
        )
    return counts


def _ports(pod):
    return {port["hostPort"] for port in pod["spec"]["containers"][0].get("ports", ())}


def _listed_resources(pod, packing):
    """One that no node lists is served through DRA, here on every node."""
    names = pod["spec"]["containers"][0]["resources"]["requests"]
    return [name for name in names if any(name in node["status"]["allocatable"] for node, _ in packing)]


def stock_fit(pod, node, residents, packing):
    """`packing` has every node with its pods, this one included."""
    spec, labels = pod["spec"], node["metadata"]["labels"]
    tolerated, affinity = {each["key"] for each in spec.get("tolerations", ())}, spec.get("affinity", {})

    def beside(rule):
        return _by_domain(rule, packing)[labels.get(rule["topologyKey"])]

    return (
        sum(map(request_of, [pod, *residents])) <= parse_millicores(node["status"]["allocatable"]["cpu"])
        and all(t["key"] in tolerated or t["effect"] != "NoSchedule" for t in node["spec"].get("taints", ()))
        and spec.get("nodeSelector", {}).items() <= labels.items()
        and any(
            all(_holds(rule, labels) for rule in term.get("matchExpressions", ())) for term in node_terms(pod)
        )
        and all(name in node["status"]["allocatable"] for name in _listed_resources(pod, packing))
        and not any(_ports(pod) & _ports(each) for each in residents)
        and all(map(beside, affinity.get("podAffinity", {}).get(REQUIRED, ())))
        and not any(map(beside, affinity.get("podAntiAffinity", {}).get(REQUIRED, ())))
        and all(
            beside(rule) - min(_by_domain(rule, packing).values()) < rule["maxSkew"]
            for rule in spec.get("topologySpreadConstraints", ())
        )
    )
