import pytest

SERVER = "from mcp import McpError\nimport httpx\n"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "requirements.txt",
            "mcp[cli,ws]==1.9  # SDK\r\nmcp-x\r\n",
            "mcp[cli]>=2.4.1,<3  # SDK\r\nhttpx\r\nmcp-x\r\n",
        ),
        (
            "requirements.txt",
            "\ufeffHTTPX\n-e .\nmcp ; os_name == 'nt'",
            "\ufeffHTTPX\n-e .\nmcp>=2.4.1,<3; os_name == 'nt'",
        ),
        (
            "pyproject.toml",
            '[project]\nkeywords = ["mcp"]\nrequires-python = ">=3.10"\n'
            'dependencies = [\n  "mcp>=1",  # SDK\n]\n',
            '[project]\nkeywords = ["mcp"]\nrequires-python = ">=3.11"\n'
            'dependencies = [\n  "mcp>=2.4.1,<3",  # SDK\n  "httpx",\n]\n',
        ),
        (
            "pyproject.toml",
            '[project]\nrequires-python = ">=3.12"\n[project.optional-dependencies]\n'
            'all = ["mcp", "httpx"]\n',
            '[project]\nrequires-python = ">=3.12"\n[project.optional-dependencies]\n'
            'all = ["mcp>=2.4.1,<3", "httpx"]\n',
        ),
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\npython = "^3.10"\nmcp = {extras = ["cli"], version = "^1.2"}\n',
            '[tool.poetry.dependencies]\npython = "^3.11"\nmcp = {extras = ["cli"], version = ">=2.4.1,<3"}\n'
            'httpx = "*"\n',
        ),
        (
            "setup.py",
            "setup(keywords=['mcp'], python_requires='>=3.8', install_requires=['mcp~=1.2'])",
            "setup(keywords=['mcp'], python_requires='>=3.11', install_requires=['mcp>=2.4.1,<3', 'httpx'])",
        ),
        (
            "setup.cfg",
            "[metadata]\nkeywords =\n  mcp\n[options]\npython_requires = >=3.10\ninstall_requires =\n  mcp\n",
            "[metadata]\nkeywords =\n  mcp\n[options]\npython_requires = >=3.11\ninstall_requires =\n"
            "  mcp>=2.4.1,<3\n  httpx\n",
        ),
        (".python-version", "3.10.4\n", "3.11\n"),
        (".python-version", "3.13\n", "3.13\n"),
        (
            "script.py",
            '# /// script\n# requires-python = ">=3.10"\n#\n# dependencies = ["mcp<2"]\n# ///\n',
            '# /// script\n# requires-python = ">=3.11"\n#\n'
            '# dependencies = ["mcp>=2.4.1,<3", "httpx"]\n# ///\n',
        ),
    ],
)
def test_raises_the_pin(port, name, before, after):
    assert port(SERVER, {name: before.encode()})[name] == after


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"requirements.txt": "mcp\npydantic==2.10.6"}, "allow pydantic 2.12"),
        ({"requirements.txt": "mcp\nsse_starlette>=2,<3"}, "allow sse-starlette 3.0"),
        ({"requirements.txt": "fastmcp"}, "depend on `mcp`"),
        (
            {"pyproject.toml": "[project]\nrequires-python = '==3.10.*'\ndependencies = ['mcp']"},
            "allow Python 3.11",
        ),
        ({"requirements.txt": "mcp  # café".encode("latin-1")}, "not in UTF-8"),
        ({"pyproject.toml": "[project"}, "repair it"),
        ({"requirements.txt": "mcp", "Dockerfile": "FROM python:3.10-slim"}, "newer image"),
        ({"Dockerfile": "RUN pip install 'mcp[cli]>=1.2,<2'"}, "move the pin"),
    ],
)
def test_conflicts_block_the_port(port, files, advice):
    result = port(SERVER, files)
    assert result.status == 1
    assert advice in result.err


@pytest.mark.parametrize(
    "pin", ["pydantic>2.12", "pydantic==2.12.*", "pydantic~=2.10", "anyio>=4,<5", "anyio"]
)
def test_ranges_that_reach_the_floor_do_not_block(port, pin):
    assert port(SERVER, {"requirements.txt": f"mcp\n{pin}"}).status == 0


def test_says_what_it_cannot_update(port):
    result = port(SERVER, {"requirements.txt": "mcp==1.9.4 \\\n  --hash=sha256:00\n", "uv.lock": ""})
    assert "requirements.txt again" in result.err
    assert "uv.lock" in result.err
    assert "Install 'mcp>=2.4.1,<3' httpx" in result.err
