"""The report as one page with no script and no outside resource."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bridge.audit.output import diagram, wording
from bridge.audit.report import Report
from bridge.audit.source.files import shown


def render(reports: list[Report]) -> str:
    body = _templates.get_template("audit.html").render(reports=reports)
    return page("MCP 2026-07-28 audit", Markup(body))


def page(title: str, body: Markup) -> str:
    """The shell and styles around `body`. A plain string in place of `Markup` is shown as text."""
    return _templates.get_template("page.html").render(title=title, body=body)


def _with_code(text: str) -> Markup:
    """Text whose `quoted` parts are set as code."""
    pieces = enumerate(wording.printable(text).split("`"))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if odd % 2 else piece for odd, piece in pieces
    )


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: wording.printable(value) if type(value) is str else value,
)
_templates.globals |= {"diagram": diagram, "wording": wording}
_templates.filters |= {"shown": shown, "with_code": _with_code}
