// The charts of one model, drawn by Chart.js from the latest reports.

import { byId, element } from "./common.js";

export const HISTORY_MS = 120_000;
const GAP_S = 6; // a line breaks where the page was hidden, or the server didn't answer

const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const figure = (value) => (value == null ? "–" : rounded.format(value));
export const percent = (share) => `${Math.round(share * 100)}%`;
export const workersText = ({ workers }) => (workers > 1 ? `${workers} workers` : "one worker");

const ofSteps = (model, read, name) =>
  Object.fromEntries(model.steps.map((step) => [model.is_pipeline ? step.name : name, read(step)]));

// Each gives its lines' values, by name, from one report.
const CHARTS = [
  { title: "Requests a second", colours: ["blue", "red"],
    read: ({ activity }) => ({ answered: activity.answered_per_s, failed: activity.failed_per_s }) },
  { title: "Latency, ms",
    read: ({ activity: { latency_ms: { p50, p90, p99 } } }) => ({ p50, p90, p99 }) },
  { title: "Batch size, rows",
    read: (model) => ofSteps(model, (step) => step.activity.batch_rows, "mean") },
  { title: "Queue, rows",
    read: (model) => ({
      ...ofSteps(model, (step) => step.activity.queued_rows, "waiting"),
      ...(model.is_pipeline && { entrance: model.activity.queued_rows }) }) },
  { title: "Busy workers, %", max: 100,
    read: (model) => ofSteps(model, (step) => Math.round(100 * step.busy_share), workersText(model.steps[0])) },
  { title: "HTTP process, % of a core", max: 100,
    read: (_, report) => ({ "all models": Math.round(100 * Math.min(1, report.http_share)) }) },
];
const COLOURS = ["blue", "teal", "amber", "purple", "red"];

const cssColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function create({ title, max }) {
  const legend = element("ul", {}), canvas = element("canvas", { role: "img", ariaLabel: title });
  byId("charts").append(element("figure", { className: "card" },
    element("figcaption", {}, element("h3", {}, title), legend),
    element("div", {}, canvas)));
  const axis = (ticks) => ({
    type: "linear", border: { display: false }, grid: { color: cssColour("line"), tickLength: 0 },
    ticks: { color: cssColour("faint"), padding: 6, maxRotation: 0, ...ticks },
  });
  const chart = new Chart(canvas, {
    type: "line",
    options: {
      animation: false, maintainAspectRatio: false, parsing: false, spanGaps: GAP_S, events: [],
      elements: { line: { borderWidth: 2, borderJoinStyle: "round" } },
      plugins: { legend: false, tooltip: false },
      scales: {
        x: { ...axis({ stepSize: 30, callback: (s) => (s ? `${-s} s` : "now") }), max: 0 },
        y: { ...axis({ maxTicksLimit: 5, callback: figure }), min: 0, max },
      },
    },
  });
  return { chart, legend };
}

let views = [];

// A canvas doesn't follow the style sheet, so the charts are made afresh for other colours.
export function restyleCharts() {
  views.forEach(({ chart }) => chart.destroy());
  byId("charts").replaceChildren();
  views = [];
}

export function drawCharts(reports, { id }) {
  if (!views.length) views = CHARTS.map(create);
  const ageOf = (report) => (reports.at(-1).time_ms - report.time_ms) / 1000;
  const history = reports
    .map((report) => [report.models.find((model) => model.id === id), report])
    .filter(([model]) => model?.activity);
  CHARTS.forEach(({ read, colours = COLOURS }, place) => {
    const { chart, legend } = views[place];
    const points = history.map(([model, report]) => [-ageOf(report), read(model, report)]);
    const lines = Object.entries(points.at(-1)?.[1] ?? {})
      .map(([name, now], at) => ({ name, now, colour: colours[at % colours.length] }));
    legend.replaceChildren(...lines.map(({ name, now, colour }) =>
      element("li", { className: colour }, `${name} `, element("b", {}, figure(now)))));
    chart.data.datasets = lines.map(({ name, colour }) => {
      const data = points.map(([x, values]) => ({ x, y: values[name] ?? null }));
      // A value with no neighbour is part of no line, so it is drawn as a dot.
      const pointRadius = data.map((_, at) => ((data[at - 1]?.y ?? data[at + 1]?.y) == null ? 2 : 0));
      const ink = cssColour(colour);
      return { label: name, data, pointRadius, borderColor: ink, backgroundColor: ink, clip: 3 };
    });
    chart.options.scales.x.min = -30 * Math.max(1, Math.ceil(ageOf(reports[0]) / 30));
    chart.update();
  });
}
