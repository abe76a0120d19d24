"""HTTP requests to one server: its credentials, certificates, proxy and redirects."""

import ssl
import urllib.request
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from adapters.link import Cause, Failure, Headers

if TYPE_CHECKING:
    from adapters.http.credentials import ClientCredentials

MAX_REDIRECTS = 5
# Under the 5 s of uvicorn and Node: a request on a connection that is being closed has no known outcome.
KEEP_IDLE_CONNECTIONS = 3.0
CONNECT_TIMEOUT = 30.0


class Client:
    def __init__(
        self,
        url: str,
        headers: Headers,
        ca_file: str | None = None,
        credentials: "ClientCredentials | None" = None,
    ) -> None:
        given = URL(url)
        self.url = given.with_user(None)
        # Paths and queries often hold keys, so messages name the origin alone.
        self.origin = self.url.origin()
        self._headers = {name.lower(): value for name, value in headers.items()}
        if given.user is not None:
            login = aiohttp.encode_basic_auth(given.user, given.password or "")
            self._headers.setdefault("authorization", login)
        self._credentials = credentials
        proxies = {} if urllib.request.proxy_bypass(self.url.authority) else urllib.request.getproxies()
        proxy = proxies.get(self.url.scheme) or proxies.get("all")
        self._session = aiohttp.ClientSession(
            # No limit on connections, or the streams that sessions hold would starve new requests.
            connector=aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=KEEP_IDLE_CONNECTIONS,
                ssl=ssl.create_default_context(cafile=ca_file) if ca_file else True,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),  # a shared jar would carry one caller's cookies to the next
            headers={"accept-encoding": "identity"},  # compressing proxies hold events back
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
        )

    async def request(
        self, method: str, url: URL, headers: Headers, body: bytes | None = None
    ) -> ClientResponse:
        """The response, once its headers have come. The caller releases it."""
        headers = {**headers, **self._headers}
        if not self._credentials:
            return await self._follow(method, url, headers, body)
        token = await self._credentials.token()
        response = await self._follow(method, url, {**headers, "authorization": f"Bearer {token}"}, body)
        if response.status != 401:
            return response
        response.release()
        token = await self._credentials.token(rejected=token)
        return await self._follow(method, url, {**headers, "authorization": f"Bearer {token}"}, body)

    async def _follow(self, method: str, url: URL, headers: Headers, body: bytes | None) -> ClientResponse:
        for _ in range(MAX_REDIRECTS):
            try:
                response = await self._session.request(
                    method, url, headers=headers, data=body, allow_redirects=False
                )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise self.failure(error) from None
            moved = response.status in (307, 308) or (method == "GET" and response.status in (301, 302, 303))
            if not moved or "location" not in response.headers:
                return response
            response.release()
            url = self.resolve(url, response.headers["location"], "redirects to")
        raise Failure(Cause.UNREACHED, f"{self.origin} redirects more than {MAX_REDIRECTS} times")

    def resolve(self, base: URL, reference: str, verb: str) -> URL:
        """An address that the server names. Credentials never follow it to another origin."""
        try:
            target = base.join(URL(reference))
            origin = target.origin()
        except ValueError:
            raise Failure(Cause.UNREACHED, f"{self.origin} {verb} an address that is not valid") from None
        if (target.scheme, target.host, target.port) != (self.url.scheme, self.url.host, self.url.port):
            raise Failure(Cause.UNREACHED, f"{self.origin} {verb} another origin, {origin}")
        return target

    def failure(self, error: Exception) -> Failure:
        match error:
            case aiohttp.ClientConnectorCertificateError():
                reason = f"{error.certificate_error}; --ca-file trusts a private CA"
            case aiohttp.ClientConnectorError():
                reason = error.os_error.strerror or type(error.os_error).__name__
            case aiohttp.ClientHttpProxyError():
                reason = f"the proxy answered {error.status}"
            case aiohttp.ConnectionTimeoutError():
                reason = f"no connection within {CONNECT_TIMEOUT:g} s"
            case _:
                return Failure(
                    Cause.BROKEN, f"the connection to {self.origin} broke ({type(error).__name__})"
                )
        return Failure(Cause.UNREACHED, f"cannot connect to {self.origin}: {reason}")

    def refusal(self, response: ClientResponse, cause: Cause = Cause.BROKEN, hint: str = "") -> Failure:
        """The failure that a response of no use stands for. Its body may echo secrets, and is left out."""
        status, method = response.status, response.method
        text = f"{self.origin} answered {method} with HTTP {status} ({response.content_type}){hint}"
        if status in (401, 403):
            return Failure(Cause.DENIED, text, status, response.headers.get("www-authenticate"))
        return Failure(
            Cause.UNREACHED if cause is Cause.BROKEN and 300 <= status < 500 else cause, text, status
        )

    async def close(self) -> None:
        await self._session.close()
