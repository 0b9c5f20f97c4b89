"""Real servers on loopback, with dummy credentials and a private certificate authority."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import botocore.config
import botocore.session
import trustme

from ..loaders.sources.server import point_clients_at

START_SECONDS = 90


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", ".servers/bin"]))
    assert found, f"{name} is missing. docs/develop/architecture.md says how to install it."
    return os.path.abspath(found)


class Process:
    """A server that can be killed and started again, with its certificate."""

    def __init__(self, folder, port):
        self.folder, self.port, self.command, self._process = folder, port, [], None
        authority = trustme.CA()
        authority.cert_pem.write_to_path(authority_file := folder / "authority.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        self.authority, self.url = str(authority_file), f"https://127.0.0.1:{port}"

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(list(map(str, self.command)), stdout=log, stderr=log, cwd=self.folder)

    def kill(self):
        self._process.kill(), self._process.wait()

    def wait_until(self, works):
        """A server says that it is ready only by serving."""
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                return works()
            except Exception:
                assert self._process.poll() is None, (self.folder / "log").read_text()[-2000:]
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    @contextmanager
    def running(self):
        self.start()
        try:
            self.wait_until(lambda: socket.create_connection(("127.0.0.1", self.port)).close())
            yield self
        finally:
            self.kill()


@contextmanager
def seaweedfs(folder, patch):
    """An S3 server that checks signatures. `client` is botocore's, and it has the bucket `bucket`."""
    names = [f"{each}.port{kind}" for each in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    server = Process(folder, (ports := free_ports(len(names)))[0])
    keys = [{"accessKey": "dummy", "secretKey": "dummy"}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = dict(zip(names, ports, strict=True)) | {
        **{"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1", "s3.port.iceberg": 0},
        **{"s3.config": "s3.json", "s3.cert.file": "server.pem", "s3.key.file": "server.pem"},
        **{"master.telemetry": "false", "master.volumeSizeLimitMB": 1024, "volume.max": 16},
        **{"master.electionTimeout": "1s", "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"},
    }
    server.command = [program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    point_clients_at(server.url, patch)
    patch.setenv("AWS_CA_BUNDLE", server.authority)
    config = botocore.config.Config(retries={"total_max_attempts": 1}, request_checksum_calculation="when_required")
    server.client = botocore.session.get_session().create_client("s3", config=config)
    with server.running():
        server.wait_until(lambda: server.client.create_bucket(Bucket="bucket"))
        server.wait_until(lambda: server.client.put_object(Bucket="bucket", Key="ready", Body=bytes(9999)))
        yield server


@contextmanager
def nginx(folder, root, patch):
    server = Process(folder, *free_ports(1))
    temporary = " ".join(f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid pid; error_log stderr; events {{}}
        http {{ access_log off; {temporary} gzip on; gzip_types *;
            server {{ listen 127.0.0.1:{server.port} ssl; root "{root}"; autoindex on;
                ssl_certificate server.pem; ssl_certificate_key server.pem; }} }}"""
    )
    server.command = [program("nginx"), "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
    point_clients_at("http://127.0.0.1:9", patch)
    patch.setenv("SSL_CERT_FILE", server.authority)
    with server.running():
        yield server
