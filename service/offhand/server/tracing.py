"""A span for each request, sent to an OTLP collector. Needs the extra `otel`."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from starlette.middleware.opentelemetry import OpenTelemetryMiddleware
from starlette.types import ASGIApp


def traced(app: ASGIApp, endpoint: str) -> ASGIApp:
    provider = TracerProvider(resource=Resource.create({"service.name": "offhand"}))
    traces_url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(traces_url)))
    return OpenTelemetryMiddleware(app, excluded_urls=["/(health|ready|metrics)$"], tracer_provider=provider)
