// One cell a node, by zone, the fullest first. Cells shrink as the cluster grows.

import { badge, byId, counted, duration, el, empty, fill, number, percent, quiet } from "./dom.js";

const NEAR_POINTS = 10;
const MAX_LABELLED = 240;
const MAX_AT_MIDDLE_SIZE = 1200;
const MAX_TAB_STOPS = 50; // with more cells, the arrow keys lead from each zone's first
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };
const RESOURCES = { cpu: "CPU", memory: "memory" };

const nodeOfCell = new WeakMap();
let status = null;
let chosen = null; // the name of the node that is pointed at or has the focus, so that it outlives a refresh
let found = null; // the node that the search leads to

// The load and ceiling of the resource that is shown. Null without a fresh sample.
function reading(node, resource) {
  if (node.headroom === undefined) return null;
  const [cpu, memory] = [node.cpu, node.memory].map(({ measured, inFlight, ceiling }) => {
    const load = Math.round(100 * (measured + inFlight)) / 100;
    return { load, ceiling, room: ceiling - load };
  });
  return { cpu, memory }[resource] ?? { ...(cpu.room <= memory.room ? cpu : memory), room: node.headroom };
}

const hasSignalOver = (node) => node.signals.some((signal) => signal.over);

function shade(value) {
  if (!value) return "blind";
  if (value.room < 0) return "over";
  if (value.room < NEAR_POINTS) return "near";
  return `heat${Math.min(Math.floor((4 * value.load) / (value.ceiling - NEAR_POINTS)) || 0, 3)}`;
}

function cell({ node, value }, isLabelled, isTabStop) {
  const element = document.createElement("i");
  const look = !node.ready ? "down" : hasSignalOver(node) ? "over" : shade(value);
  element.className = `cell ${look}${node.cordoned ? " closed" : ""}${node.name === chosen ? " chosen" : ""}`;
  if (isLabelled) element.textContent = !node.ready ? "×" : value ? Math.round(value.load) : "?";
  Object.assign(element, { role: "button", ariaLabel: node.name, tabIndex: isTabStop ? 0 : -1 });
  nodeOfCell.set(element, node);
  return element;
}

function zoneBlock(zone, entries, isLabelled, areTabStops) {
  const { measured, nodesOverCeiling: over } = zone;
  const load = measured ? `CPU ${Math.round(measured.cpu)}% · memory ${Math.round(measured.memory)}%` : "no fresh sample";
  const cells = el("div.cells", entries.map((entry, index) => cell(entry, isLabelled, areTabStops || !index)));
  cells.role = "group";
  cells.ariaLabel = `${counted(zone.nodes, "node")}, ${over} over the ceiling`;
  const details = quiet(`${counted(zone.nodes, "node")} · ${load}`);
  const down = entries.filter(({ node }) => !node.ready).length;
  const badges = [over > 0 && badge(`${number(over)} over`, "bad"), down > 0 && badge(`${number(down)} not Ready`, "bad")];
  return el("div.zone", el("h3", zone.name || "No zone label", details, badges), cells);
}

function describe(node) {
  const loads = Object.entries(RESOURCES).map(([key, label]) => {
    if (node[key]?.measured === undefined) return `${label} not measured`;
    const { measured, inFlight, ceiling } = node[key];
    return `${label} ${percent(measured)}${inFlight ? ` + ${percent(inFlight)} in flight` : ""}, ceiling ${percent(ceiling)}`;
  });
  const age = node.sampleAgeSeconds !== undefined && `sampled ${duration(node.sampleAgeSeconds)} ago`;
  const signals = node.signals.map(({ name, value, max, stale }) => `${name} ${+value.toPrecision(4)}${stale ? " (stale)" : ""}, max ${max}`);
  const details = [...loads, ...signals, counted(node.pods, "pod"), age, node.cordoned && "cordoned", !node.ready && "not Ready"];
  return [el("b", node.name), " ", quiet(details.filter(Boolean).join(" · "))];
}

function choose(element) {
  const node = nodeOfCell.get(element);
  chosen = node?.name ?? null;
  byId("zones").querySelector(".chosen")?.classList.remove("chosen");
  if (node) element.classList.add("chosen");
  fill(byId("node"), (node ?? found) && describe(node ?? found));
}

export function drawHeatMap(latest = status) {
  status = latest;
  const wanted = byId("find").value.trim().toLowerCase();
  const resource = byId("resource").value;
  const room = ({ node, value }) => (hasSignalOver(node) ? -Number.MAX_VALUE : (value?.room ?? Number.MAX_VALUE));
  const all = status.nodes.map((node) => ({ node, value: reading(node, resource) })).sort((one, other) => room(one) - room(other));
  const entries = all.filter(({ node }) => node.name.includes(wanted) || node.zone.toLowerCase().includes(wanted));
  const byZone = new Map(status.zones.map((zone) => [zone.name, []]));
  for (const entry of entries) byZone.get(entry.node.zone).push(entry);

  const isLabelled = entries.length <= MAX_LABELLED;
  const zones = status.zones.filter((zone) => byZone.get(zone.name).length);
  const [focused, pointed] = [nodeOfCell.get(document.activeElement)?.name, chosen];
  byId("zones").className = isLabelled ? "large" : entries.length <= MAX_AT_MIDDLE_SIZE ? "middle" : "small";
  fill(
    byId("zones"),
    zones.map((zone) => zoneBlock(zone, byZone.get(zone.name), isLabelled, entries.length <= MAX_TAB_STOPS)),
    !entries.length && empty(wanted ? "No node or zone has that in its name." : "There are no nodes."),
  );
  found = wanted ? (entries.find(({ node }) => node.name === wanted) ?? entries[0])?.node : null;
  const cellOf = (name) => (name ? cells().find((each) => nodeOfCell.get(each).name === name) : undefined);
  cellOf(focused)?.focus({ preventScroll: true });
  choose(cellOf(pointed));
  const tightest = all.find(({ node, value }) => value || hasSignalOver(node));
  fill(byId("tightest"), tightest && [quiet("Least room: "), describe(tightest.node)]);
}

const cells = () => [...byId("zones").querySelectorAll(".cell")];
const on = (type, listener) => byId("zones").addEventListener(type, listener);

for (const type of ["pointerover", "focusin"]) on(type, ({ target }) => nodeOfCell.has(target) && choose(target));
on("pointerleave", ({ pointerType }) => pointerType === "mouse" && choose(document.activeElement));
on("keydown", (event) => {
  if (!STEPS[event.key]) return;
  event.preventDefault();
  const every = cells();
  every[every.indexOf(event.target) + STEPS[event.key]]?.focus();
});
byId("resource").addEventListener("change", () => drawHeatMap());
byId("find").addEventListener("input", () => {
  chosen = null;
  drawHeatMap();
});
