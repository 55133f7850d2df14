"""One cluster, as `status`, `doctor` and the page show it. One file, so that one worker builds the scene."""

import json
import re
from contextlib import contextmanager

import pytest
import yaml
from selenium.webdriver import ActionChains

from extender import __version__
from extender.lab import objects
from extender.lab.client import fetch, path_of
from extender.lab.waiting import wait_for
from tests.deploy.helm import NAME, NAMESPACE, render
from tests.inspection.status.scene import CORDONED, UNSAMPLED, ZONES

MARKUP = "<img><script>alert(1)</script>[b]x[/b]"
CONTROLS, CONTROLS_IN_TERMINAL, CONTROLS_IN_PAGE = "\x1b[2J\u202e", r"\x1b[2J\u202e", r"\u001b[2J\u202e"


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


def line_with(text, start):
    (line,) = (" ".join(line.split()) for line in text.splitlines() if line.startswith(start))
    return line


def findings_of(result):
    found = {}
    for each in json.loads(result.stdout)["findings"]:
        found.setdefault(each["check"], []).append(
            f"{each['result']}: {each['message']} {each['mend']}".strip()
        )
    return found


@contextmanager
def policy_edited(scene, text):
    before = scene.status()["policy"]
    scene.write_policy(text)
    try:
        scene.until(lambda status: status["policy"] != before, "the edit to be seen")
        yield
    finally:
        scene.write_policy(yaml.safe_dump(scene.policy))
        scene.until(lambda status: status["policy"] == before, "the policy to be restored")


def test_the_json_holds_the_cluster_as_it_is(scene, cli):
    status = json.loads(cli("status", "--server", scene.extender.grpc, "-o", "json").stdout)
    nodes = by_name(status["nodes"])
    assert list(nodes) == sorted(scene.loads)
    assert [name for name, node in nodes.items() if node.get("headroom", 0) < 0] == [scene.hot_node]
    assert nodes[CORDONED]["cordoned"]
    assert nodes[CORDONED]["cpu"]["measured"] == pytest.approx(100 * scene.loads[CORDONED][0], abs=0.02)
    assert nodes[CORDONED]["cpu"]["ceiling"] == 80
    assert {nodes[name]["cpu"]["ceiling"] for name in scene.nodes_of("payments")} == {75}
    assert not {"headroom", "sampleAgeSeconds"} & nodes[UNSAMPLED].keys()
    assert "measured" not in nodes[UNSAMPLED]["cpu"]
    assert [(zone["name"], zone["nodes"]) for zone in status["zones"]] == [(zone, 3) for zone in ZONES]
    assert sum(zone["pods"] for zone in status["zones"]) == 20
    assert [(slo["name"], slo["pods"], slo["budget"]["protected"]) for slo in status["slos"]] == [
        ("payments", 8, True),
        ("checkout", 3, False),
        ("search", 3, False),
    ]
    assert scene.status().keys() == status.keys()

    def both_agree():
        """The extender goes on evaluating decisions, so it may do so between the two reads."""
        asked = json.loads(cli("status", "--server", scene.extender.grpc, "-o", "json").stdout)
        served = scene.status()
        return all(served[key] == asked[key] for key in ("classes", "decisions", "attainment"))

    wait_for(both_agree, "the page and the command to get the same status")


def test_status_shows_configured_and_effective_values_and_why(scene, cli):
    text = cli("status", "--server", scene.extender.grpc).stdout
    assert line_with(text, "batch") == "batch Spread (configured Binpack) 80% 80% 1"
    assert line_with(text, "critical") == "critical Spread 75% 75% 1"
    assert "from Binpack to Spread: attainment was" in line_with(text, "  Class batch switched")
    assert line_with(text, "payments") == "payments critical 8 2 14% protected p99 132ms policy"
    assert line_with(text, scene.hot_node).endswith("over the ceiling")
    assert line_with(text, UNSAMPLED).endswith("unknown unknown - no fresh sample")
    assert "Zone cap reached. 7 nodes in zones at the cap of 2" in line_with(text, "shop/payments-")
    assert "62.5% this pod" in line_with(text, "shop/ranker-")
    assert "7 Insufficient cpu" in line_with(text, "media/trainer-")


def test_the_report_counts_the_scenes_pods_once_each_and_a_standby_reads_it_from_the_cluster(lab, scene, cli):
    def counts(extender):
        report = json.loads(cli("report", "--server", extender.grpc, "-o", "json").stdout)
        rows = {row["name"]: row["figures"] for row in report["workloads"]}
        return {name: (each["placements"], each["refused"]) for name, each in rows.items()}, rows

    expected = {"payments": (6, 2), "ranker": (0, 1), "trainer": (0, 0)}
    expected |= {"checkout": (3, 0), "search": (3, 0), "encoder": (8, 0)}
    wait_for(lambda: counts(scene.extender)[1]["encoder"].get("hotPodHours"), "a sample of the hot node")
    found, rows = counts(scene.extender)
    assert expected.items() <= found.items()
    assert rows["encoder"]["attainment"] < 1
    assert rows["trainer"]["pendingSeconds"] > 0
    standby = lab.start_extender("--policy-configmap=default/slo-policy", "--lease=default/nobodys")
    try:
        wait_for(lambda: expected.items() <= counts(standby)[0].items(), "the counts to be stored", 60)
        assert "A standby answered" in cli("report", "--server", standby.grpc).stdout
    finally:
        standby.process.kill()


def test_the_report_as_text_as_markdown_and_on_the_page(scene, browser, cli):
    asked = "report", "--server", scene.extender.grpc, "--since", "30d"
    assert line_with(cli(*asked).stdout, "  shop/payments").startswith("shop/payments 6 0 2 ")
    markdown = cli(*asked, "-o", "markdown").stdout
    assert line_with(markdown, "| shop |").startswith("| shop | 12 | 0 | 3 |")
    assert "There is too little to compare." in markdown
    browser.open(scene.extender.admin_port)
    wait_for(lambda: browser.count("#report tr"), "the report")
    assert line_with("\n".join(browser.texts("#report tr")), "shop").startswith("shop 12 0 3 ")
    assert browser.text("#comparison").startswith("There is too little to compare.")
    assert browser.complaints() == []
    assert fetch(scene.extender.admin_port, "/report.json?days=31")[0] == 400


@pytest.mark.parametrize("since", ["31d", "7", "0d", "-1d", "a week"])
def test_a_bad_since_is_one_line(cli, scene, since):
    result = cli("report", "--server", scene.extender.grpc, f"--since={since}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert (
        result.stderr == f"error: --since takes a time of up to 30 days, such as 7d or 36h, not {since!r}\n"
    )


@pytest.mark.parametrize("command", ["status", "doctor", "report"])
def test_an_unreachable_server_is_one_line(lab, cli, command):
    address = f"127.0.0.1:{lab.free_port()}"
    result = cli(command, "--server", address)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == f"error: cannot reach the extender at {address}: connection refused\n"


def test_the_page_shows_every_section_and_loads_nothing_from_outside(scene, browser):
    browser.open(scene.extender.admin_port)
    assert [text.split()[0] for text in browser.texts(".zone h3")] == list(ZONES)
    assert [browser.count(f"#zones .cell{kind}") for kind in ("", ".over", ".blind", ".closed")] == [
        9,
        1,
        1,
        1,
    ]
    assert browser.text("#tightest").startswith(f"Least room: {scene.hot_node}")
    assert re.match(r"payments .* 14% Protected P99 132 ms", browser.texts("#slos tbody tr")[0])
    assert sorted(browser.texts("#pending .badge")) == [
        "Over the ceiling",
        "Refused by kube-scheduler",
        "Zone cap reached",
    ]
    assert "Binpack → Spread" in browser.text("#classes table")
    assert "Class batch switched" in browser.text("#classes .reason")
    assert browser.count("#chart .course") == 3
    assert browser.texts("#chart .change text") == ["batch switched to Spread"]
    assert f"on {scene.hot_node}: " in browser.text("#chart .violation")
    assert browser.count("#decisions tbody tr") == 20
    assert "Violated: ceiling" in browser.text("#decisions")
    assert "NaN" not in browser.driver.page_source
    assert "undefined" not in browser.driver.page_source
    loaded = browser.driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert {url.split("/")[2] for url in loaded} == {f"127.0.0.1:{scene.extender.admin_port}"}
    assert browser.complaints() == []


def test_pointing_at_a_node_and_choosing_a_resource(scene, browser):
    browser.open(scene.extender.admin_port)
    browser.find("#pause").click()
    ActionChains(browser.driver).move_to_element(browser.find("#zones .blind")).perform()
    assert browser.text("#node").startswith(f"{UNSAMPLED} CPU not measured")
    browser.find("#resource [value=memory]").click()
    assert browser.count("#zones .over") == 0


def test_a_second_install_from_having_no_policy_to_audit_mode(lab, scene, browser, cli):
    extender = lab.start_extender("--scheduler-name=trial", "--policy-configmap=default/trial", wait=False)
    try:
        asked = ("status", "--server", extender.grpc)
        text = wait_for(lambda: "Rejected" in (said := cli(*asked).stdout) and said, "an answer")
        assert "no valid policy yet" in line_with(text, "Not ready")
        assert "CLASS" not in text
        browser.open(extender.admin_port)
        assert "is not ready, so its own checks did not run: no valid policy yet" in browser.text("#notices")
        assert not browser.find("main").is_displayed()

        unread = {"name": "unread", "namespace": "none", "errorBudget": {"query": "absent_one"}}
        policy = scene.policy | {"mode": "Audit", "slos": [*scene.policy["slos"], unread]}
        lab.api.create(objects.policy_config_map(yaml.safe_dump(policy), "trial"))
        # The open page follows by itself.
        wait_for(lambda: "The mode is Audit" in browser.text("#notices"), "the page to refresh")
        assert browser.texts("#slos .badge") == ["Would protect", "unknown", "Selects no pod"]
        assert "of 4 SLOs, 1 unknown" in browser.text("#tiles")
        # The first install's pods are Pending, and are not this one's to list.
        assert browser.text("#pending") == "No pod of trial is Pending."
        assert "No pod of trial is Pending." in cli(*asked).stdout
        assert browser.complaints() == []
    finally:
        extender.process.kill()


def test_the_page_fits_a_phone(scene, browser):
    browser.resize(390, 800)
    try:
        browser.open(scene.extender.admin_port)
        assert browser.page_size()[0] <= 390
    finally:
        browser.resize(1440, 1000)


def test_the_admin_port_takes_no_writes(scene):
    assert [fetch(scene.extender.admin_port, path, b"{}")[0] for path in ("/", "/status.json")] == [405, 405]


def test_text_from_the_cluster_stays_text(lab, scene, browser, cli):
    lab.api.create(objects.pod("gated", schedulingGates=[{"name": "later"}]))
    condition = {"type": "PodScheduled", "status": "False", "message": MARKUP + CONTROLS}
    lab.api.request(
        "PATCH", f"{path_of('Pod', 'gated', 'default')}/status", {"status": {"conditions": [condition]}}
    )
    scene.until(lambda status: any(MARKUP in each["detail"] for each in status["pending"]), "the message")
    with policy_edited(scene, yaml.safe_dump({MARKUP: 1})):
        browser.open(scene.extender.admin_port)
        assert MARKUP + CONTROLS_IN_PAGE in browser.text("#pending")
        assert MARKUP in browser.text("#notices")
        assert browser.count("img") == browser.count("header > img") == 1
        assert browser.complaints() == []
        status, doctor = (cli(command, "--server", scene.extender.grpc) for command in ("status", "doctor"))
    lab.api.delete("Pod", "gated", "default")
    assert line_with(status.stdout, "default/gated").endswith(MARKUP + CONTROLS_IN_TERMINAL)
    assert MARKUP in line_with(status.stdout, "Rejected")
    assert MARKUP in line_with(doctor.stdout, "fail  policy")


def test_doctor_names_the_faults_in_the_cluster(lab, scene, cli):
    typo = {"name": "carts", "namespace": "shop", "selector": {"matchLabels": {"app": "crats"}}}
    stray = {
        "name": "legacy",
        "selector": {"matchLabels": {"app": "legacy"}},
        "errorBudget": {"query": "absent_one"},
    }
    lab.api.create(objects.pod("legacy", scheduler="default-scheduler"))
    lab.api.patch("Node", CORDONED, None, {"metadata": {"labels": {objects.ZONE_LABEL: None}}})
    with policy_edited(scene, yaml.safe_dump(scene.policy | {"slos": [*scene.policy["slos"], typo, stray]})):
        scene.until(
            lambda status: status["slos"][-1]["budget"]["problem"] and len(status["zones"]) == 4, "a poll"
        )
        result = cli("doctor", "--server", scene.extender.grpc, "-o", "json")
    lab.api.patch("Node", CORDONED, None, {"metadata": {"labels": {objects.ZONE_LABEL: ZONES[2]}}})
    scene.until(lambda status: len(status["zones"]) == 3, "the label to be back")
    found = findings_of(result)
    assert result.exit_code == 1
    assert found["caps"] == [
        "fail: SLO payments in shop has 8 pods, but a cap of 2 in 3 zones admits 6. "
        "Raise the cap to 3, or to a share of 34%."
    ]
    assert re.match(
        rf"warn: 8 of 9 nodes have a fresh sample.*{UNSAMPLED} \(never sampled\)", found["usage"][0]
    )
    assert re.match(f"warn: 1 of 9 nodes have no label {objects.ZONE_LABEL}.*{CORDONED}", found["zones"][0])
    no_pod, other_scheduler, no_budget = found["slos"]
    assert no_pod.startswith("warn: carts matches no pod in the namespace shop.")
    assert other_scheduler.startswith("warn: legacy: another scheduler places 1 of its 1 pod.")
    assert no_budget.startswith("warn: legacy: its budget cannot be read, so it protects nothing")
    assert found["version"] == [f"ok: The extender is {__version__}, and this command is {__version__}."]
    assert found["rbac"][0].startswith("skip: ")


def test_doctor_checks_a_server_whose_install_is_not_in_the_kubeconfigs_cluster(lab, scene, cli):
    flags = "--server", scene.extender.grpc, "--kubeconfig", lab.kubeconfig, "--install-namespace", "shop"
    found = findings_of(cli("doctor", *flags, "-o", "json"))
    assert re.match("skip: .* has no Deployment labelled .* in the namespace shop", found["rbac"][0])
    assert found["extender"][0].startswith("ok: ")


def test_doctor_says_why_usage_cannot_be_read(lab, scene, cli):
    lab.usage.fault = "error"
    try:
        scene.until(lambda status: status["usage"]["problem"], "a poll to fail")
        text = cli("doctor", "--server", scene.extender.grpc).stdout
    finally:
        lab.usage.fault = None
    assert re.search(r"warn +usage +The last poll failed: .*500", text)
    scene.until(lambda status: not status["usage"]["problem"], "a poll to succeed")


@pytest.fixture(scope="module")
def chart(lab, scene):
    """The chart's Deployment and roles, at no replicas. The scene's extender answers for it."""
    lab.api.create(objects.namespace(NAMESPACE))
    version = lab.api.request("GET", "/version")
    for manifest in render(
        {}, f"--kube-version={version['major']}.{version['minor'].rstrip('+')}.0", "--no-hooks"
    ):
        if manifest["kind"] == "Deployment":
            manifest["spec"]["replicas"] = 0
        if manifest["kind"] == "Deployment" or "Role" in manifest["kind"]:
            lab.api.create(manifest)


def test_doctor_accepts_the_charts_roles_and_misses_each_rule_taken_from_them(lab, scene, chart, cli):
    def rights():
        flags = "--server", scene.extender.grpc, "--kubeconfig", lab.kubeconfig, "-o", "json"
        return findings_of(cli("doctor", *flags))["rbac"]

    wait_for(lambda: rights()[0].startswith(f"ok: The ServiceAccount {NAMESPACE}/{NAME} has"), "the roles")
    (role,) = (each for each in lab.api.items("ClusterRole") if each["metadata"]["name"].startswith(NAME))
    rules = [rule for rule in role["rules"] if rule["apiGroups"] != ["metrics.k8s.io"]]
    lab.api.patch("ClusterRole", role["metadata"]["name"], None, {"rules": rules})
    lab.api.delete("RoleBinding", NAME, NAMESPACE)
    wait_for(lambda: "metrics" in (said := "\n".join(rights())) and "leases" in said, "the rights to go")
    said = "\n".join(rights())
    assert "fail: " in said
    assert "may not list nodes.metrics.k8s.io, to read usage." in said
    assert f"update leases.coordination.k8s.io {NAME} in {NAMESPACE}, to elect a leader." in said, said
    assert "to read the policy." in said
    assert "to bind pods" not in said


def test_doctor_still_checks_an_install_whose_extender_is_down(lab, chart, cli):
    lease = {
        "holderIdentity": "gone_1",
        "leaseDurationSeconds": 15,
        "renewTime": "2020-01-01T00:00:00.000000Z",
    }
    lab.api.create({"kind": "Lease", "metadata": {"name": NAME, "namespace": NAMESPACE}, "spec": lease})
    result = cli("doctor", "--kubeconfig", lab.kubeconfig, "-o", "json")
    found = findings_of(result)
    assert result.exit_code == 1
    assert found["replicas"][0].startswith(f"fail: {NAMESPACE}/{NAME} has 0 of 0 replicas ready.")
    assert found["lease"][0].startswith(f"fail: {NAMESPACE}/{NAME} is held by gone, which has not renewed it")
    assert found["skew"][0].startswith("ok: kube-scheduler is v1.")
    assert "has no running pod" in found["extender"][0]


def test_doctor_skips_the_rights_for_a_user_who_may_not_ask(lab, chart, cli):
    name = {"name": "viewer", "namespace": NAMESPACE}
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "viewer"}
    lab.api.create({"kind": "ServiceAccount", "metadata": name})
    lab.api.create({"kind": "Role", "metadata": name, "rules": [rule]})
    subjects = [{"kind": "ServiceAccount", **name}]
    lab.api.create({"kind": "RoleBinding", "metadata": name, "roleRef": role, "subjects": subjects})
    kubeconfig = lab.kubeconfig_with(lab.service_account_token("viewer", NAMESPACE))
    text = wait_for(lambda: cli("doctor", "--kubeconfig", kubeconfig).stdout, "the role to apply")
    assert line_with(text, "skip  rbac").endswith("you may not create subjectaccessreviews.")
