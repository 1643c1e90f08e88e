"""hack/bench-network. Every round takes one sample of each mode, and medians are reported."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bench import container, machine
from lab import AGENT, BIN, Container, Docker, runtime_with, runtimes
from world import build

FILES = {"big": 2 << 30, "small": 64 << 20}
POST = ["-X", "POST", "-T", "/dev/shm/big"]
TRANSFERS = {
    "Download 2 GiB over HTTPS": ("download", ["https://allowed.test/big"]),
    "Download 2 GiB over HTTP": ("download", ["http://allowed.test/big"]),
    "Download 64 MiB over HTTP": ("download", ["http://allowed.test/small"]),
    "Upload 2 GiB over HTTP": ("upload", [*POST, "http://allowed.test/"]),
    "Upload 2 GiB over HTTP in chunks": ("upload", [*POST, "-H", "Transfer-Encoding: chunked", "http://allowed.test/"]),
}

# The time to connect and have a request answered, with the earlier connections still open.
CONNECTIONS = """
import socket, statistics, time
address, times, held = (socket.gethostbyname("allowed.test"), 7), [], []
for _ in range(1200):
    began = time.perf_counter()
    held.append(socket.create_connection(address, 10))
    held[-1].send(b"\\0")
    assert held[-1].recv(1)
    times.append(time.perf_counter() - began)
print(1000 * statistics.median(times[1000:]))
"""


def interleaved(samplers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {mode: [] for mode in samplers}
    for number in range(rounds + 1):
        for mode in samplers if number % 2 else reversed(list(samplers)):
            samples[mode].append(samplers[mode]())
    return {mode: median(values[1:]) for mode, values in samples.items()}


def start_up() -> dict[str, float]:
    machine.enter_view("v2")
    machine.adopt_orphans()
    binary = shutil.copy(BIN / AGENT, "/home")
    samplers = {}
    for mode in ("permissive", "offline", "strict"):
        subject = container.Container(machine.Runtime(AGENT, "", binary))
        subject.spec["annotations"] = {"construct.network": mode}
        subject.save()
        samplers[mode] = partial(container.timed, subject.lifecycle)
    return interleaved(samplers, 200)


def transfer(client: Container, way: str, arguments: list[str]) -> float:
    """Gigabits a second."""
    curl = ["curl", "-fksS", "--max-time", "60", "-o", "/dev/null", "-w", f"%{{speed_{way}}}", *arguments]
    return float(client.exec(curl).out) * 8 / 1e9


def connections(client: Container) -> float:
    return float(client.exec(["python3", "-c", CONNECTIONS]).out)


def helper_memory() -> str:
    [pid] = build.helpers()
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    whole, own = (int(status[key].split()[0]) / 1024 for key in ("VmRSS", "RssAnon"))
    return f"{whole:.1f} MB resident, {own:.1f} MB of it private"


def row(work: str, base: float, figure: float, unit: str, target: str) -> None:
    change = f"{figure - base:+.2f} ms" if unit == "ms" else f"{figure / base:.0%}"
    print(f"| {work} | {base:.2f} {unit} | {figure:.2f} {unit} | {change} | {target} |", flush=True)


def main() -> None:
    runtimes.install()
    print("| Work | `permissive` | With rules | Change | Target |\n|---|--:|--:|--:|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        times = process.submit(start_up).result()
    for mode, target in (("offline", "under 1 ms"), ("strict", "under 5 ms")):
        row(f"Create, start and delete, `{mode}`", times["permissive"], times[mode], "ms", target)

    docker = Docker()
    with build.create() as world:
        for name, size in FILES.items():
            with (world.www / name).open("wb") as file:
                os.truncate(file.fileno(), size)
        strict = runtime_with("--set", "network=strict", "--set", "allowed_domains=allowed.test")
        clients = {name: docker.start(image="debian", runtime=name) for name in (AGENT, strict)}
        for client in clients.values():
            client.exec(f"truncate --size={FILES['big']} /dev/shm/big")

        def compare(work: str, sample: Callable[[Container], float], unit: str, target: str) -> None:
            figures = interleaved({name: partial(sample, client) for name, client in clients.items()}, 5)
            row(work, figures[AGENT], figures[strict], unit, target)

        for work, (way, arguments) in TRANSFERS.items():
            compare(f"{work}, `strict`", partial(transfer, way=way, arguments=arguments), "Gbit/s", "80%")
        compare("Connect and exchange a byte, 1,000 open, `strict`", connections, "ms", "under 1 ms")
        print(f"\nThe helper, at rest after all that: {helper_memory()} (target: under 10 MB).")
        docker.remove_containers()
    print(f"Medians of interleaved runs on {machine.describe()}; load average {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
