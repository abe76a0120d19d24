"""Each rule takes a project, plans edits to it, and records what it cannot port."""

from bridge.audit.port.rules import adapters, calls, members, names, notifications, pins, questions, sessions

# Rules that move code come after those that edit it in place, so that the edits move too.
RULES = (
    names.port,
    members.port,
    calls.port,
    sessions.check,
    notifications.port,
    questions.port,
    adapters.port,
    pins.port,
)
