"""One HTTPS server that stands in for Gradle's, GitHub's and the Maven hosts, with their redirects.

As a script it serves inside a container, on the container's own 127.0.0.1.
"""

import io
import os
import ssl
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ASSETS, CENTRAL = "release-assets.githubusercontent.com", "repo.maven.apache.org"
NAMES = ("services.gradle.org", "github.com", ASSETS, "jcenter.bintray.com", "repo1.maven.org", CENTRAL)
RELEASES = "/gradle/gradle-distributions/releases/download"
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>g</groupId><artifactId>%s</artifactId><version>1</version></project>"""


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def distribution(version):
    """The real wrapper installs and starts it, and its launcher leads to the image's Gradle."""
    launcher = zipped({"META-INF/MANIFEST.MF": "Manifest-Version: 1.0\nClass-Path: file:/opt/gradle/lib/start.jar\n"})
    files = {"lib/": "", f"lib/gradle-launcher-{version}.jar": launcher, "bin/": "", "bin/gradle": bytes(1_000_000)}
    return zipped({f"gradle-{version}/{name}": data for name, data in files.items()})


def answer(host, path):
    """A file's content, the URL of a redirect, or None."""
    name = path.rpartition("/")[2]
    if host == "services.gradle.org":
        return f"https://github.com{RELEASES}/v{name.split('-')[1]}.0/{name}"
    if host == "github.com":
        return f"https://{ASSETS}/{name}" if path.startswith(RELEASES) else b"the fix"
    if host == ASSETS:
        return distribution("8.7") if name == "gradle-8.7-bin.zip" else None
    if host == "jcenter.bintray.com":
        return f"https://repo1.maven.org/maven2{path}"
    return {"pom": (POM % name.partition("-")[0]).encode(), "jar": zipped({"a": "a"})}.get(name.rpartition(".")[2])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers["host"] + self.path)
        found = answer(self.headers["host"], self.path)
        body = found if isinstance(found, bytes) else b""
        self.send_response(200 if body else 307 if found else 404)
        if isinstance(found, str):
            self.send_header("Location", found)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def listen(folder, port=0):
    """`folder` has cert.pem and key.pem."""
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(folder / "cert.pem", folder / "key.pem")
    server.socket, server.asked = tls.wrap_socket(server.socket, server_side=True), []
    return server


if __name__ == "__main__":
    listening = listen(Path(__file__).parent, 443)
    if not os.fork():
        listening.serve_forever()
