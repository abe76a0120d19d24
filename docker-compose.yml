# Two unmigrated servers behind two bridges and nginx, at
# http://127.0.0.1:8080/streamable/mcp and http://127.0.0.1:8080/sse/mcp.
#
#   export MCP_BRIDGE_SECRET=$(openssl rand -hex 32) BRIDGE_TOKENS=me=$(openssl rand -hex 32)
#   docker compose up --build
name: mcp-bridge

x-confined: &confined
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-old-server: &old-server
  <<: *confined
  build: { context: ., dockerfile: deploy/Dockerfile, target: old-server }
  environment: { HOST: 0.0.0.0 }

x-bridge: &bridge
  <<: *confined
  build: { context: ., dockerfile: deploy/Dockerfile, target: bridge }
  command: [--config, /etc/mcp-bridge/bridge.toml]
  environment:
    MCP_BRIDGE_SECRET: ${MCP_BRIDGE_SECRET:-}
    TOKENS_FILE: /run/secrets/tokens
    VALKEY_URL: redis://valkey:6379
    STREAMABLE_URL: http://old-streamable:8000/mcp
    SSE_URL: http://old-sse:8000/sse
  volumes: ["./deploy/bridge.toml:/etc/mcp-bridge/bridge.toml:ro"]
  secrets: [tokens]
  depends_on: [old-streamable, old-sse, valkey]
  stop_grace_period: 20s # the drain, and then the closing of sessions

services:
  old-streamable:
    <<: *old-server
    command: [streamable-http]

  old-sse:
    <<: *old-server
    command: [sse]

  valkey:
    <<: *confined
    image: valkey/valkey:8-alpine
    user: valkey
    command: [valkey-server, --save, ""]

  bridge-1: *bridge
  bridge-2: *bridge

  nginx:
    image: nginx:stable-alpine
    restart: unless-stopped
    environment:
      LISTEN: "8080"
      BRIDGES: server bridge-1:8000; server bridge-2:8000;
    volumes: ["./deploy/nginx.conf.template:/etc/nginx/templates/default.conf.template:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      bridge-1: { condition: service_healthy }
      bridge-2: { condition: service_healthy }

secrets:
  tokens:
    environment: BRIDGE_TOKENS
