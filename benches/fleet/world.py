"""The API server's client, a kubelet and an engine, for thousands of pods that do not exist."""

import asyncio
import base64
import contextlib
import json
import os
import re
import ssl
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

Object = dict[str, Any]
NODE = "/api/v1/nodes/played"
MERGE, STRATEGIC = "application/merge-patch+json", "application/strategic-merge-patch+json"


class Cluster:
    def __init__(self) -> None:
        path = Path(os.environ["KUBECONFIG"])
        config = dict(re.findall(r"([\w-]+): (\S+)", path.read_text()))
        own = path.with_name("admin.pem")
        own.write_bytes(b"".join(base64.b64decode(config[f"client-{part}-data"]) for part in ["certificate", "key"]))
        tls = ssl.create_default_context(cafile=path.with_name("ca.crt"))
        tls.load_cert_chain(own)
        connector, forever = aiohttp.TCPConnector(ssl=tls, limit=0), aiohttp.ClientTimeout()
        self.http = aiohttp.ClientSession(config["server"], connector=connector, timeout=forever, read_bufsize=1 << 20)
        self.turns, self.own_writes = asyncio.Semaphore(32), 0

    async def write(self, method: str, path: str, body: Object, kind: str = "application/json") -> None:
        request = self.http.request(method, path, data=json.dumps(body), headers={"Content-Type": kind})
        async with self.turns, request as answer:
            self.own_writes += 1
            text = await answer.text()
            assert answer.ok or answer.status == 404, text

    async def watch(self, path: str) -> AsyncIterator[Object]:
        """Goes on where it was if the server drops it for being slow, or from the present if that is too far back."""
        version = ""
        while True:
            with contextlib.suppress(aiohttp.ClientPayloadError):
                query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 20}
                async with self.http.get(path, params=query) as answer:
                    async for line in answer.content:
                        if not line.endswith(b"\n"):
                            break
                        event = json.loads(line)
                        if event["type"] == "ERROR":
                            version = ""
                            break
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "DELETED":
                            yield event["object"]

    async def writes(self) -> dict[str, int]:
        """By resource, but for leases and this program's own."""
        counts = {"(own)": -self.own_writes}
        async with self.http.get("/metrics") as answer:
            page = await answer.text()
        for labels, count in re.findall(r"^apiserver_request_total{(.*)} (\S+)$", page, re.MULTILINE):
            of = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            if of["verb"] not in ("GET", "LIST", "WATCH") and of["resource"] != "leases":
                name = f"{of['resource']}/{of['subresource']}".rstrip("/")
                counts[name] = counts.get(name, 0) + int(float(count))
        return counts


def running(address: str, container: str) -> Object:
    state = {"running": {"startedAt": "2027-01-01T00:00:00Z"}}
    status = {"name": container, "state": state, "ready": True, "restartCount": 0, "image": "i", "imageID": "i"}
    return {"phase": "Running", "podIP": address, "containerStatuses": [status | {"containerID": f"c://{address}"}]}


class Kubelet:
    """Starts each pod at once, and gives it a loopback address on which one engine answers for its model."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.model_at, self.hanging = cluster, dict[str, str](), set[str]()
        self.last_pod_at: dict[str, float] = {}

    async def run(self) -> None:
        engine = web.ServerRunner(web.Server(self.answer, access_log=None))
        await engine.setup()
        await web.TCPSite(engine, port=8000, backlog=4096).start()
        await self.cluster.write("POST", "/api/v1/nodes", {"metadata": {"name": "played"}})
        started, readied = set(), set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.beat())
            async for pod in self.cluster.watch("/api/v1/pods"):
                name = "{namespace}/pods/{name}".format_map(pod["metadata"])
                model, status = pod["metadata"]["labels"]["model"], {}
                if name not in started:
                    started.add(name)
                    address = f"127.1.{len(started) // 250}.{len(started) % 250 + 1}"
                    self.model_at[address], self.last_pod_at[model] = model, time.monotonic()
                    status = running(address, pod["spec"]["containers"][0]["name"])
                true = {one["type"] for one in pod["status"].get("conditions", []) if one["status"] == "True"}
                gates = {gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])}
                if name not in readied and gates <= true:
                    readied.add(name)
                    status["conditions"] = [{"type": "Ready", "status": "True"}]
                if status:
                    path = f"/api/v1/namespaces/{name}/status"
                    tasks.create_task(self.cluster.write("PATCH", path, {"status": status}, STRATEGIC))

    async def beat(self) -> None:
        while True:
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now}
            await self.cluster.write("PATCH", f"{NODE}/status", {"status": {"conditions": [ready]}}, STRATEGIC)
            await asyncio.sleep(10)

    async def answer(self, request: web.BaseRequest) -> web.Response:
        model = self.model_at.get(request.transport.get_extra_info("sockname")[0]) if request.transport else None
        await request.read()
        if model in self.hanging:
            await asyncio.sleep(60)
        if request.method == "GET":
            return web.json_response({"data": [{"id": model}]})
        choice = {"index": 0, "text": "Yes it is", "message": {"content": "Yes it is"}, "finish_reason": "length"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 2, "completion_tokens": 3}})
