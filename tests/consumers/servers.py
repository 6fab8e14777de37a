"""A real Triton server and a real Ray cluster, on loopback, for as long as a `with` block lasts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from environments import RUNNERS, python_of, variables


@contextmanager
def process(*command: object, **settings: Any) -> Iterator[subprocess.Popen[str]]:
    """It has a process group of its own, so that its children end with it."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, text=True, **settings) as started:
        try:
            yield started
        finally:
            started.terminate()
            with suppress(subprocess.TimeoutExpired):
                started.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


@contextmanager
def triton(repository: Path, scratch: Path) -> Iterator[str]:
    """Serves a bundle with its config unchanged, and gives the address."""
    python, version = python_of("triton"), "{}.{}".format(*sys.version_info)
    packages = python.parents[1] / f"lib/python{version}/site-packages"
    server = packages / "pytriton/tritonserver"
    backends = scratch / "backends"
    shutil.copytree(server / "backends", backends)
    shutil.copy(server / f"python_backend_stubs/{version}/triton_python_backend_stub", backends / "python")
    # A folder with a model.py is a backend of that name.
    (backends / "onnxruntime").mkdir()
    shutil.copy(RUNNERS / "triton_backend.py", backends / "onnxruntime/model.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [server / "bin/tritonserver", f"--model-repository={repository}", f"--backend-directory={backends}"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--exit-timeout-secs=5"]
    command += [f"--allow-{service}=false" for service in ("grpc", "metrics", "sagemaker", "vertex-ai")]
    environment = variables(scratch) | {
        "PATH": f"{python.parent}:{os.environ['PATH']}",  # the embedded Python finds its environment by this
        "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib:{packages / 'nvidia_pytriton.libs'}",
    }
    log = scratch / "triton.log"
    with log.open("w") as file, process(*command, env=environment, stdout=file, stderr=file) as started:
        deadline = time.monotonic() + 180
        while not _is_ready(port):
            assert started.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.2)
        yield f"127.0.0.1:{port}"


def _is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/v2/health/ready")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@dataclass(frozen=True)
class Cluster:
    address: str
    variables: dict[str, str]  # that a client needs


@contextmanager
def ray_cluster(gpus: int = 0, **more: str) -> Iterator[Cluster]:
    """`more` holds environment variables for the workers."""
    # Not pytest's folder: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        command = (python_of("ray"), RUNNERS / "ray_cluster.py", folder / "ray", gpus)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with process(*command, cwd=folder, env=variables(folder) | more, **pipes) as started:
            address = started.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), "the cluster did not start on loopback"
            try:
                yield Cluster(address, {"RAY_AUTH_TOKEN_PATH": str(folder / ".ray/auth_token"), "RAY_TMPDIR": name})
            finally:
                started.stdin.close()
                started.wait(60)
