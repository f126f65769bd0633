"""A Python index and an npm registry over HTTPS, serving packages made on the spot."""

import base64
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PackageMirror:
    """Each package has a module and a command of its own name, which give `hello from NAME`."""

    def __init__(self, host, port, authority):
        self.pages = pages = {}

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                kind, body = pages.get(self.path, ("text/plain", b""))
                self.send_response(200 if self.path in pages else 404)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                return body

            def do_GET(self):
                self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((host, port), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(context)
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        self.url = f"https://{host}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_python(self, name):
        info = f"{name}-1.0.dist-info"
        files = {
            f"{name}.py": f"def main():\n    print('hello from {name}')\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        wheel, path = io.BytesIO(), f"/files/{name}-1.0-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for member, text in files.items():
                archive.writestr(member, text)
        self.pages[path] = "application/octet-stream", wheel.getvalue()
        link = f'<!DOCTYPE html><a href="{path}">{path.removeprefix("/files/")}</a>'
        self.pages[f"/simple/{name}/"] = "text/html", link.encode()

    def add_npm(self, name):
        manifest = {"name": name, "version": "1.0.0", "bin": {name: "index.js"}}
        files = {
            "package.json": json.dumps(manifest),
            "index.js": f"#!/usr/bin/env node\nconsole.log('hello from {name}');\n",
        }
        tarball, path = io.BytesIO(), f"/files/{name}-1.0.0.tgz"
        with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
            for member, text in files.items():
                header = tarfile.TarInfo(f"package/{member}")
                header.size = len(text)
                archive.addfile(header, io.BytesIO(text.encode()))
        self.pages[path] = "application/octet-stream", tarball.getvalue()
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball.getvalue()).digest()).decode()
        version = {**manifest, "dist": {"tarball": self.url + path, "integrity": integrity}}
        document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        self.pages[f"/npm/{name}"] = "application/json", json.dumps(document).encode()
