"""A source line made fit to show."""

import re

MAX_LENGTH = 160

# In each pattern the first group stays and the rest is masked.
_SECRETS = (
    re.compile(
        r"""((?:key|secret|token|passw|pwd|credential|auth)\w*["'\]]*\s*(?::\s*\w+\s*)?[:=,]\s*"""
        r"""[rbf]?(["'`]))(?:(?!\2).){4,}""",
        re.I,
    ),
    re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)"),
    re.compile(r"""(["'`]|Bearer )(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{24,}"""),
)


def excerpt(lines: list[str], number: int) -> str:
    """The line without its indentation, cut short, and with whatever looks like a secret masked."""
    text = lines[number - 1].strip()[: 4 * MAX_LENGTH] if 0 < number <= len(lines) else ""
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    text = text.replace("\t", " ")
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 3]}..."
