"""The hosts that one `library add` downloads pictures from. One that refuses is left alone."""

from collections import Counter
from collections.abc import Callable
from threading import Lock

from tooling.web.fetch import StatusError
from tooling.web.urls import host_of, web_url
from tracebuilder.runtime.errors import SearchError

_REFUSALS = (401, 403, 429, 451)
_REFUSALS_IN_A_ROW = 3


class Refused(SearchError):
    """A host did not give a picture. `Hosts.problems` says so once for all of its pictures."""


class Hosts:
    """Downloads pictures from any thread, and counts what each host refuses."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._in_a_row: Counter[str] = Counter()
        self._left_out: Counter[str] = Counter()
        self._statuses: dict[str, int] = {}

    def download(self, download: Callable[[str], bytes], address: str) -> bytes:
        if (url := web_url(address)) is None:
            return download(address)
        host = host_of(url)
        if self._in_a_row[host] < _REFUSALS_IN_A_ROW:
            try:
                data = download(address)
            except StatusError as error:
                if error.status not in _REFUSALS:
                    raise
                self._statuses[host] = error.status
            else:
                with self._lock:
                    self._in_a_row[host] = 0
                return data
        with self._lock:
            self._in_a_row[host] += 1
            self._left_out[host] += 1
        raise Refused(host)

    @property
    def problems(self) -> list[str]:
        return [
            f"{host} refuses downloads (status {self._statuses[host]}). Pictures left out: "
            f"{number}. Their text is kept. Try again later, or add the pictures from a folder "
            "or a Kiwix archive."
            for host, number in self._left_out.items()
        ]
