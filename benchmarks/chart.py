"""An SVG bar chart of the rates at which a peer was timed too."""

from html import escape

from benchmarks.contenders import BRIDGE_NAME, PEER_NAMES
from benchmarks.figures import number

# Mid-tones on no background: each has a contrast above 4:1 with white pages and with dark ones.
TEXT, OWN, PEER = "#757d87", "#2f7fe0", "#757d87"
WIDTH, LABELS, LONGEST_BAR, LINE = 720, 150, 440, 20


def _text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y + 14}"{more}>{escape(words)}</text>'


def render(figures):
    """Each group has its own scale, and shows the bridge and the best peer."""
    shapes, y = [], 4
    for figure in figures:
        if not (figure.unit.endswith("/s") and figure.best in PEER_NAMES):
            continue
        shapes.append(_text(0, y, f"{figure.title}: {number(figure.ratio)}x", ' font-weight="600"'))
        for name, colour in ((BRIDGE_NAME, OWN), (figure.best, PEER)):
            y += LINE
            value = figure.values[name]
            length = LONGEST_BAR * value / max(figure.values.values())
            shapes += [
                _text(LABELS - 8, y, name, ' text-anchor="end"'),
                f'<rect x="{LABELS}" y="{y + 3}" width="{length:.1f}" height="14" rx="2" fill="{colour}"/>',
                _text(LABELS + length + 6, y, f"{number(value)} {figure.unit}"),
            ]
        y += LINE + 10
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{TEXT}">'
    )
    return "\n".join([head, "<title>mcp-bridge beside the best peer</title>", *shapes, "</svg>\n"])
