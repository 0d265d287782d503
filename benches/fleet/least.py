"""The least that any operator must write to start models: bare pods, and one status for each model."""

import asyncio
import time
from collections import Counter

from world import MERGE, STRATEGIC, Cluster, Object

GATE = "ostler.dev/serving"


def ready_status(replicas: int) -> Object:
    """Only the fields that the schema requires."""
    return (
        {"backends": [], "conditions": [], "scalingHistory": [], "processing": 0, "queued": 0, "phase": "Ready"}
        | dict.fromkeys(["backendCount", "concurrentGens", "desiredReplicas", "readyReplicas", "replicas"], replicas)
        | dict.fromkeys(["message", "ready", "selector", "url"], "")
    )


async def least_seconds(cluster: Cluster, path: str, pods: str, models: list[Object], *, is_gated: bool) -> float:
    replicas = models[0]["spec"]["replicas"]
    spec = {"nodeName": "played", "containers": [{"name": "engine", "image": "i"}]}
    spec |= {"readinessGates": [{"conditionType": GATE}]} if is_gated else {}

    async def create(own: list[Object]) -> None:
        for model in own:
            await cluster.write("POST", path, model)
            name = model["metadata"]["name"]
            heads = ({"name": f"{name}-{number}", "labels": {"model": name}} for number in range(replicas))
            await asyncio.gather(*(cluster.write("POST", pods, {"metadata": head, "spec": spec}) for head in heads))

    began, opened, ready, counts = time.monotonic(), set(), set(), Counter[str]()
    async with asyncio.TaskGroup() as tasks:
        for first in range(8):
            tasks.create_task(create(models[first::8]))
        async for pod in cluster.watch(pods):
            name, model, status = pod["metadata"]["name"], pod["metadata"]["labels"]["model"], pod["status"]
            if is_gated and status["phase"] == "Running" and name not in opened:
                opened.add(name)
                gate = {"status": {"conditions": [{"type": GATE, "status": "True"}]}}
                tasks.create_task(cluster.write("PATCH", f"{pods}/{name}/status", gate, STRATEGIC))
            if name not in ready and any(one["type"] == "Ready" for one in status.get("conditions", [])):
                ready.add(name)
                counts[model] += 1
                if counts[model] == replicas:
                    done = {"status": ready_status(replicas)}
                    tasks.create_task(cluster.write("PATCH", f"{path}/{model}/status", done, MERGE))
            if len(ready) == replicas * len(models):
                break
    return round(time.monotonic() - began, 1)
