import { apiKey, darkMode, get, loadLibrary } from "./common.js";

const schema = await (await get(document.querySelector("link[rel=service-desc]").href)).json();
await Promise.all(["swagger-ui.js", "swagger-ui.css"].map(loadLibrary));

darkMode.onchange = () => document.documentElement.classList.toggle("dark-mode", darkMode.matches);
darkMode.onchange();

const servers = [{ url: new URL(".", location).href.slice(0, -1) }]; // shown in full, for the curl commands
const swagger = SwaggerUIBundle({
  dom_id: "#swagger-ui",
  spec: { ...schema, servers },
  deepLinking: true,
  onComplete: () => swagger.preauthorizeApiKey("api_key", apiKey()),
});
