from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from bridge.audit.port import run


@dataclass
class Ported:
    status: int
    out: bytes
    err: str
    files: dict[str, bytes]

    def __getitem__(self, name):
        return self.files[name].decode()

    @property
    def server(self):
        return self["server.py"]


def snapshot(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def port(tmp_path, monkeypatch, capsysbinary):
    """Writes a project, ports it, and checks what must hold for every port."""
    monkeypatch.chdir(tmp_path)

    def port(server=None, files=None, *, write=True, path="."):
        for name, content in (({"server.py": server} if server else {}) | (files or {})).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        before = snapshot(tmp_path)
        status = run([Path(path)], write=write)
        out, err = capsysbinary.readouterr()
        after = snapshot(tmp_path)
        if status or not write:
            assert after == before
        else:
            for name in after.keys() & {name for name in before if name.endswith(".py")}:
                if after[name] != before[name]:
                    compile(after[name], name, "exec")
            assert run([Path(path)], write=True) == 0
            assert snapshot(tmp_path) == after, "a second run changed something"
            capsysbinary.readouterr()
        return Ported(status, out, err.decode(), after)

    return port
