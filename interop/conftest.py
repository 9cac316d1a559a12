"""Servers on loopback, for as long as the tests run."""

import os
import socket
import subprocess
import time

import pytest

KEY, SECRET = "test-key-0123", "test-secret-456789"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(is_ready, what):
    deadline = time.monotonic() + 60
    while not is_ready():
        assert time.monotonic() < deadline, f"{what} did not start"
        time.sleep(0.1)


def aws_environment(port):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return plain | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The environment that reaches a server with the bucket `lake`, and the server's folder."""
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    (folder / "data/lake").mkdir(parents=True)
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    environment = aws_environment(port)
    probe = [os.environ["HINDSQL"], "sql", "--db", "s3://lake/ready", "-c", "SHOW TABLES"]
    with subprocess.Popen(command, env=os.environ | settings | {"HOME": str(folder)}) as server:
        try:
            wait_for(lambda: not subprocess.run(probe, env=environment, capture_output=True, check=False).returncode, "minio")
            yield environment, folder / "data"
        finally:
            server.kill()
