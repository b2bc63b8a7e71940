"""The client's HTTP: the address, the token, certificates, proxies and timeouts. Any failure becomes a refusal.

No message quotes a URL as it was given, since it may hold a password.
"""

from __future__ import annotations

import os
import re
import ssl
import urllib.request
import weakref
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

import httpx
import msgspec

from slotwise.base.forks import ForkSafeLock, PerProcess
from slotwise.deploy.protocol import TOKEN_HEADER, is_loopback, require_sendable
from slotwise.errors import BackendError, InputError, Location, caller

T = TypeVar("T")

_SHORT = 1 << 16  # bytes of any answer but a bundle or a result
_CONNECTING, _FOREVER = 10, 1e6  # seconds. A socket takes no infinite timeout.
_PROXY_REFUSES, _GATEWAY_FAULTS = 407, (502, 503, 504)


class UnansweredError(BackendError):
    """No answer came from the server, so it may have acted on the request or not."""


class UnreachableError(UnansweredError):
    """The connection failed or broke. Sending the request again may succeed."""


class _Refusal(msgspec.Struct):
    cause: str
    way_out: str


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection:
    """Sends requests to one server. Any thread may use it, and a forked child opens its own sockets."""

    def __init__(self, url: str, token: str | None) -> None:
        address = _parse_url(url)
        if address is None or address.scheme not in ("http", "https"):
            here = caller()  # its line may spell a password, in a form that no excerpt knows
            place = Location(here.file) if here and "@" in str(url) else None
            raise InputError(f"{_hide_password(url)!r} is not a URL", "Give one such as http://127.0.0.1:8000.", place)
        require_sendable(token)
        self._url, self._proxy = address.copy_with(userinfo=b""), _find_proxy(address)
        self._name = _hide_password(url) + (f" through the proxy {_hide_password(self._proxy)}" if self._proxy else "")
        self._login = (address.username, address.password) if address.userinfo else None
        self._headers = {"accept-encoding": "identity"}
        if token:  # a login, which is for a proxy in front of the server, takes the usual header
            self._headers |= {TOKEN_HEADER: token} if self._login else {"authorization": f"Bearer {token}"}
        self._tls = _load_certificates() if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._lock, self._client = ForkSafeLock(), PerProcess[httpx.Client]()

    def send(
        self,
        method: str,
        route: str,
        timeout: float,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        most: int = 0,
    ) -> Answer:
        """Returns the answer, whose body has about `most` bytes or fewer. The server may be silent for `timeout`."""
        limits = httpx.Timeout(min(timeout, _FOREVER), connect=min(timeout, _CONNECTING), pool=None)
        with self._lock:
            client = self._client.get(self._open_client)
        try:
            with client.stream(method, f"v1/{route}", content=body, headers=headers, timeout=limits) as response:
                received = bytearray()
                for chunk in response.iter_raw():
                    received += chunk
                    if len(received) > most + _SHORT:
                        raise UnansweredError("the server sends more than this program can give", "Do not trust it.")
                return Answer(response.status_code, response.headers, bytes(received))
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            way_out = "Check the server. If it is only slow, give `connect` a longer timeout."
            raise UnansweredError(f"{self._name} has not answered for {timeout:g} seconds", way_out) from None
        except (httpx.HTTPError, ssl.SSLError, UnicodeError) as error:
            raise self._explain_failure(error) from None

    def require_success(self, answer: Answer) -> Answer:
        if answer.status < 300:
            return answer
        refusal = self._decode(answer, _Refusal)
        cause, way_out = ("".join(filter(str.isprintable, text[:1000])) for text in (refusal.cause, refusal.way_out))
        raise (InputError if answer.status < 500 else BackendError)(cause, way_out)

    def read_json(self, answer: Answer, kind: type[T]) -> T:
        return self._decode(self.require_success(answer), kind)

    def _decode(self, answer: Answer, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            if answer.status == _PROXY_REFUSES:
                raise _proxy_error(self._proxy, "it wants a login") from None
            raise (UnreachableError if answer.status in _GATEWAY_FAULTS else UnansweredError)(
                f"{self._name} does not answer as slotwise does (status {answer.status})",
                "Give the address that `slotwise serve` prints, or that of a proxy for it.",
            ) from None

    def _open_client(self) -> httpx.Client:
        client = httpx.Client(
            base_url=self._url,
            auth=self._login,
            headers=self._headers,
            verify=self._tls,
            proxy=self._proxy,
            limits=httpx.Limits(keepalive_expiry=2),  # less than the server's, which could close one as it is used
            trust_env=False,
        )
        weakref.finalize(self, _close_client, client, os.getpid())
        return client

    def _explain_failure(self, error: Exception) -> BackendError:
        said = str(error) or type(error).__name__
        if isinstance(error, httpx.ProxyError):
            return _proxy_error(self._proxy, f"it answers {said[:200]!r}")
        cause, origin = f"cannot reach {self._name}: {said}", _find_origin(error)
        if isinstance(origin, ssl.SSLCertVerificationError):
            return BackendError(cause, "Check the host's name, or set SSL_CERT_FILE to the certificate that signed it.")
        if isinstance(origin, ssl.SSLError) and not isinstance(origin, ssl.SSLEOFError | ssl.SSLSyscallError):
            return UnansweredError(
                cause, "Check that the server speaks TLS. If it does not, start the URL with http://."
            )
        return UnreachableError(cause, "Check the address, http or https, and that `slotwise serve` is running there.")


def _find_origin(error: BaseException) -> BaseException:
    """Returns the error of the `ssl` module that httpx has wrapped, or else the innermost one."""
    inner = error.__cause__ or error.__context__
    return _find_origin(inner) if inner and not isinstance(error, ssl.SSLError) else error


def _close_client(client: httpx.Client, owner: int) -> None:
    if os.getpid() == owner:  # in a forked child its lock may be held for good
        client.close()


def _parse_url(url: object) -> httpx.URL | None:
    try:
        address = httpx.URL(url)  # type: ignore[arg-type]
        return address if address.host and 0 <= (address.port or 0) < 1 << 16 else None
    except (httpx.InvalidURL, TypeError, ValueError):
        return None


def _hide_password(url: object) -> str:
    """Hides all from the scheme to the last `@`. In a malformed URL a password may hold anything, or be the port."""
    shown = re.sub(r"(?s)^(\w+://)?.*@", r"\1***@", str(url))
    return re.sub(r"(?s)[?#].*", "", shown if "[" in shown else re.sub(r":(?!//|\d*(/|$)).*", ":***", shown))


def _find_proxy(address: httpx.URL) -> str | None:
    """Returns the environment's proxy for this address. httpx would also fail on one that is for other addresses."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or is_loopback(address.host) or urllib.request.proxy_bypass(address.netloc.decode()):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if _parse_url(proxy) is None:
        raise _proxy_error(proxy, "it is not a URL")
    try:
        httpx.HTTPTransport(proxy=proxy, verify=False).close()
    except ImportError:
        raise _proxy_error(proxy, 'SOCKS needs `pip install "httpx[socks]"`') from None
    except ValueError:
        raise _proxy_error(proxy, "its scheme is not http, https or socks5") from None
    return proxy


def _proxy_error(proxy: str | None, reason: str) -> BackendError:
    return BackendError(
        f"cannot use the proxy {_hide_password(proxy or 'on the way')}: {reason}",
        "Correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add the server's host to NO_PROXY.",
    )


def _load_certificates() -> ssl.SSLContext:
    """Trusts what SSL_CERT_FILE and SSL_CERT_DIR name, or without them the system's certificates and certifi's."""
    file, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    if not (file or folder):
        context = httpx.create_ssl_context(trust_env=False)
        context.load_default_certs()
        return context
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        cause = f"cannot read certificates from {file or folder}: {error.strerror}"
        raise InputError(cause, "Set SSL_CERT_FILE to a PEM file of certificates, or unset it.") from None
