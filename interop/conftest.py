"""Servers on loopback, for as long as the tests run."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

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
            wait_for(
                lambda: not subprocess.run(probe, env=environment, capture_output=True, check=False).returncode, "minio"
            )
            yield environment, folder / "data"
        finally:
            server.kill()


def program(name):
    """Debian keeps servers off the PATH."""
    found = shutil.which(name) or max(
        [*glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), *glob.glob(f"/usr/sbin/{name}")], default=None
    )
    assert found, f"{name} is not installed; docs/operations.md says how to get it"
    return found


@contextlib.contextmanager
def server_folder():
    """A folder, and who is to run a server in it: they refuse to be root."""
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        yield Path(folder), {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}


def certificate(folder):
    """An authority, and a certificate of its for 127.0.0.1 with its key."""
    authority, signed, key = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    subprocess.run(
        [*new, "-subj", "/CN=test", "-keyout", folder / "ca.key", "-out", authority], check=True, capture_output=True
    )
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE", "-subj", "/CN=server"]
    subprocess.run(
        [*new, *leaf, "-CA", authority, "-CAkey", folder / "ca.key", "-keyout", key, "-out", signed],
        check=True,
        capture_output=True,
    )
    os.chown(key, folder.stat().st_uid, -1)
    return authority, signed, key


@dataclass
class Source:
    """A server whose user `reader` has the password SECRET."""

    url: str
    client: list
    authority: Path

    def attempt(self, sql):
        return subprocess.run(
            [*self.client, sql], env=os.environ | {"PGPASSWORD": SECRET}, capture_output=True, text=True, check=False
        )

    def run(self, sql):
        done = self.attempt(sql)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextlib.contextmanager
def running(command, how, source):
    with subprocess.Popen(command, **how, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: source.attempt("SELECT 1").returncode == 0, command[0])
            yield
        finally:
            server.send_signal(signal.SIGQUIT)


@pytest.fixture(scope="session")
def postgres():
    with server_folder() as (folder, how):
        port, (authority, signed, key) = free_port(), certificate(folder)
        (folder / "password").write_text(SECRET)
        subprocess.run(
            [
                program("initdb"),
                "-D",
                "data",
                "-U",
                "reader",
                "--pwfile=password",
                "-A",
                "scram-sha-256",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ],
            **how,
            check=True,
        )
        settings = [
            "listen_addresses=127.0.0.1",
            "fsync=off",
            "TimeZone=Asia/Tokyo",
            "DateStyle=German",
            "ssl=on",
            f"ssl_cert_file={signed}",
            f"ssl_key_file={key}",
        ]
        url = f"postgres://reader@127.0.0.1:{port}/postgres"
        source = Source(url, ["psql", url, "-XAt", "-c"], authority)
        with running(
            [program("postgres"), "-D", "data", "-p", str(port), "-k", "", *(f"--{each}" for each in settings)],
            how,
            source,
        ):
            yield source


@pytest.fixture(scope="session")
def mariadb():
    with server_folder() as (folder, how):
        port, (authority, signed, key) = free_port(), certificate(folder)
        own = ["--no-defaults", f"--datadir={folder}/data"]
        subprocess.run([program("mariadb-install-db"), *own, "--skip-test-db"], **how, check=True)
        (folder / "init.sql").write_text(
            f"CREATE DATABASE shop CHARACTER SET utf8mb4;\nGRANT ALL ON *.* TO reader@'127.0.0.1' IDENTIFIED BY '{SECRET}';\n"
        )
        settings = [
            f"port={port}",
            "bind-address=127.0.0.1",
            f"socket={folder}/socket",
            f"init-file={folder}/init.sql",
            "default-time-zone=+09:00",
            f"ssl-cert={signed}",
            f"ssl-key={key}",
        ]
        client = [
            "mariadb",
            "--no-defaults",
            "--default-character-set=utf8mb4",
            "-h127.0.0.1",
            f"-P{port}",
            "-ureader",
            f"-p{SECRET}",
            "shop",
            "-Ne",
        ]
        source = Source(f"mysql://reader@127.0.0.1:{port}/shop", client, authority)
        with running([program("mariadbd"), *own, *(f"--{each}" for each in settings)], how, source):
            yield source
