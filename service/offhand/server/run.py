"""The server's life: listen, load the models, serve, drain."""

import pkgutil
import socket
import sys
import threading
from pathlib import Path
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from offhand.engine import Engine
from offhand.errors import SetupError
from offhand.server.access import Access
from offhand.server.answering import Answering
from offhand.server.app import Service
from offhand.server.connection import limited_protocol
from offhand.server.gate import Gate
from offhand.server.observe import Metrics, configure_logging, logger
from offhand.server.upstream import Upstream
from offhand.settings import Settings

KEEP_ALIVE_S = 75  # longer than clients keep an idle connection, so that they are the ones to close it
BACKLOG = 2048
GIL_TURN_S = 0.0005  # a pass takes the GIL back after each step; Python's 5 ms each time would add up


class _Server(uvicorn.Server):
    service: Service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Turns readiness off at once. uvicorn's own would raise the signal again, and so not exit with 0."""
        self.force_exit = self.should_exit
        self.should_exit = self.service.stopping = True


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level)
    sys.setswitchinterval(GIL_TURN_S)
    access, metrics, hooks = Access(settings), Metrics(), [_import_hook(path) for path in settings.hook]
    upstream = Upstream(settings.upstream_url, settings) if settings.upstream_url else None
    api = _listen_on_path(Path(settings.socket)) if settings.socket else _listen(settings.host, settings.port)
    probes = [] if settings.probe_port is None else [_listen(settings.probe_host, settings.probe_port)]
    probe_port = probes[0].getsockname()[1] if probes else None
    if not settings.socket and probe_port == api.getsockname()[1]:
        raise SetupError("--probe-port must differ from --port")
    service = Service(settings, metrics)
    app: ASGIApp = Gate(service.router(), access, metrics, settings.dialect, probe_port)
    if settings.otlp_endpoint:
        from offhand.server.tracing import traced

        app = traced(app, settings.otlp_endpoint)
    config = uvicorn.Config(
        app,
        http=limited_protocol(settings.body_timeout_seconds),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_lame_duck=settings.drain_delay_seconds,
        timeout_graceful_shutdown=settings.drain_timeout_seconds,
    )
    server = _Server(config)
    server.service = service
    address = {"url": settings.socket or _url(api), "probe_url": _url(probes[0]) if probes else None}
    failures: list[Exception] = []

    def load() -> None:
        try:
            engine = _open_engine(settings, hooks)
        except Exception as error:
            failures.append(error)
            server.should_exit = True
            return
        metrics.watch(engine)
        service.answering = Answering(engine, upstream, settings.cascade_threshold)
        logger.info("ready", extra={"fields": {**address, "models": list(engine.registry.installed)}})

    logger.info("listening", extra={"fields": address})
    threading.Thread(target=load, name="offhand-load", daemon=True).start()
    server.run([api, *probes])
    if settings.socket:
        Path(settings.socket).unlink(missing_ok=True)
    if failures:
        raise failures[0]


def _open_engine(settings: Settings, hooks: list[object]) -> Engine:
    if malformed := [alias for alias in settings.alias if "=" not in alias]:
        raise SetupError(f"--alias takes NAME=MODEL, got {malformed[0]}")
    return Engine(
        settings.model,
        threads=settings.threads,
        hooks=hooks,
        aliases=dict(alias.split("=", 1) for alias in settings.alias),
        cache_mb=settings.cache_mb,
        model_memory_mb=settings.model_memory_mb,
        latency_target_ms=settings.latency_target_ms,
        max_request_seconds=settings.max_request_seconds,
    )


def _import_hook(path: str) -> object:
    sys.path.append(str(Path.cwd()))
    try:
        hook = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(f"cannot import the hook {path}: {error}") from None
    return hook() if isinstance(hook, type) else hook


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        raise SetupError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _listen_on_path(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as caller:
            if caller.connect_ex(str(path)):  # nobody listens: a killed server left it
                path.unlink()
    return socket.create_server(str(path), family=socket.AF_UNIX, backlog=BACKLOG)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
