"""A stand-in for Cloud Storage on loopback, with as much of its JSON API as gcsfs needs here."""

import contextlib
import http.server
import json
import os
import threading
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

import orbax.checkpoint as ocp
from etils.epath import backend
from gcsfs.core import GCSFileSystem

# Even with no credentials, gcsfs would ask the cloud's metadata server where it runs.
os.environ["GCSFS_NO_TELEMETRY"] = "1"
# TensorFlow, where it is installed, would take the place of gcsfs.
os.environ["EPATH_USE_TF"] = "0"


@contextlib.contextmanager
def connected(url):
    """`gs://` paths lead to `url`, as on a new machine: nothing is remembered of the bucket."""
    # This class, unlike the package's default one, has no gRPC client with its own endpoint.
    files = GCSFileSystem(token="anon", endpoint_url=url, skip_instance_cache=True)
    start = ocp.CheckpointManager.__init__

    def on_disk_only(self, directory, **options):
        assert "gs:" not in str(directory), "Orbax's own clients would call Google."
        start(self, directory, **options)

    with (
        mock.patch.object(type(backend.fsspec_backend), "fs", lambda self, path: files),
        mock.patch.object(ocp.CheckpointManager, "__init__", on_disk_only),
    ):
        yield


class Bucket(http.server.ThreadingHTTPServer):
    """One bucket, by any name. It refuses to store an object whose name starts with `refused`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.refused = {}, ()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def copy_to(self, folder):
        for name, data in self.objects.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return folder


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):  # gcsfs asks twice, and drops the slower.
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        path, name, query = self._request()
        if path.endswith("/o"):
            self._json(self._listing(query.get("prefix", ""), query.get("delimiter")))
        elif not name:
            self._json({"name": path.rpartition("/")[2]})
        elif (data := self.server.objects.get(name)) is None:
            self._error(404)
        elif query.get("alt") == "media":
            first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
            self._send(200, data[int(first) : int(last or len(data)) + 1])
        else:
            self._json(self._described(name, data))

    def do_POST(self):
        """An upload is one request for an address, and one that sends a small file there."""
        _, name, query = self._request()
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if query.get("uploadType") == "resumable":
            self._send(200, Location=f"{self.server.url}/upload/o/{query['name']}")
        elif name.startswith(self.server.refused):
            self._error(403)
        else:
            self.server.objects[name] = data
            self._json(self._described(name, data))

    def do_DELETE(self):
        if self.server.objects.pop(self._request()[1], None) is None:
            self._error(404)
        else:
            self._send(204)

    def _request(self):
        url = urlsplit(self.path)
        return url.path, unquote(url.path.partition("/o/")[2]), dict(parse_qsl(url.query))

    def _listing(self, prefix, delimiter):
        items, folders = [], set()
        for name, data in sorted(self.server.objects.items()):
            rest = name.removeprefix(prefix)
            if name.startswith(prefix) and delimiter and delimiter in rest:
                folders.add(prefix + rest.partition(delimiter)[0] + delimiter)
            elif name.startswith(prefix):
                items.append(self._described(name, data))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def _described(self, name, data):
        return {"bucket": "bucket", "name": name, "size": str(len(data))}

    def _error(self, code):
        self._json({"error": {"code": code, "message": http.HTTPStatus(code).phrase}}, code)

    def _json(self, content, code=200):
        self._send(code, json.dumps(content).encode())

    def _send(self, code, body=b"", **headers):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
