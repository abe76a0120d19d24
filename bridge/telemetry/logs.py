"""The log on standard error: readable on a terminal, JSON lines elsewhere. It never blocks the bridge."""

import atexit
import logging
import sys
import time
from functools import lru_cache, partial
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from adapters.pipes import ThreadWriter
from bridge.telemetry import Served, Watcher

# When nobody reads standard error, lines past this are dropped.
BACKLOG_BYTES = 4 * 1024 * 1024
LINGER = 0.02


class Sink:
    def __init__(self) -> None:
        self._writer = ThreadWriter(sys.stderr.fileno(), lambda: None, LINGER)
        atexit.register(self._writer.close, wait=0.5)

    def write(self, line: bytes | str) -> None:
        if self._writer.get_write_buffer_size() < BACKLOG_BYTES:
            self._writer.write((line if isinstance(line, bytes) else line.encode(errors="replace")) + b"\n")

    debug = info = warning = error = critical = exception = write


@lru_cache(maxsize=1)
def _written(milliseconds: int) -> str:
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{milliseconds % 1000:03}Z", time.gmtime(milliseconds // 1000))


def timestamp() -> str:
    return _written(time.time_ns() // 1_000_000)


def _date(sink: Any, level: str, event: EventDict) -> EventDict:
    event["level"], event["timestamp"] = "error" if level == "exception" else level, timestamp()
    # A traceback as plain text: the richer forms show local variables, which hold secrets.
    return structlog.processors.format_exc_info(sink, level, event) if "exc_info" in event else event


_to_json = msgspec.json.Encoder(enc_hook=str).encode


def _json(sink: Any, level: str, event: EventDict) -> bytes:
    return _to_json(event)


def _readable(console: Processor, sink: Any, level: str, event: EventDict) -> Any:
    """Text from callers and servers must not steer the terminal."""
    unsafe = [k for k, v in event.items() if isinstance(v, str) and not v.isprintable() and k != "exception"]
    return console(sink, level, {**event, **{key: repr(event[key])[1:-1] for key in unsafe}})


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report = (
            structlog.get_logger().error
            if record.levelno >= logging.ERROR
            else structlog.get_logger().warning
        )
        report(
            record.getMessage(),
            logger=record.name,
            **({"exc_info": record.exc_info} if record.exc_info else {}),
        )


def configure(level: str) -> None:
    render: Processor = _json
    if sys.stderr.isatty():
        render = partial(
            _readable, structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        )
    sink = Sink()
    structlog.configure(
        processors=[_date, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: sink,
        cache_logger_on_first_use=True,
    )
    # Below warnings, HTTP libraries log whole URLs.
    logging.basicConfig(level=logging.WARNING, handlers=[_FromLibraries()], force=True)


class RequestLog(Watcher):
    """It goes straight to structlog's renderer: the way through a logger is a tenth of a call's cost."""

    def __init__(self) -> None:
        config = structlog.get_config()
        self._render, self._write = config["processors"][-1], config["logger_factory"]().info

    def served(self, event: Served) -> None:
        line = {
            "server": event.server,
            "identity": event.identity,
            "method": event.method,
            "name": event.name,
            "outcome": event.ending,
            "ms": round(event.seconds * 10_000) / 10,
            "event": "request",
            "level": "info",
            "timestamp": timestamp(),
        }
        self._write(self._render(None, "info", line))
