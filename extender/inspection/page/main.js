// Fetches the status every few seconds and draws it, and says how current the figures are.

import { drawChart } from "./chart.js";
import { byId, clock, duration, fill } from "./dom.js";
import { drawHeader, drawVerdict } from "./header.js";
import { drawHeatMap } from "./heatmap.js";
import { drawIncidents } from "./incidents.js";
import { drawLists } from "./lists.js";
import { refreshReport } from "./report.js";

const REFRESH_MS = 5000;
const OVERDUE_MS = 11000;
const PATIENCE_MS = 30000;

let shown = null;
let shownAt = performance.now();
let answeredAt = shownAt;
let failure = "";
let paused = false;
let timer = null;

// Drawing would drop the selection of someone who is copying a name.
const isCopying = () => shown && !getSelection().isCollapsed;

function draw(status) {
  [shown, shownAt] = [status, performance.now()];
  drawHeader(status);
  document.querySelector("main").hidden = !status.policy.version;
  if (!status.policy.version) return;
  drawHeatMap(status);
  drawIncidents(status);
  drawLists(status);
  drawChart(status);
  refreshReport();
}

// It runs every second, since an answer that never comes is no event.
function drawFreshness() {
  const now = performance.now();
  const isOld = now - shownAt > OVERDUE_MS;
  const silence = !paused && now - answeredAt > OVERDUE_MS && `no answer for ${duration((now - answeredAt) / 1000)}`;
  const outage = failure || silence;
  const asOf = shown ? `${clock(shown.at)}, ${duration((now - shownAt) / 1000)} ago` : "";
  const pause = paused ? "Paused" : isCopying() && "Paused while text is selected";
  const banner = outage
    ? `The extender cannot be reached (${outage}).${asOf && ` What is shown is from ${asOf}.`}`
    : shown && isOld && `${pause || "Not up to date"}. What is shown is from ${asOf}.`;
  fill(byId("offline"), banner).hidden = !banner;
  fill(byId("updated"), asOf && `${pause ? `${pause} · as` : "As"} of ${asOf}`);
  document.body.classList.toggle("old", Boolean(banner));
  drawVerdict(shown, outage ? "Unreachable" : banner && "Out of date");
}

async function refresh() {
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(`it answered ${response.status}`);
    const status = await response.json();
    [failure, answeredAt] = ["", performance.now()];
    if (!paused && !isCopying()) draw(status);
  } catch (error) {
    failure = error.message;
  }
  clearTimeout(timer);
  timer = setTimeout(refreshIfWanted, REFRESH_MS);
  drawFreshness();
}

// A tab that nobody looks at costs the extender nothing.
function refreshIfWanted() {
  if (!paused && !document.hidden) refresh();
}

function resume() {
  answeredAt = performance.now();
  refreshIfWanted();
  drawFreshness();
}

byId("pause").addEventListener("click", ({ currentTarget: button }) => {
  paused = !paused;
  fill(button, paused ? "Resume" : "Pause").ariaPressed = paused;
  resume();
});
document.addEventListener("visibilitychange", resume);
addEventListener("resize", () => shown?.policy.version && [drawChart, drawIncidents].forEach((redraw) => redraw(shown)));
setInterval(drawFreshness, 1000);
refresh();
