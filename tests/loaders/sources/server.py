"""A stand-in for a web server, S3 and the Hugging Face Hub, on loopback, over one folder.

A path's first part, which is also the bucket, says how it behaves:

    good      as it should                        slow     20 ms later
    flaky     one answer in twenty fails or is cut    down     always 503
    whole     without ranges                      locked   only with the password or the token `s3cret`
    chunked   without a stated length             closing  with no mark of the end but the closed connection
    gzipped   with `Content-Encoding: gzip`       signed   only with AWS's signature
    italian   only for the region eu-south-1, which it says in an error's body

The Hub signs each redirect for the one range that was asked, if any was. `Server.fail` makes any mode misbehave.

It runs in a process of its own, so that workers can be forked and its CPU time can be told apart.
"""

import asyncio
import json
import os
import ssl
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlencode

SECRET = "s3cret"
PAGE = 8  # entries, so that every listing has several pages


class Connection(asyncio.Protocol):
    def __init__(self, root, counts):
        self.root, self.counts, self.received = root, counts, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        if not self.received.endswith(b"\r\n\r\n"):
            return
        first, *lines = self.received.decode().strip().split("\r\n")
        self.received, self.headers = b"", {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
        path, _, query = first.split()[1].partition("?")
        _, mode, *parts = unquote(path).split("/")
        if mode == "counts":
            self.send(200, json.dumps(self.counts | {"cpu": time.process_time()}).encode())
            self.counts["most_waiting"] = 0
            return
        if mode == "fail":
            self.counts["plan"] = parts[0].split(",") * int(parts[1])
            self.counts["signing"] += parts[0] in ("expiry", "failover")
            self.counts["old_links"] = 503 if parts[0] == "failover" else 403
            self.send(200, b"{}")
            return
        self.counts["requests"] += 1
        if self.counts["plan"] and self.misbehave(self.counts["plan"].pop()):
            return
        self.counts["waiting"] += 1
        self.counts["most_waiting"] = max(self.counts["most_waiting"], self.counts["waiting"])
        if mode == "slow":
            asyncio.get_running_loop().call_later(0.02, self.answer, mode, parts, parse_qs(query))
        else:
            self.answer(mode, parts, parse_qs(query))

    def misbehave(self, kind):
        if kind == "reset":
            self.transport.abort()
        elif kind == "page":
            self.send(200, b"<html>Back soon.</html>", **{"Content-Type": "text/html"})
        elif kind == "ranged":  # a page that is served as any static file is
            first = int(self.headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
            headers = {"Content-Type": "text/html", "Content-Range": "bytes 0-0/1"}
            self.send(416) if first else self.send(206, b"<", **headers)
        elif kind == "nowhere":
            self.send(302, Location="http://[bad/x")
        elif kind == "limit":
            self.send(429, RateLimit='"resolvers";r=0;t=240')
        elif kind == "dribble":
            self.transport.write(b"HTTP/1.1 200 X\r\nContent-Length: 9999\r\n\r\n")
            self.dribble()
        elif kind == "cut":
            self.transport.write(b'HTTP/1.1 200 X\r\nETag: "1"\r\n\r\n\xff\xd8\xff\0')
            self.transport.close()
        elif kind.isdecimal():
            self.send(int(kind))
        elif kind[0].isupper():  # one of S3's codes
            self.send(400 if kind == "RequestTimeout" else 403, f"<Error><Code>{kind}</Code></Error>".encode())
        return kind != "well"

    def dribble(self):
        if not self.transport.is_closing():
            self.transport.write(b"x")
            asyncio.get_running_loop().call_later(0.1, self.dribble)

    def answer(self, mode, parts, query):
        self.counts["waiting"] -= 1
        self.fault = self.counts["requests"] // 20 % 3 if mode == "flaky" and not self.counts["requests"] % 20 else None
        self.counts["faults"] += self.fault is not None
        allowed = (f"Bearer {SECRET}", "Basic " + b64encode(f"me:{SECRET}".encode()).decode())
        if self.fault == 0:
            self.transport.abort()
        elif self.fault == 1 or mode == "down":
            self.send(503)
        elif mode in ("locked", "api", "datasets") and self.headers.get("authorization") not in allowed:
            self.send(401)
        elif mode == "api":  # datasets/OWNER/NAME/tree/REVISION/PATH
            self.list_hub(parts, int(query.get("cursor", [0])[0]))
        elif mode == "datasets":  # OWNER/NAME/resolve/REVISION/PATH, which the Hub sends on to its storage
            self.counts["resolves"] += 1
            signed = urlencode({"range": self.headers.get("range", ""), "signing": self.counts["signing"]})
            self.send(302, Location=f"{quote('/'.join(['/good', *parts[4:]]))}?{signed}&key=a%2fb")  # clients send %2F
        elif "signing" in query and not self.is_as_signed(query):
            self.send(self.counts["old_links"])
        elif mode == "signed" and "AWS4-HMAC" not in self.headers.get("authorization", ""):
            self.send(403, b"<Error><Code>AccessDenied</Code></Error>")
        elif mode == "italian" and "/eu-south-1/" not in self.headers.get("authorization", ""):
            self.send(400, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-south-1</Region></Error>")
        elif "list-type" in query:
            self.list_bucket(query.get("prefix", [""])[0])
        elif os.path.isdir(path := os.path.join(self.root, *parts)):
            names = ["../", "?C=N", *(each.name + "/" * each.is_dir() for each in os.scandir(path))]
            page = "".join(f'<a href="{quote(name, "/?=")}">x</a>' for name in names)
            self.send(200, page.encode(), **{"Content-Type": "text/html"})
        elif os.path.isfile(path) and mode == "chunked" and "range" not in self.headers:
            data = Path(path).read_bytes()
            head = (
                b"HTTP/1.1 200 X\r\nETag: " + tag_of(os.stat(path)).encode() + b"\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            self.transport.write(b"%b%x\r\n%b\r\n0\r\n\r\n" % (head, len(data), data))
        elif os.path.isfile(path) and mode == "closing":
            self.transport.write(b'HTTP/1.1 200 X\r\nETag: "1"\r\n\r\n' + Path(path).read_bytes())
            self.transport.close()
        elif os.path.isfile(path):
            headers = {"Content-Encoding": "gzip"} if mode == "gzipped" else {}
            self.send_file(path, None if mode == "whole" else self.headers.get("range"), headers)
        else:
            self.send(404)

    def is_as_signed(self, query):
        is_range = "range" not in query or query["range"] == [self.headers.get("range")]
        return is_range and query["signing"] == [str(self.counts["signing"])]

    def send_file(self, path, asked, headers):
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if not asked:
                return self.send(200, file.read(), ETag=tag_of(status), **headers)
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            if not (data := os.pread(file.fileno(), last - first + 1, first)):
                return self.send(416)
        span = f"bytes {first}-{first + len(data) - 1}/{status.st_size}"
        return self.send(206, data, ETag=tag_of(status), **{"Content-Range": span}, **headers)

    def files(self, prefix):
        found = sorted(path for path in Path(self.root, prefix).rglob("*") if path.is_file())
        return [(path.relative_to(self.root).as_posix(), path.stat()) for path in found]

    def list_bucket(self, prefix):
        rows = [
            f"<Contents><Key>{key}</Key><Size>{status.st_size}</Size><ETag>{tag_of(status)}</ETag></Contents>"
            for key, status in self.files(prefix)
        ]
        self.send(200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode())

    def list_hub(self, parts, start):
        rows = [
            {"type": "file", "path": path, "size": each.st_size, "oid": "0"}
            for path, each in self.files("/".join(parts[5:]))
        ]
        following = f"http://{self.headers['host']}/api/{'/'.join(parts)}?recursive=true&cursor={start + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if rows[start + PAGE :] else {}
        self.send(200, json.dumps(rows[start : start + PAGE]).encode(), **link)

    def send(self, status, body=b"", **headers):
        lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *(f"{k}: {v}" for k, v in headers.items())]
        is_cut = getattr(self, "fault", None) == 2
        self.transport.write("\r\n".join([*lines, "", ""]).encode() + (body[: len(body) // 2] if is_cut else body))
        if is_cut:
            self.transport.close()


def tag_of(status):
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'


class Server:
    def __init__(self, root, port):
        self.root, self.port, self.url = root, port, f"http://127.0.0.1:{port}"

    def counts(self):
        return self._ask("/counts")

    def fail(self, kinds, times=1):
        """The next requests get these, from the last to the first. "expiry" and "failover" end the Hub's links."""
        self._ask(f"/fail/{kinds}/{times}")

    def _ask(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        counts = json.load(connection.getresponse())
        connection.close()
        return counts


@contextmanager
def serving(root, *certificate):
    """Over TLS, if it is given a file with a certificate and its key."""
    with subprocess.Popen([sys.executable, __file__, root, *certificate], stdout=subprocess.PIPE) as process:
        try:
            yield Server(Path(root), int(process.stdout.readline()))
        finally:
            process.kill()


def point_clients_at(url, patch):
    """So that no client looks for real credentials, or reaches any other host."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "HF_ENDPOINT": url,
        "HF_TOKEN": SECRET,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "*",
    }
    for name, value in settings.items():
        patch.setenv(name, value)


async def main(root, certificate=None):
    tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if tls:
        tls.load_cert_chain(certificate)
    counts = dict.fromkeys(("requests", "faults", "waiting", "most_waiting", "resolves", "signing"), 0) | {
        "plan": [],
        "old_links": 403,
    }
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(root, counts), "127.0.0.1", 0, backlog=1024, ssl=tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
