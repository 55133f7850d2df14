"""What gets a query past Prometheus or its gateway, and what to say when it does not."""

import base64
import re
import ssl
from typing import NamedTuple

import aiohttp

from extender.policy.prometheus import Prometheus
from extender.runtime.network import describe_network_error
from extender.runtime.secrets import read_secret, tls_context
from extender.wording import one_line

_HINTS = {
    401: "check prometheus.bearerTokenFile, basicAuth, headers and headerFiles",
    403: "these credentials may not run queries",
    404: "check prometheus.url and its path prefix",
}
_NO_TENANT = "no org id"  # as Mimir and Cortex say it
_MAX_WORDS_READ = 4096


class PrometheusAccess(NamedTuple):
    headers: dict[str, str]
    tls: ssl.SSLContext | bool
    secrets: list[str]  # which no message may show


def read_access(settings: Prometheus) -> PrometheusAccess:
    """Raises SecretFileError."""
    files = settings.ca_file, settings.cert_file, settings.key_file
    secret = {name: read_secret(path, f"{name} header") for name, path in settings.header_files.items()}
    # A value such as "ApiKey abc" may be echoed without its first word.
    secrets = [*secret.values(), *(value.split()[-1] for value in secret.values())]
    if settings.bearer_token_file:
        secrets.append(token := read_secret(settings.bearer_token_file, "bearer token"))
        secret["Authorization"] = f"Bearer {token}"
    elif settings.basic_auth:
        password = read_secret(settings.basic_auth.password_file, "password")
        pair = base64.b64encode(f"{settings.basic_auth.username}:{password}".encode()).decode()
        secret["Authorization"] = f"Basic {pair}"
        secrets += [pair, password]
    return PrometheusAccess(settings.headers | secret, tls_context(*files) if any(files) else True, secrets)


def describe_refusal(status: int, words: str, secrets: list[str]) -> str:
    """The server's own words, then what to check."""
    if 300 <= status < 400:  # its page only repeats an address, which may hold a session's token
        return "redirects are not followed; set prometheus.url to the final address"
    for secret in sorted(secrets, key=len, reverse=True):  # a proxy's error page may echo the request
        words = words.replace(secret, "[hidden]")
    words = words[:_MAX_WORDS_READ]
    if words.lstrip().startswith("<"):
        words = re.sub("<[^<>]*>", " ", words)
    if status < 300:
        hint = "the reply is not a query result; check prometheus.url"
    elif _NO_TENANT in words:
        hint = "name the tenant in prometheus.headers, as X-Scope-OrgID"
    else:
        hint = _HINTS.get(status, "")
    return (one_line(words, 300) or "no message") + (hint and f" ({hint})")


def describe_silence(error: BaseException, settings: Prometheus) -> str:
    """In TLS 1.3 a client certificate is refused after the handshake, by an alert or by hanging up."""
    alert = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else None
    cause = describe_network_error(alert or error)
    is_dropped = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
    was_connected = not isinstance(error, aiohttp.ClientConnectorError)
    if settings.url.startswith("https:") and ((is_dropped and was_connected) or "ALERT" in cause):
        return f"{cause}; if it asks for a client certificate, check prometheus.certFile"
    return cause
