"""The page as whoever is on call meets it, on two replicas that elect a leader."""

import json
import re
import signal
import time
from contextlib import closing, contextmanager

import pytest
from prometheus_client import Gauge
from selenium.webdriver import ActionChains, Keys

from extender.lab import objects
from extender.lab.client import fetch, path_of
from extender.lab.cluster import Lab
from extender.lab.waiting import wait_for
from extender.quantity import format_time
from tests.inspection.status.relay import Relay

NODES = {"worker-1": 0.1, "worker-10": 0.3, "worker-2": 0.2}


def held_by(replica):
    return {
        "holderIdentity": f"{replica}_1",
        "leaseDurationSeconds": 3600,
        "renewTime": format_time(time.time(), "microseconds"),
    }


def status_of(extender):
    return json.loads(fetch(extender.admin_port, "/status.json")[1])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Lab(logs=tmp_path_factory.mktemp("on-call")) as lab:
        lab.p99 = Gauge("p99", "Of pay.", registry=None)
        lab.p99.set(0.08)
        slo = {
            "name": "pay",
            "selector": {"matchLabels": {"app": "pay"}},
            "latency": {"p99": "150ms", "query": "p99"},
        }
        policy = {
            "utilization": {"interval": "1s", "warmUp": "1s"},
            "prometheus": {"url": lab.scrape(lab.p99).url, "interval": "1s"},
            "slos": [slo],
        }
        for name, load in NODES.items():
            lab.usage.set_background(name, load)
            lab.api.create(objects.node(name, "a", cpu="8"))
        lab.api.create(objects.namespace("other"))
        lab.api.create(objects.pod("pay", nodeName="worker-2"))
        lab.api.create(objects.pod("indexer", "other", scheduler="default-scheduler", nodeName="worker-2"))
        flags = f"--policy={lab.write('policy.yaml', policy)}", "--lease=default/on-call"
        lease = {"metadata": {"name": "on-call", "namespace": "default"}, "spec": held_by("one")}
        lab.api.create({"kind": "Lease", **lease})
        lab.leader, lab.standby = (
            lab.start_extender(*flags, f"--identity={name}") for name in ("one", "two")
        )
        wait_for(lambda: not status_of(lab.leader)["health"], "a healthy leader")
        yield lab


@pytest.fixture
def relay(site):
    with closing(Relay(site.leader.admin_port)) as relay:
        yield relay


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_selection_pauses_the_page_and_old_figures_never_look_current(browser, relay):
    browser.open(relay.server_port)
    assert browser.text("#verdict") == "Healthy"
    browser.driver.execute_script("getSelection().selectAllChildren(document.querySelector('#slos b'))")
    browser.until("#updated", "Paused while text is selected")
    browser.skip(60)
    browser.until("#offline", "Paused while text is selected. What is shown is from")
    assert (browser.text("#verdict"), browser.count("body.old")) == ("Out of date", 1)
    browser.driver.execute_script("getSelection().removeAllRanges()")
    browser.until("#verdict", "Healthy")


def test_a_hung_extender_is_a_warning_in_view_of_a_scrolled_page(browser, relay):
    browser.resize(1440, 400)
    browser.open(relay.server_port)
    browser.driver.execute_script("scrollTo(0, document.body.offsetHeight)")
    relay.answers.clear()
    browser.skip(12)
    browser.until("#offline", "cannot be reached (no answer for 1")
    assert (browser.text("#verdict"), browser.is_in_view("#offline")) == ("Unreachable", True)
    browser.resize(1440, 1000)


def test_a_hung_api_server_fails_the_verdict(site, browser):
    (api_server,) = (each for each in site.processes if each.name == "kube-apiserver")
    with frozen(api_server):
        browser.open(site.leader.admin_port)
    assert browser.text("#verdict") == "Failing: extender"
    assert browser.text("#notices").startswith("The API server does not answer")


def test_the_tightest_node_stays_named_and_an_exact_name_wins(site, browser):
    browser.open(site.leader.admin_port)
    browser.find("#pause").click()
    ActionChains(browser.driver).move_to_element(browser.find("[aria-label=worker-2]")).perform()
    assert browser.text("#node").startswith("worker-2 ")
    assert browser.text("#tightest").startswith("Least room: worker-10 ")
    ActionChains(browser.driver).move_to_element(browser.find("h1")).perform()
    browser.find("#find").send_keys("worker-1")
    assert browser.text("#node").startswith("worker-1 ")


def test_each_nodes_figures_can_be_read_by_keyboard_and_on_a_phone(site, browser):
    browser.resize(390, 720)
    try:
        browser.open(site.leader.admin_port)
        browser.find("#pause").click()
        browser.driver.execute_script("document.querySelector('#resource').focus()")
        seen = []
        for key in (Keys.TAB, Keys.ARROW_RIGHT, Keys.TAB):
            ActionChains(browser.driver).send_keys(key).perform()
            seen.append(browser.text("#node").split()[0])
        assert seen == ["worker-10", "worker-2", "worker-1"]
        browser.find("[aria-label=worker-2]").click()
        assert browser.text("#node").startswith("worker-2 ")
        assert browser.is_in_view("#node")
        hidden = (
            "return [...document.querySelectorAll('td')].some(e => e.getBoundingClientRect().right > 390)"
        )
        assert not browser.driver.execute_script(hidden)
    finally:
        browser.resize(1440, 1000)


def test_no_budget_is_not_an_empty_one_and_every_time_is_utc(site, browser):
    browser.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    browser.open(site.leader.admin_port)
    assert "not configured" in browser.text("#slos")
    hour, minute = map(int, re.match(r"As of (\d\d):(\d\d):\d\d UTC", browser.text("#updated")).groups())
    served = status_of(site.leader)["at"]
    assert (60 * int(served[11:13]) + int(served[14:16]) - 60 * hour - minute) % 1440 <= 1
    browser.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})


def test_a_node_that_is_not_ready_is_marked_and_counted(site, browser):
    site.api.create(objects.node("lost", "a"))
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    site.api.request("PATCH", f"{path_of('Node', 'lost')}/status", {"status": status})
    wait_for(
        lambda: not all(each["ready"] for each in status_of(site.leader)["nodes"]), "the node to be lost"
    )
    browser.open(site.leader.admin_port)
    site.api.delete("Node", "lost")
    assert browser.count("#zones .down[aria-label=lost]") == 1
    assert "Nodes not Ready 1" in browser.text("#tiles")


def test_a_cut_list_says_so_and_where_the_rest_is(browser, relay):
    def crowd(status):
        where = {"namespace": "a", "pod": "b", "node": "c", "className": "standard", "at": status["at"]}
        violation = {"at": status["at"], "cause": "ceiling", "detail": ""}
        status["decisions"] = [where | {"verdict": "VERDICT_PASS", "strategy": "Spread"}] * 50
        status["attainment"]["violations"] = [
            where | {"decidedAt": status["at"], "follows": "", "violation": violation}
        ] * 5
        scope = {"kind": "class", "name": "standard"}
        status["attainment"]["rows"] = [
            {"scope": scope, "decisions": 55, "violations": 24, "attainment": 0.8}
        ]

    relay.edit = crowd
    browser.open(relay.server_port)
    assert "Only the latest 50 are listed. slo-extender explain" in browser.text("#decisions")
    assert "Only 5 of 24 violations are listed. The log has the rest" in browser.text("#events")


def test_pods_that_no_scheduler_takes_fail_the_verdict_as_they_fail_doctor(site, browser, cli):
    site.api.create(objects.pod("stuck"))
    browser.open(site.leader.admin_port)
    wait_for(lambda: browser.text("#verdict") == "Failing: pending", "a minute's wait", 120)
    doctor = cli("doctor", "--server", site.leader.grpc)
    assert re.search(r"default/stuck \d+s", browser.text("#pending"))
    site.api.delete("Pod", "stuck", "default")
    assert (doctor.exit_code, "default/stuck has waited" in doctor.stdout) == (1, True)


def test_an_incident_is_shown_everywhere_and_outlives_a_failover(site, browser, relay, cli):
    def event(namespace, reason):
        found = wait_for(lambda: site.api.items("Event", namespace, fields=f"reason={reason}"), reason)
        return found[0]["message"]

    site.usage.set_app("other", "indexer", cpu="5800m")
    site.p99.set(0.9)
    missed, noisy = event("default", "SLOMissed"), event("other", "NoisyNeighbor")
    assert ("worker-2" in missed, "indexer" in missed, "pay" in noisy) == (True, False, False)
    assert site.leader.metric("slo_extender_incidents_total", cause="NoisyNeighbor") == 1
    for command in ("incidents", "report"):
        assert "other/indexer" in cli(command, "--server", site.leader.grpc).stdout

    relay.target = site.standby.admin_port
    browser.open(relay.server_port)
    assert "is a standby" in browser.text("#notices")
    browser.until("#incidents", "The likeliest cause is other/indexer")
    site.leader.process.kill()
    site.api.patch("Lease", "on-call", "default", {"spec": held_by("two")})
    browser.until("#identity", "Leader")
    site.p99.set(0.08)
    browser.until("#incidents", "lasted")
    assert (browser.count("#incidents .item"), browser.count("#incidents .course")) == (1, 2)
    assert "NaN" not in browser.driver.page_source
    (incident,) = json.loads(cli("incidents", "pay", "--server", site.standby.grpc, "-o", "json").stdout)[
        "incidents"
    ]
    assert (incident["nodes"], incident["suspects"][0]["name"]) == (["worker-2"], "indexer")
