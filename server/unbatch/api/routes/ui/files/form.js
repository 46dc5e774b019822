// The form that tries a model. Values stay as the text that was typed, since JSON.parse would round an int64.

import { apiKey, byId, call, element, get } from "./common.js";
import { figure } from "./charts.js";

const MAX_SHOWN_CHARS = 100_000;
const MAX_ARGUMENT_CHARS = 30_000; // Linux allows 128 KiB
let shown, model, fields = [], sending = new AbortController();

export async function showForm(chosen) {
  const wanted = JSON.stringify([chosen.address, chosen.signature, chosen.streams]);
  if (shown === wanted) return;
  [shown, model] = [wanted, chosen];
  sending.abort();
  byId("try").hidden = byId("result").hidden = true;
  if (!chosen.address) return;
  const described = await get(`ui/form/${pathOf(chosen)}`).then((reply) => reply.json(), () => null);
  if (shown !== wanted) return; // another model was chosen meanwhile
  if (!described) return void (shown = null); // the next report tries again
  fields = described.map((field) => ({ ...field, input: inputFor(field) }));
  byId("fields").replaceChildren(...fields.map(({ name, hint, input }) =>
    element("label", {}, element("span", {}, `${name} `, element("code", {}, hint)), input)));
  byId("try").hidden = false;
}

const pathOf = ({ address }) => address.split("/").map(encodeURIComponent).join("/");

function inputFor({ kind, value, hint, is_parameter }) {
  if (kind === "file") return element("input", { type: "file", required: !value, multiple: hint.includes("[") });
  const rows = Math.min(4, Math.ceil((value.length + 1) / 50));
  return element(is_parameter ? "input" : "textarea", { value, rows, spellcheck: false });
}

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Each returns a body, and curl's flags for the same.
function asJson(filled) {
  const valueOf = ({ kind, input, value }) =>
    kind === "file" ? value : kind === "text" ? JSON.stringify(input.value) : input.value;
  const object = (some) => `{${some.map((field) => `${JSON.stringify(field.name)}: ${valueOf(field)}`).join(", ")}}`;
  const parameters = filled.filter((field) => field.is_parameter);
  const members = [`"instances": [${object(filled.filter((field) => !field.is_parameter))}]`];
  if (parameters.length) members.push(`"parameters": ${object(parameters)}`);
  const body = `{${members.join(", ")}}`;
  const fitsAnArgument = body.length < MAX_ARGUMENT_CHARS;
  return { body, flags: [fitsAnArgument ? `-d ${quoted(body)}` : `-d @- <<'END'\n${body}\nEND`] };
}

function asUpload(filled) {
  const body = new FormData(), flags = [];
  for (const { name, input } of filled) {
    for (const file of input.files ?? []) {
      body.append(name, file);
      flags.push(`-F ${quoted(`${name}=@"${file.name.replace(/["\\]/g, "\\$&")}"`)}`);
    }
    if (input.files) continue;
    body.append(name, new Blob([input.value])); // a plain string would have its line ends changed
    flags.push(`--form-string ${quoted(`${name}=${input.value}`)}`);
  }
  return { body, flags };
}

// Starts a line at each member of an object, and leaves lists of numbers on one.
function indented(json) {
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(Math.max(0, (depth += change)))}`;
  return json.replace(/(,?)("(?:\\.|[^"\\])*")(:?)|[{},]/g, (token, comma, string, colon) =>
    token === "{" ? `{${newLine(1)}`
    : token === "}" ? `${newLine(-1)}}`
    : token === "," ? ", "
    : colon ? `${comma && `,${newLine(0)}`}${string}: `
    : `${comma && ", "}${string}`);
}

function timingText(reply, elapsedMs, firstMs) {
  const [, queue, compute, batch] =
    reply.headers.get("Server-Timing")?.match(/queue;dur=([\d.]+), compute;dur=([\d.]+), batch;desc=(\d+)/) ?? [];
  const detail = model.streams && reply.ok ? `, the first chunk after ${figure(firstMs)} ms`
    : +batch ? `: ${figure(+queue)} ms queued, ${figure(+compute)} ms computing, in a batch of ${batch}` : "";
  return `Status ${reply.status} in ${figure(elapsedMs)} ms${detail}. Request id ${reply.headers.get("X-Request-Id")}.`;
}

// Shows the answer as it arrives: JSON, or a line for each event of a stream.
async function send(url, body, signal) {
  const startedAt = performance.now(), answer = byId("answer");
  const reply = await call(url, { method: "POST", body, signal });
  const isStream = reply.headers.get("Content-Type")?.startsWith("text/event-stream");
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "", firstMs;
  for (let chunk; !(chunk = await reader.read()).done; ) {
    firstMs ??= performance.now() - startedAt;
    if (text.length > MAX_SHOWN_CHARS) continue;
    text += chunk.value;
    const start = text.length > MAX_SHOWN_CHARS ? `${text.slice(0, MAX_SHOWN_CHARS)} …` : text;
    answer.textContent = isStream ? start.replaceAll("\n\n", "\n") : indented(start);
    answer.scrollTop = isStream ? answer.scrollHeight : 0;
  }
  byId("timing").textContent = timingText(reply, performance.now() - startedAt, firstMs);
}

byId("stop").onclick = () => sending.abort();
byId("form").onsubmit = async (event) => {
  event.preventDefault();
  sending.abort();
  const { signal } = (sending = new AbortController());
  // A blank field is left out, so that its default applies. Only text can really be empty.
  const filled = fields.filter(({ kind, input, value, is_parameter }) =>
    input.value || (kind === "file" ? value : kind === "text" && !is_parameter));
  const { body, flags } = fields.some(({ input }) => input.files?.length) ? asUpload(filled) : asJson(filled);
  const url = new URL(`v1/models/${pathOf(model)}:predict${model.streams ? "?stream=true" : ""}`, location).href;
  if (model.streams) flags.unshift("--no-buffer");
  if (apiKey()) flags.unshift('-H "Authorization: Bearer $UNBATCH_API_KEY"');
  byId("curl").textContent = [`curl ${quoted(url)}`, ...flags].join(" \\\n  ");
  byId("answer").textContent = "";
  byId("timing").textContent = "Waiting…";
  byId("result").hidden = byId("stop").hidden = false;
  await send(url, body, signal).catch(() => {
    if (signal === sending.signal) byId("timing").textContent = signal.aborted ? "Stopped." : "The connection failed.";
  });
  byId("stop").hidden = signal === sending.signal;
};
