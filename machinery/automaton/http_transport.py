"""Pooled HTTP connections to a processor, with Woody's headers and error classes."""

import aiohttp

from machinery.automaton import woody
from machinery.core.errors import Broken
from machinery.wire.framing import Garbled, Header, MessageReader

_RETRY_STATUSES = {408, 429, 502, 503, 504}


class HttpTransport:
    framed = False

    def __init__(self, url: str, max_message_bytes: int) -> None:
        self._url = url
        self._max_message_bytes = max_message_bytes
        self._session = aiohttp.ClientSession(
            # The caller bounds both the number of requests and their time.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            headers={
                "Content-Type": woody.CONTENT_TYPE,
                "Accept": woody.CONTENT_TYPE,
                "Accept-Encoding": "identity",
            },
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def exchange(self, message: bytes, seconds: float) -> tuple[Header, bytes]:
        reader = MessageReader(self._max_message_bytes, framed=False)
        try:
            async with self._session.post(
                self._url,
                data=message,
                headers=woody.request_headers(seconds),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise _error_of(response)
                async for chunk in response.content.iter_any():
                    reader.feed(chunk)
                    for reply in reader:
                        return reply
        except aiohttp.ClientError as error:
            # The error's own text can hold the URL, and with it a password.
            raise ConnectionError(
                getattr(error, "strerror", None) or type(error).__name__
            ) from None
        raise Garbled("the body is not a whole Thrift message")

    async def close(self) -> None:
        await self._session.close()


def _error_of(response: aiohttp.ClientResponse) -> Exception:
    error_class = woody.read(response.headers, "error-class")
    reason = woody.read(response.headers, "error-reason")
    text = ", ".join(filter(None, (f"HTTP {response.status}", error_class, reason)))
    passed_on = response.status == 502 and error_class not in (
        None,
        woody.UNAVAILABLE,
        woody.UNKNOWN,
    )
    if response.status in _RETRY_STATUSES and not passed_on:
        return ConnectionError(text)
    return Broken(f"the processor answered {text}")
