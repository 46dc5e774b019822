// Asks for a report every two seconds, and shows the model that the URL's fragment names.

import { byId, darkMode, element, get, loadLibrary } from "./common.js";
import { drawCharts, figure, HISTORY_MS, percent, restyleCharts, workersText } from "./charts.js";
import { showForm } from "./form.js";

const POLL_MS = 2000; // any quicker, and a browser on the server's own cores would cost it over 2%
let reports = [];

// Replaces a part only if its data has changed, so that focus and selected text stay.
function show(id, data, toElements = (text) => (text ? [text] : [])) {
  const part = byId(id), text = JSON.stringify(data);
  if (part.shown !== text) part.replaceChildren(...toElements(data));
  part.shown = text;
}

const TONES = { ready: "good", loading: "amber", unavailable: "bad" };
const badge = (state) => element("span", { className: `badge ${TONES[state]}` }, state);
const fragmentOf = (id) => `#${encodeURIComponent(id)}`;

// A model that has just one version, and was given no number, doesn't show it.
const titleOf = ({ name, version, share }) => (share == null && version === "1" ? name : `${name} v${version}`);

function trafficText({ open_sequences, activity, address, share, reason }) {
  if (!activity) return reason;
  const open = open_sequences == null ? "" : `${open_sequences.toLocaleString()} open`;
  const aside = !address ? "a step" : share == null ? "" : `share ${percent(share)}`;
  return [`${figure(activity.answered_per_s)} req/s`, open, aside, reason].filter(Boolean).join(" · ");
}

function showModels(models, chosen) {
  const facts = models.map((model) => [model.id, titleOf(model), model.state, model.signature]);
  show("models", facts, () => facts.map(([id, title, state, signature]) =>
    element("a", { href: fragmentOf(id) },
      element("strong", {}, title),
      badge(state),
      element("code", {}, signature ? `${signature.Inputs.join(", ")} → ${signature.Outputs.join(", ")}` : ""),
      element("small", {}))));
  models.forEach((model, at) => {
    const link = byId("models").children[at];
    link.ariaCurrent = model === chosen ? "page" : null;
    link.lastChild.textContent = trafficText(model);
  });
}

function signatureRows(signature) {
  return Object.entries(signature ?? {}).filter(([, texts]) => texts.length).map(([title, texts]) =>
    element("div", {},
      element("dt", {}, title),
      ...texts.map((text) => element("dd", {}, element("code", {}, text)))));
}

function stages(steps) {
  const box = (step) => element("div", { className: step.is_bottleneck ? "step bottleneck" : "step" },
    element("strong", {}, step.name),
    step.is_bottleneck ? element("span", { className: "badge" }, "bottleneck") : "",
    element("progress", { value: step.busy_share, ariaLabel: `${step.name} is busy` }),
    element("small", {}, `${percent(step.busy_share)} busy · ${workersText(step)}`));
  return [...Map.groupBy(steps, (step) => step.stage).values()].map((stage) => element("li", {}, ...stage.map(box)));
}

function failureRows(failures) {
  return failures.map(({ time_ms, model, status, cause, request_id }) =>
    element("li", {},
      element("span", { className: "badge bad" }, String(status)),
      element("span", {}, element("strong", {}, model.replace("/versions/", " v")), ` · ${cause}`),
      element("time", {}, new Date(time_ms).toLocaleTimeString()),
      element("code", { title: "Request id" }, request_id)));
}

function render() {
  const { models = [], failures = [] } = reports.at(-1) ?? {};
  const model = models.find(({ id }) => fragmentOf(id) === location.hash) ?? models[0];
  showModels(models, model);
  document.querySelector("main").hidden = !model;
  if (!model) return;
  // The list's order changes as models load, and the page must not leave a model that someone is trying.
  if (!location.hash && model.signature) history.replaceState(null, "", fragmentOf(model.id));
  show("name", [titleOf(model), model.state], ([title, state]) => [title, badge(state)]);
  show("reason", model.reason);
  show("signature", model.signature, signatureRows);
  show("advice", model.advice);
  show("pipeline", model.is_pipeline ? model.steps : [], stages);
  show("failures", failures, failureRows);
  drawCharts(reports, model);
  showForm(model);
}

function showConnection(text, className) {
  byId("connection").className = `badge ${className}`;
  show("connection", text);
}

async function poll() {
  try {
    const report = await (await get("ui/report")).json();
    if (!window.Chart) await loadLibrary("chart.js");
    reports = [...reports.filter(({ time_ms }) => report.time_ms - time_ms < HISTORY_MS), report];
  } catch {
    return showConnection("no answer from the server", "bad");
  }
  showConnection(reports.at(-1).models.length ? "live" : "no models yet", "good");
  render();
}

onhashchange = render;
darkMode.onchange = () => { restyleCharts(); render(); };
for (;;) {
  if (!document.hidden) await poll();
  // Rates take two reports, so the second comes early.
  await new Promise((resolve) => setTimeout(resolve, reports.length === 1 ? POLL_MS / 2 : POLL_MS));
}
