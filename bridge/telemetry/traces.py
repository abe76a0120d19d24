"""`--otel`: one span for each request, as a child of the trace context in its `_meta`."""

import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from adapters.messages import read
from bridge.telemetry import Served, Watcher


class Traces(Watcher):
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "mcp-bridge"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("mcp-bridge")

    def served(self, event: Served) -> None:
        carrier = {
            key: value for key in ("traceparent", "tracestate") if (value := read(event.meta, key, str))
        }
        attributes = {
            "mcp.method.name": event.method,
            "mcp.protocol.version": event.revision,
            "mcp_bridge.server": event.server,
            "mcp_bridge.outcome": event.ending,
        }
        if event.name:
            attributes["gen_ai.tool.name" if event.method == "tools/call" else "gen_ai.prompt.name"] = (
                event.name
            )
        span = self._tracer.start_span(
            f"{event.method} {event.name or ''}".strip(),
            TraceContextTextMapPropagator().extract(carrier),
            trace.SpanKind.SERVER,
            attributes,
            start_time=time.time_ns() - int(event.seconds * 1e9),
        )
        if event.ending in ("error", "tool_error"):
            span.set_status(trace.StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()
