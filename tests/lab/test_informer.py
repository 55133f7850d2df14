import socket
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

from extender.lab.informer import Informer
from extender.lab.waiting import wait_for


def test_a_watch_that_is_cut_inside_a_chunk_is_followed_by_a_new_list():
    """As when the API server is killed. The simulated kubelets would stop for good."""
    pods = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        api = SimpleNamespace(
            headers={},
            request=lambda *_: {"metadata": {"resourceVersion": "1"}, "items": list(pods)},
            connect=lambda timeout: HTTPConnection(*server.getsockname()),
        )
        with closing(Informer(api, "Pod")) as informer:
            with server.accept()[0] as watch:
                watch.recv(65536)
                pods.append({"metadata": {"uid": "new"}})
                watch.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\n{")
            wait_for(informer.items, "the second list")
            assert informer.items() == pods
