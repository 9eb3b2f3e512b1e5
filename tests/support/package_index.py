"""A package index on loopback: the wheels of a folder for Python's tools, and one small package for npm's."""

import io
import json
import re
import tarfile
import threading
from base64 import b64encode
from hashlib import sha256, sha512
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PackageIndex(ThreadingHTTPServer):
    def __init__(self, wheels):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.asked, self.pages = f"http://127.0.0.1:{self.server_port}", [], {}
        for wheel in wheels.glob("*.whl"):
            name, content = re.sub("[_.]", "-", wheel.name.split("-")[0].lower()), wheel.read_bytes()
            link = f'<a href="/{wheel.name}#sha256={sha256(content).hexdigest()}">{wheel.name}</a>'
            self.pages[f"/simple/{name}/"] = ("text/html", link.encode())
            self.pages[f"/{wheel.name}"] = ("application/zip", content)
        for name in ("tiny", "other"):
            self._add_npm_package(name)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def _add_npm_package(self, name):
        manifest, path = {"name": name, "version": "1.0.0"}, f"/{name}/-/{name}-1.0.0.tgz"
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
            for file, text in {"package.json": json.dumps(manifest), "index.js": ""}.items():
                member = tarfile.TarInfo(f"package/{file}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        digest = b64encode(sha512(buffer.getvalue()).digest()).decode()
        version = manifest | {"dist": {"tarball": self.url + path, "integrity": f"sha512-{digest}"}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        listing["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
        self.pages[f"/{name}"] = ("application/json", json.dumps(listing).encode())
        self.pages[path] = ("application/gzip", buffer.getvalue())


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        kind, body = self.server.pages.get(self.path, ("text/plain", b""))
        self.send_response(200 if body else 404)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass
