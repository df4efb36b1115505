"""An OTLP receiver, over HTTP and over gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from harness.servers import HOST


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict[str, Any]
    error: str


def _values(pairs: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Collector(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.spans: list[Span] = []
        self.api_keys: set[str | None] = set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                assert self.path == "/v1/traces"
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector._take(messages.ExportTraceServiceRequest.FromString(body), self.headers["api-key"])
                self.send_response(200)
                self.end_headers()

        http = self.enter_context(ThreadingHTTPServer((HOST, 0), Handler))
        threading.Thread(target=http.serve_forever, args=[0.05]).start()
        self.callback(http.shutdown)
        server = grpc.server(ThreadPoolExecutor(2))
        service.add_TraceServiceServicer_to_server(self, server)
        self._ports = {"http/protobuf": http.server_port, "grpc": server.add_insecure_port(f"{HOST}:0")}
        server.start()
        self.callback(server.stop, 0)

    def variables(self, protocol: str) -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{self._ports[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "api-key=sesame",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    def Export(self, request: Any, context: Any) -> Any:
        self._take(request, dict(context.invocation_metadata()).get("api-key"))
        return messages.ExportTraceServiceResponse()

    def _take(self, request: Any, api_key: str | None) -> None:
        self.api_keys.add(api_key)
        for resource in request.resource_spans:
            name = _values(resource.resource.attributes)["service.name"]
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                self.spans.append(Span(name, span.name, *ids, _values(span.attributes), span.status.message))
