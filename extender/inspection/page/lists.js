// SLOs, Pending pods, classes, decisions what followed them, and actions.

import { ago, badge, byId, counted, duration, el, empty, fill, named, note, number, percent, quiet, row, table, total, waitOf } from "./dom.js";

const MAX_SLOS = 200;
const MAX_RECENT = 50; // as the extender has it
export const SIGNALS = {
  latency: ["P99", (seconds) => `${number(1000 * seconds)} ms`, "≤"],
  throughput: ["Throughput", (rate) => `${number(rate)}/s`, "≥"],
  burn_rate: ["Burn rate", number, "≤"],
};

const podName = ({ namespace, pod }) => [quiet(`${namespace}/`), pod];
const item = (title, aside, ...notes) =>
  el("div.item", el("div.title", el("span", title), el("span.aside", aside)), notes.filter(Boolean).map((text) => note(text)));

function budgetBar(budget) {
  if (!budget) return quiet("not configured");
  if (budget.remaining === undefined) return [badge("unknown", "warn"), note(budget.problem)];
  const [left, mark] = [el(budget.protected ? "i.left.low" : "i.left"), el("i.mark")];
  left.style.width = `${Math.min(Math.max(budget.remaining, 0), 100)}%`;
  mark.style.left = `${budget.protectAt}%`;
  return [el("div.budget", el("span.bar", left, mark), percent(budget.remaining)), budget.lowest && note(budget.lowest), budget.problem && note(budget.problem)];
}

function protection({ budget, selectsNoPod }, status) {
  if (selectsNoPod) return badge("Selects no pod", "warn");
  if (!budget) return quiet("–");
  if (!budget.protected) return quiet(`at ${percent(budget.protectAt)}`);
  if (status.policy.mode !== "Enforce") return badge("Would protect");
  const left = (Date.parse(budget.heldUntil) - Date.parse(status.at)) / 1000;
  return [badge("Protected", "warn"), budget.heldUntil && note(left > 0 ? `evictions held ${duration(left)} more` : "hold over: evictions pass")];
}

function objective({ signal, limit, value, missed, problem, ageSeconds }) {
  const [label, show, relation] = SIGNALS[signal];
  return el(
    "div",
    quiet(`${label} `),
    el(missed ? "b.bad" : "span", value === undefined ? "unknown" : show(value)),
    limit !== undefined && quiet(` (${relation} ${show(limit)})`),
    problem && note(value === undefined ? "" : `${duration(ageSeconds)} old: `, problem),
  );
}

function attained(rows, target) {
  const decisions = total(rows, (each) => each.decisions);
  const value = total(rows, (each) => each.attainment * each.decisions) / decisions;
  return decisions ? el(value < target ? "b.bad" : "span", value.toFixed(3)) : quiet("–");
}

function slos(status) {
  if (!status.slos.length) return empty("The policy has no SLOs.");
  const { rows, target } = status.attainment;
  const left = (slo) => slo.budget?.remaining ?? Number.MAX_VALUE;
  const shown = [...status.slos].sort((one, other) => left(one) - left(other)).slice(0, MAX_SLOS);
  const lines = shown.map((slo) => {
    const details = [counted(slo.pods, "pod"), slo.className, slo.maxPodsPerZone && `${slo.maxPodsPerZone} a zone`, slo.source !== "policy" && slo.source];
    const own = rows.filter(({ scope }) => scope.kind === "slo" && scope.name === slo.name);
    return row(
      [el("b", slo.name), " ", slo.reasons.length > 0 && badge("Spread", "info"), note(details.filter(Boolean).join(" · "))],
      budgetBar(slo.budget),
      protection(slo, status),
      slo.objectives.length ? slo.objectives.map(objective) : quiet("–"),
      attained(own, target),
    );
  });
  const rest = status.slos.length - shown.length;
  return [
    table(["SLO", "Error budget left", "Protection", "Objectives", "Attainment"], lines),
    rest > 0 && empty(`And ${number(rest)} with more budget, or none: slo-extender status lists all.`),
  ];
}

function pending(status) {
  if (!status.pendingPods) return empty(`No pod of ${status.schedulerName} is Pending.`);
  const rest = status.pendingPods - total(status.pending, (each) => each.pods);
  const items = status.pending.map((each) =>
    item(
      [el("b", podName(each)), each.pods > 1 && quiet(` and ${number(each.pods - 1)} more`)],
      [waitOf(each) >= 0 && quiet(duration(waitOf(each))), badge(each.cause, each.verdict === "VERDICT_UNSPECIFIED" ? "plain" : "warn")],
      each.detail,
    ),
  );
  return [items, rest > 0 && empty(`And ${counted(rest, "pod")} of other workloads: kubectl get pods -A --field-selector status.phase=Pending lists all.`)];
}

function classes(status) {
  const { rows, target } = status.attainment;
  const lines = status.classes.map((each) => {
    const setting = (show) => {
      const [was, is] = [show(each.configured), show(each.effective)];
      return was === is ? is : [el("s.quiet", was), " → ", el("b.info", is)];
    };
    const own = rows.filter(({ scope }) => scope.kind === "class" && named(scope) === named(each));
    return row(
      el("b", named(each)),
      setting(({ strategy }) => strategy),
      setting(({ ceiling }) => `${percent(ceiling.cpu)} / ${percent(ceiling.memory)}`),
      setting(({ spreadStrength }) => String(spreadStrength)),
      attained(own, target),
    );
  });
  const reasons = [...status.classes, ...status.slos].flatMap((each) => each.reasons);
  return [table(["Class", "Strategy", "CPU / memory ceiling", "Spread strength", "Attainment"], lines), reasons.map((reason) => el("p.reason", reason))];
}

function outcome({ violation, verdict }) {
  if (violation) return badge(`Violated: ${violation.cause.replace("_", " ")}`, "bad");
  if (verdict === "VERDICT_PASS") return null;
  const rule = verdict.replace("VERDICT_", "").replace("_", " ").toLowerCase();
  return badge(verdict === "VERDICT_RELAXED" ? "Relaxed" : `Would refuse: ${rule}`, "warn");
}

function decisions(status) {
  if (!status.decisions.length) return empty("This replica has placed no pod yet.");
  const lines = status.decisions.map((each) =>
    row(
      quiet(ago(each.at, status)),
      [podName(each), " ", outcome(each)],
      each.node,
      [named({ name: each.className, canary: each.canary }), quiet(` ${each.audit ? "Audit" : each.strategy}`)],
      each.projected ? `${Math.round(each.projected.cpu)}% / ${Math.round(each.projected.memory)}%` : quiet("unknown"),
    ),
  );
  return [
    lines.length === MAX_RECENT && note(`Only the latest ${MAX_RECENT} are listed. slo-extender explain POD shows an earlier one.`),
    table(["When", "Pod", "Node", "Class", "Projected CPU / memory"], lines),
  ];
}

function events(status) {
  const { changes, violations, rows } = status.attainment;
  const entries = [
    ...violations.map(({ violation: { at, cause, detail }, ...decision }) => ({
      at,
      title: [badge(cause.replace("_", " "), "bad"), " ", podName(decision)],
      text: `${detail} Placed on ${decision.node} ${ago(decision.decidedAt, status)}${decision.follows && `, after ${decision.follows}`}.`,
    })),
    ...changes.map(({ at, kind, scope, message }) => ({ at, title: [badge(kind, "info"), " ", named(scope)], text: message })),
  ].sort((one, other) => Date.parse(other.at) - Date.parse(one.at));
  if (!entries.length) return empty("No decision has violated.");
  const all = total(rows.filter(({ scope }) => scope.kind === "class"), (each) => each.violations);
  const where = "The log has the rest, and kubectl get events -A --field-selector reason=PlacementViolated most of them.";
  return [
    all > violations.length && note(`Only ${violations.length} of ${counted(all, "violation")} are listed. ${where}`),
    entries.map(({ at, title, text }) => item(title, quiet(ago(at, status)), text)),
  ];
}

function actions(status) {
  const items = status.actions.map(({ at, reason, message, dryRun, namespace, pod, workload, node }) => {
    const about = pod || workload ? podName({ namespace, pod: pod || workload }) : node;
    return item([badge(reason, "info"), " ", dryRun && [badge("dry run"), " "], about], quiet(ago(at, status)), message);
  });
  return [items.length === MAX_RECENT && note(`Only the latest ${MAX_RECENT} are listed. The report counts all of them.`), items];
}

export function drawLists(status) {
  byId("actions").parentElement.hidden = !status.actions.length;
  for (const [id, draw] of Object.entries({ slos, pending, classes, decisions, events, actions })) fill(byId(id), draw(status));
}
