// Who is answering, what is wrong with it, and the headline figures.

import { badge, byId, counted, duration, el, fill, note, number, quiet, total, waitOf } from "./dom.js";

const MAX_NOTICES = 8;
const TONES = { fail: "bad", warn: "warn" };
const VERDICTS = { fail: "Failing", warn: "Warning" };

export function drawHeader(status) {
  const { policy } = status;
  document.title = `${status.schedulerName} · slo-extender`;
  fill(
    byId("identity"),
    badge(status.leader ? "Leader" : status.whyNotReady ? "Starting" : "Standby", status.leader ? "plain" : "warn"),
    policy.version && badge(policy.mode, policy.mode === "Enforce" ? "plain" : "warn"),
    quiet(`${status.schedulerName} · policy ${policy.version || "missing"} · v${status.version}`),
  );
  const problems = status.health.map(({ result, message, fix }) => el(`p.notice.${TONES[result]}`, message, fix && note(fix)));
  const rest = problems.splice(MAX_NOTICES);
  fill(byId("notices"), problems, rest.length > 0 && el("p.notice.warn", `And ${number(rest.length)} more: slo-extender doctor lists them.`));
  if (policy.version) fill(byId("tiles"), tiles(status));
}

// One word from doctor's checks, unless the figures are too old to give one.
export function drawVerdict(status, doubt) {
  if (!status && !doubt) return;
  const [worst] = status?.health ?? [];
  const [text, tone] = doubt ? [doubt, "bad"] : worst ? [`${VERDICTS[worst.result]}: ${worst.check}`, TONES[worst.result]] : ["Healthy", "good"];
  // A screen reader would repeat it at every write.
  if (byId("verdict").textContent !== text) fill(byId("verdict"), text).className = `badge ${tone}`;
}

const tile = (label, value, tone, detail) =>
  el("div.tile", el("div.label", label), el(`div.value.${tone}`, value), note(detail));

function tiles({ zones, nodes, slos, usage, attainment, pendingPods, pending }) {
  const over = total(zones, (zone) => zone.nodesOverCeiling);
  const blind = total(zones, (zone) => zone.nodesWithoutFreshSample);
  const budgets = slos.flatMap((slo) => slo.budget ?? []);
  const low = budgets.filter((budget) => budget.protected).length;
  const unknown = budgets.filter((budget) => budget.remaining === undefined).length;
  const rows = attainment.rows.filter((each) => each.scope.kind === "class");
  const decisions = total(rows, (each) => each.decisions);
  const attained = total(rows, (each) => each.attainment * each.decisions) / decisions;
  const longest = Math.max(...pending.map(waitOf));
  const down = nodes.filter((node) => !node.ready).length;
  return [
    tile(
      "Nodes over the ceiling",
      blind === nodes.length ? "–" : number(over),
      over ? "bad" : "plain",
      `of ${counted(nodes.length, "node")} in ${counted(zones.filter((zone) => zone.name).length, "zone")}`,
    ),
    tile("Nodes not Ready", number(down), down ? "bad" : "plain", `${number(nodes.filter((node) => node.cordoned).length)} cordoned`),
    tile("Nodes with no fresh sample", number(blind), blind ? "warn" : "plain", `${usage.source}, every ${duration(usage.intervalSeconds)}`),
    tile("Pending pods", number(pendingPods), pendingPods ? "warn" : "plain", longest >= 0 ? `waiting for up to ${duration(longest)}` : ""),
    tile("SLOs on a low budget", number(low), low ? "warn" : "plain", `of ${counted(slos.length, "SLO")}${unknown ? `, ${unknown} unknown` : ""}`),
    tile(
      "Attainment",
      decisions ? attained.toFixed(3) : "–",
      attained < attainment.target ? "bad" : "plain",
      `${counted(decisions, "decision")} in ${duration(attainment.windowSeconds)}`,
    ),
  ];
}
