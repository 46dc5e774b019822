// What /ui and /docs share: making elements, and calling the server with its key.

export const darkMode = matchMedia("(prefers-color-scheme: dark)");
export const byId = (id) => document.getElementById(id);
export const apiKey = () => sessionStorage.getItem("unbatch-api-key");

// Strings among the children become text, so nothing from a caller or a model is read as HTML.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Like fetch, but it asks for the API key until the server accepts one.
export async function call(url, options = {}) {
  for (;;) {
    const key = apiKey();
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const reply = await fetch(url, { ...options, headers });
    if (reply.status !== 401) return reply;
    if (key === apiKey()) await (asking ??= askForKey(key !== null));
  }
}

export async function get(url) {
  const reply = await call(url);
  if (!reply.ok) throw new Error(`${url} gave status ${reply.status}`);
  return reply;
}

export async function loadLibrary(name) {
  const url = URL.createObjectURL(await (await get(`ui/libraries/${name}`)).blob());
  const tag = name.endsWith(".css")
    ? element("link", { rel: "stylesheet", href: url })
    : element("script", { src: url });
  await new Promise((onload, onerror) => document.head.append(Object.assign(tag, { onload, onerror })));
}

let asking = null; // one dialog answers all the calls that wait

async function askForKey(wasWrong) {
  const input = element("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const dialog = element("dialog", { className: "card", ariaLabel: "Sign in" },
    element("form", { method: "dialog" },
      element("p", {}, wasWrong ? "That key is wrong." : "This server needs its key."),
      element("label", {}, "API key", input),
      element("button", {}, "Continue")));
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  if (input.value && input.checkValidity()) sessionStorage.setItem("unbatch-api-key", input.value.trim());
  dialog.remove();
  asking = null;
}
