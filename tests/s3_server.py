"""A real S3 server on loopback, behind a relay whose line can be cut."""

import json
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

LOOPBACK = "127.0.0.1"
KEY, SECRET = "test-key", "test-secret"


class Relay(socketserver.ThreadingTCPServer):
    """After `budget` more bytes towards the server, every connection is dropped."""

    daemon_threads, block_on_close = True, False
    budget = float("inf")

    def __init__(self, target):
        super().__init__((LOOPBACK, 0), None)
        self.target, self.downloaded = target, 0

    def finish_request(self, client, _address):
        with socket.create_connection((LOOPBACK, self.target)) as server:
            threading.Thread(target=self._pump, args=(server, client, False), daemon=True).start()
            self._pump(client, server, True)

    def _pump(self, source, sink, is_upward):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.budget -= len(data) * is_upward
                self.downloaded += len(data) * (not is_upward)
                if self.budget < 0:
                    break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def seaweed(folder):
    """Yield a Relay to a new SeaweedFS server, whose telemetry is off."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{p}.port{g}" for p in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    options = {
        **ports,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "dir": folder,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 64,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
        Relay(ports["s3.port"]) as relay,
    ):
        try:
            _wait_for(relay.target, server, folder / "log")
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            yield relay
            relay.shutdown()
        finally:
            server.kill()


def _wait_for(port, server, log):
    deadline = time.monotonic() + 120
    while True:
        with suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return
        assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
        time.sleep(0.2)
