// Each class's attainment over time, with violations along the foot and changes as upright lines.

import { byId, clock, el, empty, fill, named, svg } from "./dom.js";

const HEIGHT = 220;
const MARGIN = { left: 38, right: 12, top: 30, bottom: 38 };
const COLOURS = 6;
const LABEL_WIDTH = 150;
const MINUTE = 60e3;
const DAY = 1440 * MINUTE;
const TICK_STEPS = [5e3, 10e3, 30e3, ...[1, 2, 5, 15, 30, 60, 180, 360, 720].map((n) => n * MINUTE), DAY, 2 * DAY];

function scales(status, width) {
  const { courses, target } = status.attainment;
  const points = courses.flatMap((course) => course.points);
  const end = Date.parse(status.at);
  const start = Math.min(end - 10e3, ...points.map((point) => Date.parse(point.at)));
  const least = Math.min(target, ...points.map((point) => point.attainment ?? 1));
  const step = [0.02, 0.05, 0.1].find((each) => least - 0.01 >= 1 - 5 * each) ?? 0.25;
  const steps = Math.min(Math.ceil((1.01 - least) / step), Math.round(1 / step));
  const [right, foot] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (moment) => MARGIN.left + ((right - MARGIN.left) * (new Date(moment) - start)) / (end - start);
  const y = (value) => MARGIN.top + ((foot - MARGIN.top) * (1 - value)) / (steps * step);
  return { start, end, right, foot, x, y, levels: Array.from({ length: steps + 1 }, (_, index) => 1 - index * step) };
}

function* axes({ start, end, right, x, y, levels }, target) {
  const across = (level, kind) => svg("line", { class: kind, x1: MARGIN.left, x2: right, y1: y(level), y2: y(level) });
  for (const level of levels) {
    yield across(level, "grid");
    yield svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, level.toFixed(2));
  }
  yield across(target, "target");
  yield svg("text", { x: MARGIN.left + 4, y: y(target) + 14 }, `target ${target}`);
  const step = TICK_STEPS.find((each) => x(start + each) - x(start) > 100) ?? (end - start) / 3;
  for (let moment = Math.ceil(start / step) * step; x(moment) < right - 20; moment += step) {
    const day = new Date(moment).toLocaleDateString("en-GB", { weekday: "short", timeZone: "UTC" });
    const time = step < MINUTE ? clock(moment) : `${clock(moment).slice(0, 5)} UTC`;
    yield svg("text", { x: x(moment), y: HEIGHT - 4, "text-anchor": "middle" }, end - start > DAY ? `${day} ${time}` : time);
  }
}

// A point stands until the next. Where there was no decision the line has a gap.
function line({ points, scope }, index, { x, y, end }) {
  // Perfect lines lie side by side just above 1, or the last would hide the others.
  const level = (attainment) => y(attainment) - (attainment === 1 ? 3 * (index % 3) : 0);
  let path = "";
  points.forEach(({ at, attainment }, position) => {
    if (attainment === undefined) return;
    const joins = points[position - 1]?.attainment !== undefined;
    path += `${joins ? "L" : "M"}${x(at)} ${level(attainment)}H${x(points[position + 1]?.at ?? end)}`;
  });
  return svg("path", { class: `course series${index % COLOURS}`, d: path }, svg("title", {}, named(scope)));
}

function violationMark({ violation, namespace, pod, node }, { x, foot }) {
  const text = `${clock(violation.at)} ${namespace}/${pod} on ${node}: ${violation.detail}`;
  return svg("path", { class: "violation", d: `M${x(violation.at)} ${foot + 6}l5 9h-10z` }, svg("title", {}, text));
}

// The newest first, so that where labels would collide it keeps its own.
function* changeMarks(changes, { x, foot }) {
  let freeUntil = Infinity;
  for (const change of [...changes].reverse()) {
    const at = x(change.at);
    const isLabelled = at < freeUntil && at > LABEL_WIDTH / 2;
    if (isLabelled) freeUntil = at - LABEL_WIDTH;
    const label = `${named(change.scope)} ${change.kind === "switched" ? "switched to Spread" : change.kind}`;
    yield svg(
      "g",
      { class: "change" },
      svg("title", {}, `${clock(change.at)} ${change.message}`),
      svg("line", { x1: at, x2: at, y1: 8, y2: foot }),
      svg("circle", { cx: at, cy: 8, r: 4 }),
      isLabelled && svg("text", { x: at - 9, y: 12, "text-anchor": "end" }, label),
    );
  }
}

export function drawChart(status) {
  const { courses, changes, violations, target } = status.attainment;
  fill(
    byId("series"),
    courses.map(({ scope }, index) => el("span", el(`i.stroke.series${index % COLOURS}`), named(scope))),
    violations.length > 0 && el("span", el("i.triangle"), "violation"),
  );
  if (!courses.length) {
    fill(byId("chart"), empty("No pod has been placed lately."));
    return;
  }
  const width = byId("chart").clientWidth;
  const scale = scales(status, width);
  const inView = (moment) => Date.parse(moment) >= scale.start;
  const picture = svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": "Attainment of each class over time" },
    [...axes(scale, target)],
    [...changeMarks(changes.filter(({ at }) => inView(at)), scale)],
    courses.map((course, index) => line(course, index, scale)),
    violations.filter(({ violation }) => inView(violation.at)).map((each) => violationMark(each, scale)),
  );
  fill(byId("chart"), picture);
}
