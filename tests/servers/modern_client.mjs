// The official TypeScript client, pinned to 2026-07-28. Usage: NODE_MODULES CALLS (URL | COMMAND...)
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [modules, calls, first, ...args] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(createRequire(`${modules}/`).resolve(name)));
const { Client, StreamableHTTPClientTransport } = await load("@modelcontextprotocol/client");
const { StdioClientTransport } = await load("@modelcontextprotocol/client/stdio");

const client = new Client(
  { name: "typescript", version: "1" },
  { capabilities: { elicitation: {}, sampling: {} }, versionNegotiation: { mode: { pin: "2026-07-28" } } },
);
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
client.setRequestHandler("sampling/createMessage", () => ({
  role: "assistant",
  model: "m",
  content: { type: "text", text: "a poem" },
}));
await client.connect(
  args.length ? new StdioClientTransport({ command: first, args }) : new StreamableHTTPClientTransport(new URL(first)),
);
await client.listTools();
const results = [];
for (const [name, parameters] of JSON.parse(calls)) {
  results.push(JSON.stringify((await client.callTool({ name, arguments: parameters })).content));
}
console.log(JSON.stringify(results));
await client.close();
