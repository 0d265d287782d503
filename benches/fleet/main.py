"""Starts many models, as many Deployments, and a played operator's fewest writes, each on a new control plane.

Run it as root, with aiohttp: python3 benches/fleet/main.py OSTLER [COUNT]...
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from asyncio.subprocess import Process
from pathlib import Path

import aiohttp
from least import least_seconds
from world import MERGE, STRATEGIC, Cluster, Kubelet, Object, running

REPLICAS, NAMESPACE, IDLE_SECONDS, EDITS, REQUESTS = 3, "default", 60, 200, 10_000
MODELS = f"/apis/ostler.dev/v1alpha1/namespaces/{NAMESPACE}/modeldeployments"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"


def manifest(path: str, name: str) -> Object:
    labels = {"labels": {"model": name}}
    pod = {"nodeName": "played", "containers": [{"name": "engine", "image": "i"}]}
    if path.endswith("modeldeployments"):
        head = {"apiVersion": "ostler.dev/v1alpha1", "kind": "ModelDeployment"}
        spec = {"model": "file:///m", "engine": "custom", "image": "i", "gpus": 0}
        spec |= {"podTemplate": {"metadata": labels, "spec": {"nodeName": "played"}}}
    else:
        head = {}
        spec = {"selector": {"matchLabels": {"model": name}}, "template": {"metadata": labels, "spec": pod}}
    return head | {"metadata": {"name": name}, "spec": spec | {"replicas": REPLICAS}}


async def spawn(*command: str) -> Process:
    return await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def cpu_seconds(process: Process) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def peak_mib(process: Process) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


async def start(cluster: Cluster, path: str, count: int) -> Object:
    async def until_ready() -> None:
        ready = set()
        async for one in cluster.watch(path):
            if one.get("status", {}).get("readyReplicas") == REPLICAS:
                ready.add(one["metadata"]["name"])
            if len(ready) == count:
                return

    async def create(first: int) -> None:
        for number in range(first, count, 8):
            await cluster.write("POST", path, manifest(path, f"m{number}"))

    before, began = await cluster.writes(), time.monotonic()
    await asyncio.gather(until_ready(), *map(create, range(8)))
    took = time.monotonic() - began
    await asyncio.sleep(15)
    kinds = {kind: total - before.get(kind, 0) for kind, total in (await cluster.writes()).items()}
    return {"seconds": round(took, 1), "writes": sum(kinds.values()), "by kind": {k: n for k, n in kinds.items() if n}}


async def edit(cluster: Cluster, kubelet: Kubelet, path: str, count: int) -> Object:
    accepted, delays = [], []
    for number in range(EDITS):
        name, began = f"m{number % (count // 2)}", time.monotonic()
        replicas = REPLICAS + 1 + number // (count // 2)
        await cluster.write("PATCH", f"{path}/{name}", {"spec": {"replicas": replicas}}, MERGE)
        accepted.append(1000 * (time.monotonic() - began))
        while kubelet.last_pod_at[name] < began:
            await asyncio.sleep(0.002)
        delays.append(1000 * (kubelet.last_pod_at[name] - began))
        await asyncio.sleep(0.2)
    whole, own = ([round(sorted(of)[int(share * EDITS) - 1]) for share in (0.5, 0.99)] for of in (delays, accepted))
    return {"edit ms, median and P99": whole, "ms until the API server accepts it": own}


async def gateway_costs(cluster: Cluster, ostler: str) -> Object:
    """One gateway sees all models and another only one, by turns, since a machine's speed drifts."""
    alone = MODELS.replace(NAMESPACE, "alone")
    await cluster.write("POST", "/api/v1/namespaces", {"metadata": {"name": "alone"}})
    # So that the operator reads its load stream.
    labels = {"app.kubernetes.io/name": "ostler", "app.kubernetes.io/component": "gateway", "model": "gateway"}
    container = {"name": "gateway", "image": "i", "ports": [{"name": "admin", "containerPort": 9091}]}
    pod = {"metadata": {"name": "gateway", "labels": labels}, "spec": {"nodeName": "played", "containers": [container]}}
    await cluster.write("POST", PODS, pod)
    await asyncio.sleep(3)
    await cluster.write("POST", alone, manifest(alone, "m0"))
    status = running("127.0.0.1", "gateway") | {"podIPs": None}
    await cluster.write("PATCH", f"{PODS}/gateway/status", {"status": status}, STRATEGIC)
    turns = [[await gateway_cost(ostler, namespace) for namespace in ("alone", NAMESPACE)] for _ in range(3)]
    one, every = ([statistics.median(of) for of in zip(*costs, strict=True)] for costs in zip(*turns, strict=True))
    return {"gateway µs and MiB": every, "the same with one model": one}


async def gateway_cost(ostler: str, namespace: str) -> tuple[int, int]:
    flags = "--listen 127.0.0.1:8080 --admin-listen 127.0.0.1:9091 --anonymous --pod gateway"
    gateway = await spawn(
        ostler, "gateway", *flags.split(), "--shared-namespace", namespace, "--watch-namespace", namespace
    )
    await asyncio.sleep(8)
    load = f"bench http://127.0.0.1:8080 --model m0 --concurrency 16 --requests {REQUESTS} --no-stream --json -"
    before = cpu_seconds(gateway)
    bench = await spawn(ostler, *load.split(), "--input-tokens", "20")
    assert not json.loads((await bench.communicate())[0])["errors"]
    cost = round(1e6 * (cpu_seconds(gateway) - before) / REQUESTS), peak_mib(gateway)
    gateway.kill()
    await gateway.wait()
    return cost


async def measure(kind: str, count: int, ostler: str) -> Object:
    cluster = Cluster()
    kubelet = Kubelet(cluster)
    played = asyncio.create_task(kubelet.run())
    played.add_done_callback(lambda task: task.cancelled() or sys.exit(f"the kubelet failed: {task.exception()!r}"))
    assert await (await spawn("kubectl", "apply", "-f", "crds/")).wait() == 0
    await asyncio.sleep(3)
    if kind == "deployments":
        figures = await start(cluster, DEPLOYMENTS, count) | await edit(cluster, kubelet, DEPLOYMENTS, count)
    elif kind in ("least", "least-gated"):
        models = [manifest(MODELS, f"m{number}") for number in range(count)]
        figures = {"seconds": await least_seconds(cluster, MODELS, PODS, models, is_gated=kind == "least-gated")}
    else:
        images = dict.fromkeys(["ostler", "vllm", "vllmOmni", "sglang", "llamacpp", "llamacppGpu", "mock"], "i")
        flags = ["--pod=operator", "--gateway-url=http://g", f"--pod-defaults={json.dumps({'images': images})}"]
        operator = await spawn(ostler, "operator", *flags, "--network-policy")
        await asyncio.sleep(3)
        figures = await start(cluster, MODELS, count)
        figures["operator CPU seconds"] = round(cpu_seconds(operator), 1)
        cpu, writes = cpu_seconds(operator), sum((await cluster.writes()).values())
        await asyncio.sleep(IDLE_SECONDS)
        figures["idle % of a core"] = round(100 * (cpu_seconds(operator) - cpu) / IDLE_SECONDS, 1)
        async with aiohttp.request("GET", "http://127.0.0.1:9090/metrics") as page:
            assert f'model="m{count - 1}"' in await page.text()
        figures["operator MiB so far"] = peak_mib(operator)
        figures["idle writes"] = sum((await cluster.writes()).values()) - writes
        figures |= await gateway_costs(cluster, ostler)
        kubelet.hanging = {f"m{number}" for number in range(count - count // 10, count)}
        await asyncio.sleep(max(10, count * 0.06))  # until each has been probed
        figures |= await edit(cluster, kubelet, MODELS, count)
        figures["operator MiB"] = peak_mib(operator)
        operator.terminate()
        await operator.wait()
    await cluster.http.close()
    return figures


def main() -> None:
    if sys.argv[1] == "--inside":
        kind, count, ostler = sys.argv[2:]
        print(count, kind, json.dumps(asyncio.run(measure(kind, int(count), ostler)), ensure_ascii=False), flush=True)
        return
    if any(int(count) < 10 for count in sys.argv[2:]):
        sys.exit("a tenth of the models hang, so give a COUNT of 10 or more")
    os.environ["CLUSTER_DIR"] = "/var/tmp/ostler-fleet-cluster"
    for count in sys.argv[2:] or ["100", "1000"]:
        for kind in ["models", "deployments", "least", "least-gated"]:
            subprocess.run(["deploy/cluster", "up", "--no-node"], check=True)
            try:
                inside = [sys.executable, __file__, "--inside", kind, count, sys.argv[1]]
                subprocess.run(["deploy/cluster", "exec", *inside], check=True, timeout=1200)
            finally:
                subprocess.run(["deploy/cluster", "down"], check=True)


if __name__ == "__main__":
    main()
