import json
import math
import random
import traceback
from pathlib import Path

import pytest

from extender.policy.advice import policy_warnings
from extender.policy.document import Mode, Policy, Strategy, UsageSource, WhenStale
from extender.policy.load import PolicyError, load_policy

EXAMPLE = (Path(__file__).parents[2] / "examples/policy.yaml").read_text()


def faults(text):
    with pytest.raises(PolicyError) as caught:
        load_policy(text)
    return {fault.key: fault.message for fault in caught.value.errors}


@pytest.mark.parametrize(
    "text",
    ["", "# nothing\n", "---\n", "{}", "null", "slos:\nclasses:\n  batch:\nutilization: ~\nprometheus:"],
)
def test_an_empty_document_is_the_default_policy(text):
    assert load_policy(text) == Policy()


def test_the_defaults_written_out_are_the_default_policy():
    policy = load_policy("""
        kind: policy
        mode: Enforce
        defaultClass: standard
        classes:
          critical: {maxUtilization: {cpu: 75%, memory: 75%}, relaxAfter: never, violationWeight: 1.0}
          standard: {maxUtilization: {cpu: 80%, memory: 80%}, strategy: Spread, relaxAfter: 5m}
          batch: {strategy: Binpack, relaxAfter: 1m, violationWeight: 0.5}
        utilization: {source: MetricsAPI, interval: 15s, staleAfter: 3m, whenStale: Estimate, warmUp: 1m}
        relaxLimit: {cpu: 95%, memory: 90%}
        zoneLabel: topology.kubernetes.io/zone
        revisionLabels: [pod-template-hash, rollouts-pod-template-hash]
    """)
    assert policy == Policy()
    assert policy.version == Policy().version


def test_classes_merge_over_the_built_in_one_or_over_standard():
    classes = load_policy("""
        classes:
          Critical: {maxUtilization: {cpu: 60%}}
          web: {strategy: MostRequested, maxUtilization: {cpu: 80%}}
          standard: {maxUtilization: {cpu: 50%, memory: 70%}}
    """).classes
    assert {name: (c.max_utilization.cpu, c.max_utilization.memory) for name, c in classes.items()} == {
        "critical": (0.6, 0.75),
        "standard": (0.5, 0.7),
        "batch": (0.8, 0.8),
        "web": (0.8, 0.7),
    }
    assert (classes["critical"].relax_after, classes["web"].relax_after) == (math.inf, 300)


def test_the_version_follows_the_meaning():
    caps = ["2", "3", "2%", "40%", "0.4", "2.0"]
    versions = [load_policy(f"slos: [{{name: a, maxPodsPerZone: {cap}}}]").version for cap in caps]
    assert [versions.index(version) for version in versions] == [0, 1, 2, 3, 3, 0]
    assert load_policy("classes: {critical: {relaxAfter: 5m}}").version != Policy().version
    assert load_policy("classes: {a: , b: }").version == load_policy("classes: {B: {}, a: {}}").version


@pytest.mark.parametrize(
    ("typed", "ratio"),
    [("75%", 0.75), ("0.75", 0.75), ("75", 0.75), ('"75 %"', 0.75), (".75", 0.75), ("1", 1), ("1.5%", 0.015),
     ("010", 0.1), ("57%", 0.57), ("100", 1)],
)  # fmt: skip
def test_ratios(typed, ratio):
    assert load_policy(f"relaxLimit:\n  cpu: {typed}").relax_limit.cpu == ratio


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("1.5", "1.5% or 150%"), ("0", "above zero"), ("750m", "quantity"), ("true", "not a number"),
     (".nan", "not a number"), ("inf", "not a number"), ("101", "over 100%"), ("-5%", "negative"),
     ("0,75", "comma"), ("[75]", "single value"), ("1e999999999", "not a number")],
)  # fmt: skip
def test_bad_ratios(typed, cause):
    message = faults(f"relaxLimit:\n  cpu: {typed}")["relaxLimit.cpu"]
    assert cause in message
    assert "75%" in message


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90s", 90), ("1m30s", 90), ("1m 30s", 90), ("1.5m", 90), ("1h", 3600), ("1d", 86400), ("150ms", 0.15),
     ("0s", 0), ("0", 0), ("Never", math.inf)],
)  # fmt: skip
def test_durations(typed, seconds):
    assert load_policy(f"classes: {{batch: {{relaxAfter: {typed}}}}}").classes["batch"].relax_after == seconds


def test_choices_in_any_case():
    policy = load_policy("""
        mode: AUDIT
        defaultClass: Batch
        classes: {batch: {strategy: least-requested}}
        utilization: {source: prometheus, whenStale: reject}
        prometheus: {url: "HTTP://[::1]:9090/prom/"}
    """)
    assert (policy.mode, policy.default_class) == (Mode.AUDIT, "batch")
    assert policy.classes["batch"].strategy is Strategy.LEAST_REQUESTED
    assert policy.utilization.source is UsageSource.PROMETHEUS
    assert policy.utilization.when_stale is WhenStale.REJECT
    assert policy.prometheus.url == "http://[::1]:9090/prom"


SAVED = {
    "crlf and bom": EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "bom in text": "\ufeff" + EXAMPLE,
    "cr": EXAMPLE.replace("\n", "\r"),
    "utf-16": EXAMPLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": EXAMPLE.encode("utf-16-be"),
    "markers": f"---\n{EXAMPLE}---\n# end\n",
    "non-breaking spaces": EXAMPLE.replace(" ", "\u00a0"),
    "smart quotes": EXAMPLE.replace("60%", "\u201c60%\u201d").replace("shop", "\u2018shop\u2019"),
    "tabs that do not indent": EXAMPLE.replace(": ", ":\t").replace("\n", "\t\n"),
    "merge keys": EXAMPLE.replace("namespace: shop", "<<: &s {namespace: shop}", 1).replace(
        "    namespace: shop", "    <<: *s"
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it(how):
    assert load_policy(SAVED[how]) == load_policy(EXAMPLE)


def test_label_values_and_queries_stay_as_typed():
    query = 'sum(rate(x{path=~"/a\\d \u201cb\u201d"}[5m]))  / 2'
    slo = load_policy(f"""
        slos:
          - name: 007
            selector:
              matchLabels: {{a: no, b: 010, c: 1.10, d: True, e: 2024-01-01, f: "", on: 1e3}}
            errorBudget:
              query: {query}
    """).slos[0]
    assert list(slo.selector.match_labels.values()) == ["no", "010", "1.10", "True", "2024-01-01", "", "1e3"]
    assert (slo.name, slo.error_budget.query) == ("007", query)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 10))
SELECTOR = "slos: [{name: a, selector: %s}]"
SERVER = "prometheus: {url: 'http://p', %s}"
BAD = {
    "bare duration": ("utilization: {interval: 15}", "utilization.interval", "no unit"),
    "clock time": ("utilization: {interval: 1:30}", "utilization.interval", "1m30s"),
    "zero interval": ("utilization: {interval: 0s}", "utilization.interval", "above zero"),
    "never": ("utilization: {staleAfter: never}", "utilization.staleAfter", "not a duration"),
    "choice": ("mode: enforcing", "mode", "did you mean Enforce?"),
    "typo": ("slos: [{name: a, maxPodPerZone: 2}]", "slos[0].maxPodPerZone", "mean maxPodsPerZone?"),
    "typo with no value": ("sols:", "sols", "mean slos?"),
    "snake case": ("default_class: batch", "default_class", "mean defaultClass?"),
    "too shallow": ("maxPodsPerZone: 2", "maxPodsPerZone", "belongs at slos[].maxPodsPerZone"),
    "too deep": ("utilization: {zoneLabel: z}", "utilization.zoneLabel", "the top level"),
    "bare labels": (SELECTOR % "{app: x}", "slos[0].selector.app", "under matchLabels"),
    "null label": (SELECTOR % "{matchLabels: {app: }}", "slos[0].selector.matchLabels.app", "no value"),
    "no values": (
        SELECTOR % "{matchExpressions: [{key: a, operator: In}]}",
        "slos[0].selector.matchExpressions[0].values",
        "at least one",
    ),
    "no space": ("relaxLimit: {cpu:75%}", "relaxLimit.cpu...", "a colon and a space"),
    "class": ("slos: [{name: a, class: critcal}]", "slos[0].class", "mean critical?"),
    "class twice": ("classes: {web: {}, Web: {}}", "classes.Web", "twice"),
    "name twice": ("slos: [{name: a}, {name: a}]", "slos[1].name", "slos[0]"),
    "key twice": ("mode: Audit\n\nmode: Enforce", "mode", "lines 1 and 3"),
    "no name": ("slos: [{class: batch}]", "slos[0].name", "required"),
    "half a pod": ("slos: [{name: a, maxPodsPerZone: 2.5}]", "slos[0].maxPodsPerZone", "whole number"),
    "threshold": ("slos: [{name: a, errorBudget: {protectAt: 1}}]", "slos[0].errorBudget.protectAt", "1% or"),
    "two budgets": ("slos: [{name: a, errorBudget: {sloth: a, query: b}}]", "slos[0].errorBudget", "both"),
    "nested IDs": ("slos: [{name: a, errorBudget: {sloth: [[a]]}}]", "slos[0].errorBudget.sloth", "[a, b]"),
    "lone key": (SERVER % "keyFile: k", "prometheus.certFile", "needed by keyFile"),
    "secret header": (
        SERVER % "headers: {authorization: x}",
        "prometheus.headers.authorization",
        "headerFiles",
    ),
    "own header": (SERVER % "headers: {Content-Type: x}", "prometheus.headers.Content-Type", "remove it"),
    "header twice": (SERVER % "headers: {A: x}, headerFiles: {a: f}", "prometheus.headerFiles.a", "keep one"),
    "two logins": (
        SERVER % "bearerTokenFile: f, headerFiles: {Authorization: g}",
        "prometheus.headerFiles.Authorization",
        "bearerTokenFile",
    ),
    "two lines": (SERVER % 'headers: {A: "x\\r\\nB: y"}', "prometheus.headers.A", "one line"),
    "metric name": (SERVER % "matchers: {__name__: up}", "prometheus.matchers.__name__", "not a label"),
    "PromQL matchers": (SERVER % "matchers: 'cluster=\"a\"'", "prometheus.matchers", "{name: value}"),
    "not a list": ("slos: {name: a}", "slos", "a list"),
    "not a section": ("classes: {a: {maxUtilization: 75%}}", "classes.a.maxUtilization", "cpu, memory"),
    "no server": ("utilization: {source: Prometheus}", "prometheus.url", "needed"),
    "port": ("prometheus: {url: 'http://p:99999'}", "prometheus.url", "port"),
    "two dots": ("prometheus: {url: 'http://prometheus..monitoring'}", "prometheus.url", "bad host"),
    "long host": (f"prometheus: {{url: 'http://{'p' * 64}.monitoring'}}", "prometheus.url", "bad host"),
    "half an emoji": ('utilization: {queries: {cpu: "\\ud83d"}}', "(document)", "half a character"),
    "smart query": (
        "utilization:\n queries:\n  cpu: a{b=\u201cc\u201d}",
        "utilization.queries.cpu",
        "retype",
    ),
    "config map": ("apiVersion: v1\nkind: ConfigMap\ndata: {policy.yaml: ''}", "kind", "policy.yaml"),
    "tag": ("mode: !x Audit", "mode", "tag"),
    "syntax": ("mode: Audit\nslos: a: b", "(document)", "line 2, column 8"),
    "tab": ("relaxLimit:\n\tcpu: 5%", "(document)", "line 2, column 1: a tab"),
    "two documents": ("mode: Audit\n---\nmode: Enforce", "(document)", "second document"),
    "list": ("- a", "(document)", "keys with values"),
    "template": ("mode: {{ .Values.mode }}", "(document)", "template"),
    "encoding": (b"\n# caf\xe9", "(document)", "line 2"),
    "control": ("mode: \x1b", "(document)", "line 1, column 7"),
    "escape": ('mode: "\\UFFFFFFFF"', "(document)", "escape"),
    "alias bomb": (BOMB, "(document)", "aliases"),
    "alias loop": ("a: &a {<<: *a}", "(document)", "aliases"),
    "deep brackets": ("[" * 50_000, "(document)", "nested"),
    "deep lists": ("- " * 50_000, "(document)", "nested"),
    "huge": ("#" * 2_000_000, "(document)", "1 MiB"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_fault_names_its_key_and_its_fix(case):
    text, key, fix = BAD[case]
    found = faults(text)
    assert list(found) == [key]
    assert fix in found[key]


def test_a_character_that_json_wrote_as_two_escapes_is_one_character():
    policy = load_policy(r"""{"utilization": {"queries": {"cpu": "up{team='\ud83d\ude80'}"}}}""")
    assert policy.utilization.queries.cpu == "up{team='\U0001f680'}"


def test_a_budget_takes_one_id_or_several_of_both_kinds():
    def load(budget):
        return load_policy(f"slos: [{{name: a, errorBudget: {budget}}}]")

    budget = load("{sloth: [b, ' a', b], pyrra: 007}").slos[0].error_budget
    assert (budget.sloth, budget.pyrra) == (("a", "b"), ("007",))
    assert load("{sloth: [a], pyrra: []}") == load("{sloth: a}")


def test_all_faults_come_at_once():
    text = "mode: x\nmode: y\nzone: a\nslos: [{name: a, maxPodsPerZone: 0}, {name: a, class: b}]"
    assert set(faults(text)) == {"mode", "zone", "slos[0].maxPodsPerZone", "slos[1].name", "slos[1].class"}


@pytest.mark.parametrize(
    "line",
    ["url: https://me:hunter2@p", "url: http://p?token=hunter2", "url: http://me:hunter2", "url: *hunter2",
     "url: 'hunter2", "url: !hunter2 x", "url: !hunter2!x y", "bearerToken: hunter2", "timeout: hunter2",
     "basicAuth: {password:hunter2}", "basicAuth: me:hunter2", "headers: {Authorization: hunter2}",
     "headers: {X-Key:hunter2}", "headers: ['X-Key: hunter2']", "basicAuth: {username: 'me:hunter2'}"],
)  # fmt: skip
def test_no_fault_echoes_a_secret(line):
    with pytest.raises(PolicyError) as caught:
        load_policy(f"prometheus:\n  {line}")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_damaged_file_loads_or_gives_printable_faults():
    rng = random.Random(2)
    pieces = [*":-[]{}&*!|>'\"%#\t\n?, ", "", "null", "<<: ", '"\\ud800"', '"\\e"', "\u2028", "\ud800"]
    refused = 0
    for _ in range(400):
        text = EXAMPLE
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randrange(8) :]
        try:
            assert len(load_policy(text).version) == 12
        except PolicyError as error:
            refused += 1
            assert error.errors
            assert all(str(fault).isprintable() for fault in error.errors)
    assert 0 < refused < 400


def warnings(text):
    return {each.key: each.message for each in policy_warnings(load_policy(text))}


def test_settings_of_a_shared_store_that_do_less_than_they_seem_to_give_warnings():
    found = warnings("""
        prometheus:
          {url: "http://p", certFile: c, matchers: {cluster: a}, headers: {X-Api-Key: hunter2, X-Org: a}}
        utilization: {source: Prometheus, queries: {cpu: load, memory: 'used{cluster="a"}', nodeLabel: host}}
        slos: [{name: a, errorBudget: {sloth: "a, b"}}]
    """)
    fixes = {
        "prometheus.certFile": "https",
        "prometheus.headers.X-Api-Key": "headerFiles",
        "utilization.queries.cpu": "select cluster",
        "slos[0].errorBudget.sloth": "[a, b]",
    }
    assert found.keys() == fixes.keys()
    assert all(fix in found[key] and "hunter2" not in found[key] for key, fix in fixes.items())


def test_an_slo_never_applies_just_when_an_earlier_one_asks_for_no_more():
    rng, shadowed = random.Random(5), 0
    for _ in range(40):
        wants = [
            (rng.choice(["a", "b", None]), set(rng.sample("uvwxyz", rng.randint(0, 4)))) for _ in range(8)
        ]
        slos, expected = [], {}
        for index, (namespace, terms) in enumerate(wants):
            selector = {
                "matchLabels": dict.fromkeys(terms & set("uvw"), "1"),
                "matchExpressions": [{"key": key, "operator": "Exists"} for key in terms & set("xyz")],
            }
            slos.append({"name": f"s{index}", "namespace": namespace, "selector": selector})
            covering = [
                n for n, each in enumerate(wants[:index]) if each[0] in (None, namespace) and each[1] <= terms
            ]
            if covering:
                expected[f"slos[{index}]"] = f"s{covering[0]}"
        found = warnings(json.dumps({"slos": slos}))
        assert {key: message.split()[3] for key, message in found.items()} == expected
        shadowed += len(expected)
    assert 40 < shadowed < 280
