"""Reading a store over HTTP, from ``featstore serve`` or any file server."""

import os
import threading
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from featstore.internal.bearer import CHALLENGE, VARIABLE, bearer_token

_TIMEOUTS = (10, 60)  # seconds: to connect, and between bytes
_RETRY = Retry(total=6, connect=3, backoff_factor=0.25, status_forcelist=(502, 503, 504), raise_on_status=False)


class Web:
    """The token goes only to a server that has asked for it as ``featstore serve`` does."""

    def __init__(self, location: str):
        self._location, self._token = location, ""
        self._local = threading.local()

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _get(self, key: str) -> requests.Response:
        if getattr(self._local, "process", None) != os.getpid():  # a forked process must not share connections
            self._local.process, self._local.session = os.getpid(), requests.Session()
            for scheme in ("http://", "https://"):
                self._local.session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        url = f"{self._location}/{quote(key, errors='surrogateescape')}"
        try:
            return self._local.session.get(url, auth=self._sign if self._token else None, timeout=_TIMEOUTS)
        except requests.RequestException as error:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            raise OSError(getattr(cause, "strerror", None) or str(cause)) from None

    def read(self, key: str) -> bytes:
        signed, answer = bool(self._token), self._get(key)
        asked = answer.status_code == 401 and answer.headers.get("WWW-Authenticate") == CHALLENGE
        if asked and not signed and (token := bearer_token()):
            self._token = token
            return self.read(key)
        if asked:
            raise PermissionError(f"the service {'refuses' if signed else 'needs'} the token in ${VARIABLE}")
        if answer.status_code == 404:
            raise FileNotFoundError(key)
        if answer.status_code != 200:
            raise OSError(f"the server answers {answer.status_code} {answer.reason}")
        return answer.content
