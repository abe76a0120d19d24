"""The manual, the hook and the baseline format say what the product does."""

import json
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import yaml

from bridge.audit.rules import RULES

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/audit.md").read_text(encoding="utf-8")


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.S)[1]


def test_the_rules_page_lists_every_rule_under_its_kind():
    page = (ROOT / "docs/audit-rules.md").read_text(encoding="utf-8")
    rows = [
        (kind, *row)
        for kind, section in re.findall(r"^## [^\n]+: `([\w-]+)`$(.*?)(?=^## |\Z)", page, re.M | re.S)
        for row in re.findall(r"^\| `([\w-]+)` \| (\w+) \| (.+?) \|$", section, re.M)
    ]
    assert rows == [(rule.kind, rule.id, rule.severity, rule.title) for rule in RULES.values()]


def test_the_terminal_report(cart, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    assert cli().output == example("text")


def test_every_json_field_is_described(cart, cli, write):
    write("1", "tests/test_cart.py")
    document = json.loads(cli("--format", "json").output)
    [finding], [server], [skipped] = document["findings"], document["servers"], document["skipped"]
    fields = {*document, *finding, *finding["related"][0], *server, *skipped}
    section = MANUAL.partition("### JSON")[2].partition("\n## ")[0]
    assert fields <= set(re.findall(r"`(\w+)`", section))


def test_a_baseline_of_version_1_still_applies(cart, cli):
    sample = Path(__file__).with_name("baseline-v1.json")
    assert json.loads(sample.read_text()) == json.loads(example("json"))
    assert (cli().exit_code, cli("--baseline", str(sample)).exit_code) == (1, 0)


def test_the_hook_fails_until_the_baseline_has_the_finding(cart, cli):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    [configured] = yaml.safe_load(example("yaml"))["repos"][0]["hooks"]
    assert (configured["id"], hook["pass_filenames"]) == (hook["id"], False)
    program, *arguments = shlex.split(hook["entry"])
    command = [Path(sysconfig.get_path("scripts"), program), *arguments]
    assert subprocess.run(command, capture_output=True).returncode == 1
    cli("--write-baseline", configured["args"][-1])
    assert subprocess.run([*command, *configured["args"]], capture_output=True).returncode == 0
