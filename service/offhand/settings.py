"""Every setting of the server, declared once. Its flag, its OFFHAND_* variable and its help all come from here."""

import argparse
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from offhand.errors import SetupError

BASE = "base"  # the model that is served unless another is named
MEGABYTE = 2**20


def number(kind: type[int] | type[float], lowest: float, highest: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> float:
        if not lowest <= kind(text) <= highest:
            raise argparse.ArgumentTypeError(f"{text} is not between {lowest:g} and {highest:g}")
        return kind(text)

    parse.__name__ = "whole number" if kind is int else "number"  # argparse shows it
    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text} is not one of {', '.join(choices)}")
        return text

    return parse


def _switch(text: str) -> bool:
    return _one_of("1", "true", "yes", "0", "false", "no")(text.lower()) in ("1", "true", "yes")


def _setting(default: Any, help_text: str, parse: Callable[[str], Any] = str, secret: bool = False) -> Any:
    """A secret has no flag, because other users of a machine can read command lines."""
    return field(default=default, repr=not secret, metadata={"help": help_text, "parse": parse, "secret": secret})


_PORT, _POSITIVE, _AMOUNT = number(int, 0, 65535), number(float, 0.001), number(float, 0)


@dataclass(frozen=True)
class EngineSettings:
    model: tuple[str, ...] = _setting(
        (BASE,), "a shipped model or a model folder; repeat it to serve several. The moving aliases name the first"
    )
    alias: tuple[str, ...] = _setting(
        (), "NAME=MODEL makes a further name, such as jev-1.13.0, mean that model; repeatable"
    )
    threads: int | None = _setting(
        None, "for inference; by default the smaller of the CPU quota and the affinity mask", number(int, 1)
    )
    cache_mb: float = _setting(256, "for reusing states that were read before; 0 keeps none", _AMOUNT)
    model_memory_mb: float | None = _setting(None, "past this, the least recently used model leaves memory", _POSITIVE)
    latency_target_ms: float = _setting(500, "a request that would be answered later than this gets 529", _POSITIVE)
    max_request_seconds: float = _setting(60, "a request predicted to take longer gets 413", _POSITIVE)
    hook: tuple[str, ...] = _setting(
        (), "import path of a hook, as package.module or package.module:object; repeatable"
    )


@dataclass(frozen=True)
class Settings(EngineSettings):
    host: str = _setting("127.0.0.1", "address to listen on; beyond loopback it needs a key or --no-auth")
    port: int = _setting(8000, "port to listen on; 0 picks a free one", _PORT)
    socket: str | None = _setting(None, "listen on this Unix socket instead of a port")
    probe_port: int | None = _setting(None, "a second port with only /health, /ready and /metrics, and no key", _PORT)
    probe_host: str = _setting("0.0.0.0", "address of the probe port")
    dialect: str | None = _setting(
        None, "typesafe or piramyd, for clients that need their quirks", _one_of("typesafe", "piramyd")
    )
    api_keys: tuple[str, ...] = _setting((), "keys that may call the server; others get 401", secret=True)
    api_key_file: str | None = _setting(None, "a key on each line, optionally followed by models=A,B and rate=N")
    no_auth: bool = _setting(False, "listen beyond loopback without a key", _switch)
    rate_limit: float | None = _setting(None, "requests a second for each key; more get 429", _POSITIVE)
    max_body_mb: float = _setting(4, "before and after decompression; a larger body gets 413", _POSITIVE)
    body_timeout_seconds: float = _setting(10, "a body that takes longer to arrive gets 408", _POSITIVE)
    drain_delay_seconds: int = _setting(0, "after SIGTERM, keep serving this long with readiness off", number(int, 0))
    drain_timeout_seconds: int = _setting(25, "then wait this long for admitted requests", number(int, 0))
    log_level: str = _setting(
        "info", "info logs a line for each request; warning does not", _one_of("info", "warning", "error")
    )
    otlp_endpoint: str | None = _setting(None, "send traces to this OTLP/HTTP collector (needs the extra otel)")
    upstream_url: str | None = _setting(
        None, "another service to hand questions to; users' text then leaves the machine"
    )
    upstream_kind: str = _setting(
        "systemone", "systemone, or chat for an OpenAI-compatible endpoint", _one_of("systemone", "chat")
    )
    upstream_model: str = _setting("jev-latest", "the model to ask the upstream for")
    upstream_api_key: str | None = _setting(None, "the key sent to the upstream", secret=True)
    cascade_threshold: float = _setting(
        0.8, "offhand-cascade hands on the questions whose top probability is below this", number(float, 0, 1)
    )


def variable(name: str) -> str:
    return f"OFFHAND_{name.upper()}"


def add_flags(parser: argparse.ArgumentParser) -> None:
    secrets = []
    for setting in fields(Settings):
        default, help_text = setting.default, setting.metadata["help"]
        if setting.metadata["secret"]:
            secrets.append(f"{variable(setting.name)}: {help_text}.")
            continue
        shown = ",".join(default) if isinstance(default, tuple) else default
        how: dict[str, Any] = (
            {"action": "store_const", "const": True}
            if default is False
            else {"action": "append" if isinstance(default, tuple) else "store", "type": setting.metadata["parse"]}
        )
        note = f"default {shown}; " if shown not in (None, "") and default is not False else ""
        parser.add_argument(
            f"--{setting.name.replace('_', '-')}", help=f"{help_text} [{note}{variable(setting.name)}]", **how
        )
    parser.epilog = f"A flag wins over its variable. Lists in variables are separated by commas. {' '.join(secrets)}"


def read_settings(flags: argparse.Namespace) -> Settings:
    values: dict[str, Any] = {}
    for setting in fields(Settings):
        given, text = getattr(flags, setting.name, None), os.environ.get(variable(setting.name))
        if setting.name == "api_keys" and text is not None and not text.replace(",", "").strip():
            raise SetupError(f"{variable(setting.name)} is set but holds no key")
        if setting.name == "port" and text and text.startswith("tcp://"):
            continue  # Kubernetes sets OFFHAND_PORT to this in every pod when a Service is named offhand
        if given is not None:
            values[setting.name] = tuple(given) if isinstance(given, list) else given
        elif text and isinstance(setting.default, tuple):
            values[setting.name] = tuple(filter(None, map(str.strip, text.split(","))))
        elif text:
            try:
                values[setting.name] = setting.metadata["parse"](text)
            except (ValueError, argparse.ArgumentTypeError) as error:
                raise SetupError(f"{variable(setting.name)}: {error}") from None
    return Settings(**values)
