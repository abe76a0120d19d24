// A server on any 1.x TypeScript SDK, with the tools of python_sdk.py. Usage: SDK_FOLDER TRANSPORT
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const [folder, transport] = process.argv.slice(2);
const dist = existsSync(`${folder}/dist/esm`) ? `${folder}/dist/esm` : `${folder}/dist`;
const { Server } = await import(`${dist}/server/index.js`);
const types = await import(`${dist}/types.js`);

const ran = {};
const arrivals = {};
const count = (label) => (ran[label] = (ran[label] ?? 0) + 1);
function arrival(name) {
  if (!arrivals[name]) {
    const entry = (arrivals[name] = {});
    entry.promise = new Promise((resolve) => (entry.resolve = resolve));
  }
  return arrivals[name];
}

function build() {
  const capabilities = { tools: {}, prompts: {}, resources: {} };
  const server = new Server({ name: "sdk-server", version: "1" }, { capabilities });
  let memory = "nothing";
  // Where the SDK can, elicitation travels on the call's own stream. Sampling and roots never do.
  async function elicit(message, extra) {
    const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
    const send = extra?.sendRequest ?? server.request.bind(server);
    const answer = await send({ method: "elicitation/create", params: { message, requestedSchema } }, types.ResultSchema);
    return answer.action === "accept" ? answer.content.name : answer.action;
  }
  const tools = {
    echo: ({ text }) => text,
    remember: ({ value }) => ((memory = value), "ok"),
    recall: () => memory,
    runs: ({ label }) => String(ran[label] ?? 0),
    async ask({ label, times = 1, after = 0 }, extra) {
      count(label);
      await sleep(after * 1000);
      const answers = [];
      while (answers.length < times) answers.push(await elicit(label, extra));
      return answers.join(",");
    },
    async sample({ label }) {
      count(label);
      const messages = [{ role: "user", content: { type: "text", text: label } }];
      return (await server.createMessage({ messages, maxTokens: 10 })).content.text;
    },
    roots: async () => (await server.listRoots()).roots.map((root) => root.uri).join(","),
    async meet({ group, size }) {
      if (count(group) === size) arrival(group).resolve();
      await arrival(group).promise;
      return "met";
    },
    async work({ label }, extra, meta) {
      const params = { progressToken: meta?.progressToken, progress: 1, total: 2 };
      if (meta?.progressToken) await server.notification({ method: "notifications/progress", params });
      await arrival(label).promise;
      return "done";
    },
  };
  const text = (value) => ({ type: "text", text: value });
  server.setRequestHandler(types.ListToolsRequestSchema, () => ({
    tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })),
  }));
  server.setRequestHandler(types.CallToolRequestSchema, async ({ params }, extra) => ({
    content: [text(await tools[params.name](params.arguments ?? {}, extra, params._meta))],
  }));
  server.setRequestHandler(types.GetPromptRequestSchema, async ({ params: { arguments: { topic } } }, extra) => ({
    messages: [{ role: "user", content: text(`${topic} for ${await elicit(topic, extra)}`) }],
  }));
  server.setRequestHandler(types.ReadResourceRequestSchema, async ({ params: { uri } }, extra) => ({
    contents: [{ uri, text: await elicit("resource", extra) }],
  }));
  return server;
}

const sessions = new Map();

async function sse(request, response) {
  const { SSEServerTransport } = await import(`${dist}/server/sse.js`);
  const url = new URL(request.url, "http://localhost");
  if (request.method === "GET") {
    const session = new SSEServerTransport("/messages", response);
    sessions.set(session.sessionId, session);
    return build().connect(session);
  }
  const session = sessions.get(url.searchParams.get("sessionId"));
  return session ? session.handlePostMessage(request, response) : response.writeHead(404).end();
}

async function streamable(request, response) {
  const { StreamableHTTPServerTransport } = await import(`${dist}/server/streamableHttp.js`);
  const id = request.headers["mcp-session-id"];
  let session = sessions.get(id);
  if (id && !session) {
    const error = { code: -32000, message: "Bad Request: No valid session ID provided" };
    return response.writeHead(400).end(JSON.stringify({ jsonrpc: "2.0", id: null, error }));
  }
  if (!session) {
    const onsessioninitialized = (minted) => sessions.set(minted, session);
    session = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await build().connect(session);
  }
  return session.handleRequest(request, response);
}

if (transport === "stdio") {
  const { StdioServerTransport } = await import(`${dist}/server/stdio.js`);
  await build().connect(new StdioServerTransport());
} else {
  createServer(transport === "sse" ? sse : streamable).listen(Number(process.env.PORT));
}
