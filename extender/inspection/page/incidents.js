// The latest incidents, each with a chart of the SLO against its first suspect's usage.

import { ago, badge, byId, clock, counted, duration, el, fill, note, number, quiet, svg } from "./dom.js";
import { SIGNALS } from "./lists.js";

const HEIGHT = 130;
const MARGIN = { left: 66, right: 66, top: 10, bottom: 22 };
const CAUSES = {
  NoisyNeighbor: "noisy neighbor",
  Contention: "contention",
  NotPlacement: "not placement",
  Unknown: "cause unknown",
};
const AMOUNTS = { cpu: (millicores) => `${number(millicores / 1000)} cores`, memory: (bytes) => `${number(bytes / 2 ** 30)} GiB` };

// Each series has an axis of its own, from zero.
function series(points, field, top, { x, width }, side, show) {
  const foot = HEIGHT - MARGIN.bottom;
  const y = (value) => foot - ((foot - MARGIN.top) * value) / (top || 1);
  const known = points.filter((point) => point[field] !== undefined);
  const path = known.map((point, index) => `${index ? "L" : "M"}${x(point.at)} ${y(point[field])}`).join("");
  const place = side ? { x: width - MARGIN.right + 8 } : { x: MARGIN.left - 8, "text-anchor": "end" };
  const marks = [0, top].map((value) => svg("text", { ...place, y: y(value) + 4 }, show(value)));
  return { y, drawn: svg("g", { class: side ? "series0" : "series2" }, svg("path", { class: "course", d: path }), marks) };
}

function chart({ slo, signal, objective, points, suspects: [suspect] }, width) {
  const [label, show] = SIGNALS[signal];
  const [start, end] = [points[0].at, points.at(-1).at].map(Date.parse);
  const x = (moment) => MARGIN.left + ((width - MARGIN.left - MARGIN.right) * (new Date(moment) - start)) / (end - start);
  const most = (field) => Math.max(0, ...points.map((point) => point[field] ?? 0));
  const own = series(points, "value", Math.max(most("value"), objective), { x, width }, 0, show);
  const name = suspect && `${suspect.namespace}/${suspect.name}`;
  const picture = svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": `${label} of ${slo}${suspect ? ` against the usage of ${name}` : ""}` },
    svg("line", { class: "target", x1: x(start), x2: x(end), y1: own.y(objective), y2: own.y(objective) }),
    suspect && series(points, "usage", most("usage"), { x, width }, 1, AMOUNTS[suspect.resource]).drawn,
    own.drawn,
    svg("text", { x: x(start), y: HEIGHT - 4 }, clock(start)),
    svg("text", { x: x(end), y: HEIGHT - 4, "text-anchor": "end" }, clock(end)),
  );
  const legend = el(
    "div.legend",
    el("span", el("i.stroke.series2"), `${label}, objective ${show(objective)}`),
    suspect && el("span", el("i.stroke.series0"), `${name}, ${suspect.resource === "cpu" ? "CPU" : "memory"}`),
  );
  return [picture, legend];
}

export function drawIncidents(status) {
  const list = byId("incidents");
  list.parentElement.hidden = !status.incidents.length;
  const width = Math.min(list.clientWidth, 640);
  const items = status.incidents.map((each) => {
    const state = each.end ? quiet(`lasted ${duration((Date.parse(each.end) - Date.parse(each.start)) / 1000)}`) : badge("open", "bad");
    const title = el("span", el("b", each.slo), " ", badge(CAUSES[each.cause] ?? each.cause, "info"), " ", state);
    return el("div.item", el("div.title", title, quiet(ago(each.start, status))), note(each.summary), each.points.length > 1 && chart(each, width));
  });
  const rest = status.incidentCount - items.length;
  fill(list, items, rest > 0 && note(`And ${counted(rest, "more incident")} in the last day: slo-extender incidents lists all.`));
}
