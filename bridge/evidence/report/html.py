"""A report in the audit's page."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bridge.audit.output.html import page
from bridge.audit.output.wording import printable
from bridge.evidence.report import Report, sections


def render(report: Report) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: f"{value:,}" if isinstance(value, int) else printable(value),
    )
    body = templates.get_template("report.html").render(report=report, wording=sections)
    return page("MCP usage report", Markup(body))
