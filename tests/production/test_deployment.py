"""The deployment files. No container engine is needed: what they would start is run as plain processes."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import mcp
import pytest
import yaml
from mcp.client.oauth import BearerAuth
from mcp.types import ElicitResult

from tests.production.cluster import SECRET, RedisServer, joined, nginx
from tests.production.operating import at, fetch, origin_of, tokens_file
from tests.support.programs import ROOT, old_python, program

DEPLOY = ROOT / "deploy"


@pytest.fixture
def services():
    command = [program("docker-compose"), "config", "--format", "json"]
    checked = subprocess.run(command, cwd=ROOT, env=os.environ | SECRET, capture_output=True, check=True)
    return json.loads(checked.stdout)["services"]


def tally_server(stage, arguments):
    return stage.http_server(
        [old_python(), DEPLOY / "tally_server.py", *arguments], env={"HOST": "127.0.0.1"}
    )


def test_compose_publishes_only_nginx_and_only_on_loopback(services):
    assert services.keys() == {"old-streamable", "old-sse", "valkey", "bridge-1", "bridge-2", "nginx"}
    published = [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())]
    assert published == [("nginx", "127.0.0.1")]
    assert all(
        Path(volume["source"]).is_file() for each in services.values() for volume in each.get("volumes", ())
    )
    wanted = set(re.findall(r"\$\{(\w+)\}", (DEPLOY / "nginx.conf.template").read_text()))
    assert services["nginx"]["environment"].keys() == wanted


def test_images_run_as_a_user_and_copy_what_is_in_the_context():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    runnable = [stage for stage in dockerfile.split("\nFROM ") if "ENTRYPOINT" in stage]
    assert [re.findall("^USER (.*)", stage, re.MULTILINE) for stage in runnable] == [["10001:10001"]] * 2
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE)).split()
    assert set(copied) == set(re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / path).exists() for path in copied)


async def test_the_compose_stack_as_plain_processes(stage, services, tmp_path):
    redis = await RedisServer(stage).start()
    streamable, sse = await asyncio.gather(
        *[tally_server(stage, services[name]["command"]) for name in ("old-streamable", "old-sse")]
    )
    places = {
        "http://old-streamable:8000": streamable.base,
        "http://old-sse:8000": sse.base,
        "redis://valkey:6379": redis.url,
        "/run/secrets/tokens": str(tokens_file(tmp_path, "me")),
        "/etc/mcp-bridge": str(DEPLOY),
    }

    def here(text):
        return re.sub("|".join(places), lambda found: places[found[0]], text)

    def start(service):
        env = {name: here(value) for name, value in service["environment"].items()}
        return stage.serve(*map(here, service["command"]), env=env)

    bridges = await asyncio.gather(start(services["bridge-1"]), start(services["bridge-2"]))
    balanced = await nginx(stage, bridges)
    assert (await at(balanced, "/sse/mcp").call("add", amount=1)).status == 401

    async def confirm(context, question):
        return ElicitResult(action="accept", content={"sure": question.message == "Clear the total of 5?"})

    for name in ("streamable", "sse"):
        url, auth = f"{origin_of(balanced)}/{name}/mcp", BearerAuth("token-of-me")
        async with mcp.Client(url, mode="2026-07-28", auth=auth, elicitation_callback=confirm) as client:
            calls = [("add", {"amount": 2}), ("add", {"amount": 3}), ("clear", {}), ("add", {"amount": 1})]
            results = [(await client.call_tool(*call)).content[0].text for call in calls]
        assert results == ["2", "5", "Cleared.", "1"]


async def test_the_kubernetes_pod_as_plain_processes(stage, tmp_path):
    deployment, service = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (old,), (sidecar,) = pod["initContainers"], pod["containers"]
    redis, server = await RedisServer(stage).start(), await tally_server(stage, old["args"])
    given = {each["name"]: each.get("value") for each in sidecar["env"]}
    local = {
        "POD_IP": "127.0.0.1",
        "MCP_BRIDGE_CLUSTER": redis.url,
        "MCP_BRIDGE_AUTH_TOKENS": str(tokens_file(tmp_path, "me")),
        "MCP_BRIDGE_ADVERTISE": given["MCP_BRIDGE_ADVERTISE"].replace("$(POD_IP)", "127.0.0.1"),
        "MCP_BRIDGE_ADMIN_PORT": "0",
        **SECRET,
    }
    assert local.keys() <= given.keys()
    arguments = [word.replace(old["env"][0]["value"], str(server.port)) for word in sidecar["args"]]
    client = await stage.serve(*arguments, env=given | local)
    await joined(client, 1)
    await client.process.logged("metrics")
    for probe in ("livenessProbe", "readinessProbe"):
        assert (await fetch(client, sidecar[probe]["httpGet"]["path"])).status == 200
    by_name = {"host": service["metadata"]["name"]}
    assert (await client.but("token-of-me").call("add", amount=2, headers=by_name)).text == "2"
