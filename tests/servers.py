"""Real servers on loopback, for tests."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import psutil

HOST = "127.0.0.1"
DIRECT = build_opener(ProxyHandler({}))
# Below the ephemeral range, from which Dask workers get their ports. Concurrent test processes
# have similar process IDs, and therefore different offsets.
PORTS = itertools.cycle(range(20_000 + os.getpid() % 100, 32_000, 100))


def find_free_port():
    for port in itertools.islice(PORTS, 120):
        with socket.socket() as listener, suppress(OSError):
            listener.bind((HOST, port))
            return port
    raise OSError("No port is free.")


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)
    return value


class Service:
    """A command in a new process group, which is killed at the end of a `with` block."""

    def __init__(self, *command, cwd, **popen_options):
        self.command, self.cwd, self.options = [*map(str, command)], cwd, popen_options
        self.log = cwd / f"service-{id(self)}.log"

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.cwd,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.options,
            )
        return self

    def wait_until(self, condition):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(OSError):
                return condition()

        wait_until(is_ready)

    def send_signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.returncode is None:
            self.send_signal(signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


class MlflowService(Service):
    """`mlflow server`, `mlflow ui` or `mlflow models serve`."""

    def __init__(self, *arguments, cwd):
        port = find_free_port()
        self.url = f"http://{HOST}:{port}"
        environment = os.environ | {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",  # by default it is fetched from the internet
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PATH": os.pathsep.join([sys.prefix + "/bin", os.environ["PATH"]]),
        }
        address_options = ["--host", HOST, "--port", port, "--workers", 1]
        super().__init__(
            sys.executable, "-m", "mlflow", *arguments, *address_options, cwd=cwd, env=environment
        )

    def start(self):
        super().start()
        try:
            self.wait_until(lambda: DIRECT.open(f"{self.url}/health", timeout=5))
        except BaseException:
            self.kill()
            raise
        return self


@contextmanager
def start_dask_cluster(working_directory, n_workers):
    """`dask scheduler` and single-threaded `dask worker`s."""
    port = find_free_port()
    address = f"tcp://{HOST}:{port}"
    dask = [sys.executable, "-m", "dask"]
    address_options = ["--host", HOST, "--dashboard-address", f"{HOST}:0", "--no-dashboard"]
    with ExitStack() as stack:
        scheduler = Service(
            *dask, "scheduler", *address_options, "--port", port, cwd=working_directory
        )
        worker = [*dask, "worker", address, *address_options, "--nthreads", 1, "--no-nanny"]
        workers = [
            Service(*worker, "--local-directory", ".", cwd=working_directory)
            for _ in range(n_workers)
        ]
        for service in (scheduler, *workers):
            stack.enter_context(service)
        for service in workers:
            service.wait_until(lambda log=service.log: "Registered to" in log.read_text())
        yield SimpleNamespace(address=address, scheduler=scheduler, workers=workers)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
