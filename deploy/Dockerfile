# From the repository's root: docker build --file deploy/Dockerfile --tag mcp-bridge .

FROM python:3.12-slim AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/venv

# The unmigrated server of docker-compose.yml.
FROM base AS old-server
RUN pip install mcp==1.30.0
COPY deploy/tally_server.py /opt/
USER 10001:10001
ENTRYPOINT ["python", "/opt/tally_server.py"]

FROM base AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY adapters adapters
COPY bridge bridge
RUN pip install '.[all]'

FROM base AS bridge
COPY --from=build /opt/venv /opt/venv
# With a home, for servers that are started by npx or uvx.
RUN useradd --uid 10001 --user-group --create-home bridge
USER 10001:10001
WORKDIR /home/bridge
EXPOSE 8000
HEALTHCHECK --interval=5s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
# An open address makes the bridge insist on authentication, or on --allow-anonymous.
ENV MCP_BRIDGE_HOST=0.0.0.0
ENTRYPOINT ["mcp-bridge", "serve"]
