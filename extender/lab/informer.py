"""A live copy of all objects of one kind, kept by list and watch in a thread."""

import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import orjson

from extender.lab.client import HTTP_CLIENT_ERRORS, Client, Json, path_of
from extender.lab.errors import LabApiError


class Informer:
    """`on_change` gets each new or changed object. If it raises ApiError, it gets them all again."""

    def __init__(self, api: Client, kind: str, on_change: Callable[[Json], None] = lambda _: None) -> None:
        self._api = api
        self._path = path_of(kind)
        self._on_change = on_change
        self._objects: dict[str, Json] = {}
        self._socket: socket.socket | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=f"lab-{kind}", daemon=True).start()

    def items(self) -> list[Json]:
        return list(self._objects.values())

    def close(self) -> None:
        self._closed.set()
        if self._socket is not None:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _run(self) -> None:
        while not self._closed.is_set():
            with suppress(LabApiError, orjson.JSONDecodeError, *HTTP_CLIENT_ERRORS):
                self._watch(self._list())
            self._closed.wait(0.25)

    def _list(self) -> str:
        listing = self._api.request("GET", self._path)
        self._objects = {item["metadata"]["uid"]: item for item in listing["items"]}
        for item in listing["items"]:
            self._on_change(item)
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        with closing(self._api.connect(timeout=None)) as connection:
            connection.request(
                "GET", f"{self._path}?watch=1&resourceVersion={version}", None, self._api.headers
            )
            self._socket = connection.sock
            response = connection.getresponse()
            while response.status == 200 and not self._closed.is_set() and (line := response.readline()):
                event = orjson.loads(line)
                item = event["object"]
                if event["type"] == "ERROR":
                    return
                if event["type"] == "DELETED":
                    self._objects.pop(item["metadata"]["uid"], None)
                else:
                    self._objects[item["metadata"]["uid"]] = item
                    self._on_change(item)
