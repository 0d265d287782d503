"""Runs ostler's autoscaler and the peers' on every scenario, and draws misses against GPU time.

TRACES is a folder with azure-conversation.csv, mooncake-conversation.jsonl and servegen-large-rate.csv; see
docs/measurements.md. The peers' results are kept in OUT, so delete it after a change to anything but the autoscaler.
"""

import argparse
import csv
import json
import math
import os
import random
import statistics
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from scatter import page

LARGE = "--profile llama2-70b-h100x4 --ttft 2s --tpot 100ms"
SMALL = "--profile llama3-8b-h100 --ttft 500ms --tpot 25ms"
PEERS = ["hpa", "knative", "aibrix", "kubeai", "llm-d"]
# Multiples of a scenario's usual requests for each replica.
SWEEP = [0.55, 0.7, 0.85, 1.0, 1.2, 1.5]
LLM_D_SWEEP = [0.55, 0.7, 0.8, 0.9, 1.0, 1.2]
ADMISSIONS = {"on": "", "off": "--no-target-admission"}
FEWEST_MISSES = 1e-4


@dataclass(frozen=True)
class Scenario:
    name: str
    flags: str
    usual_requests: float = 42
    is_day: bool = False
    is_large: bool = False
    has_peers: bool = True


class Result(NamedTuple):
    replicas: float
    misses: float


def write_csv(path: Path, header: str, rows: list[tuple[float, ...]]) -> Path:
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def scenarios(traces: Path, out: Path, week: int) -> list[Scenario]:
    chat, days = traces / "azure-conversation.csv", traces / "servegen-large-rate.csv"
    with days.open() as file:
        rates = [(float(second), float(rate)) for second, rate in list(csv.reader(file))[1:]]

    def curve(name: str, points: list[tuple[float, ...]]) -> Path:
        return write_csv(out / f"{name}.csv", "seconds,requests_per_second", points)

    # Medians of 1,500 and 13 tokens, as in Azure's code completion trace.
    draw = random.Random(0).lognormvariate
    lengths = [(0, min(7400, 1 + int(draw(7.31, 0.85))), min(2000, 1 + int(draw(2.53, 1.2)))) for _ in range(20000)]
    code = write_csv(out / "code.csv", "TIMESTAMP,ContextTokens,GeneratedTokens", lengths)
    steps = curve("steps", [(second + later, rate) for second, rate in rates for later in (0, 599)])
    convex = out / "convex.yaml"
    table = {batch: round(0.27 * batch * (0.4 + 0.6 * (batch / 40) ** 2), 2) for batch in range(8, 129, 8)}
    convex.write_text(
        "version: 1\ngpus: 4\nstepMs: 29\ndecodeMsPerSequence: 5\nprefillMsPerToken: 0.11\nmaxPrefillTokens: 2048\n"
        f"maxSequences: 128\nkvTokens: 518000\nstartupSeconds: 120\ndecodeMsByBatch: {table}\n"
    )

    def day(number: int, peak: float, replicas: int, startup: int, lengths: Path = chat, shape: Path = days) -> str:
        first = (number - 1 + 7 * (week - 1)) * 144
        that_day = [rate for _, rate in rates[first : first + 144]]
        start = math.ceil(replicas * that_day[0] / max(that_day))
        return (
            f"--rate-curve {shape} --start {first * 600}s --duration 1d --peak {peak} --trace {lengths} "
            f"--startup {startup} --replicas {start}"
        )

    def shape(name: str, start: int, startup: int, points: list[tuple[float, ...]]) -> Scenario:
        flags = f"--rate-curve {curve(name, points)} --duration {points[-1][0]}s --trace {chat}"
        return Scenario(name, f"{LARGE} {flags} --startup {startup} --replicas {start}")

    burst = [(0, 0), (1, 20), (240, 20), (241, 0)]
    bursts = [(start + second, rate) for start in range(0, 14400, 900) for second, rate in burst] + [(14400, 0)]
    mooncake = traces / "mooncake-conversation.jsonl"
    flawed = {"is_day": True, "has_peers": False}
    return [
        Scenario("chat-3", f"{LARGE} {day(6, 9, 3, 120)}", is_day=True),
        Scenario("chat-10", f"{LARGE} {day(1, 32, 10, 120)}", is_day=True, is_large=True),
        Scenario("chat-10-start-30s", f"{LARGE} {day(4, 32, 10, 30)}", is_day=True, is_large=True),
        Scenario("chat-10-start-300s", f"{LARGE} {day(7, 32, 10, 300)}", is_day=True, is_large=True),
        Scenario("chat-10-steps", f"{LARGE} {day(5, 32, 10, 120, shape=steps)}", is_day=True, is_large=True),
        Scenario("chat-40", f"{LARGE} {day(2, 128, 40, 120)}", is_day=True, is_large=True),
        Scenario("small-3", f"{SMALL} {day(5, 36, 3, 30)}", is_day=True),
        Scenario("code-10", f"{LARGE} {day(3, 14, 10, 120, code)}", 2.4, is_day=True, is_large=True),
        Scenario("azure-hour", f"{LARGE} --trace {chat} --multiply 5 --startup 120 --replicas 8"),
        Scenario("mooncake-hour", f"{SMALL} --trace {mooncake} --multiply 3 --startup 120 --replicas 8", 6),
        shape("step", 3, 120, [(0, 7), (1800, 7), (1801, 35), (5400, 35), (5401, 7), (7200, 7)]),
        shape("ramp", 2, 120, [(0, 4), (600, 4), (3600, 40), (4200, 40), (7200, 4)]),
        shape("bursts", 7, 120, bursts),
        Scenario("convex", f"--profile {convex} --ttft 2s --tpot 100ms {day(1, 32, 10, 120)}", **flawed),
        Scenario("noise", f"{LARGE} {day(1, 32, 10, 120)} --noise 0.2", **flawed),
        Scenario("slow-replica", f"{LARGE} {day(1, 32, 10, 120)} --slow-replica 2", **flawed),
        Scenario(
            "all-flaws",
            f"--profile {convex} --ttft 2s --tpot 100ms {day(1, 32, 10, 120)} --noise 0.2 --slow-replica 2",
            **flawed,
        ),
        Scenario("whole-answers", f"{LARGE} {day(1, 32, 10, 120)} --no-stream", **flawed),
    ]


def settings(peer: str, scenario: Scenario) -> list[float]:
    if peer == "llm-d":
        return LLM_D_SWEEP
    # Knative aims at 0.7 of its target.
    usual = scenario.usual_requests / (0.7 if peer == "knative" else 1)
    return [round(usual * times, 2) for times in SWEEP] + ([100] if peer in ("knative", "kubeai") else [])


def simulate(ostler: str, flags: str, kept: Path | None) -> Result:
    if kept and kept.exists():
        return Result(*json.loads(kept.read_text()))
    # One gateway gives the same figures as two, in half the time.
    command = [ostler, "simulate", *flags.split(), "--gateways", "1", "--max", "200", "--json", "-"]
    summary = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["scaling_summary"]
    result = Result(summary["mean_replicas"], 1 - summary["attainment"])
    if kept:
        kept.write_text(json.dumps(result))
    return result


def bracket(targets: list[float], run: Callable[[float], Result], replicas: float, most: float) -> list[Result]:
    """From the middle of `targets` on, until one costs `replicas` or less and one more than `most`, or none is left."""
    middle = 3
    found = {middle: run(targets[middle])}
    for place in range(middle + 1, len(targets)):
        if min(found.values()).replicas > replicas:
            found[place] = run(targets[place])
    for place in reversed(range(middle)):
        # A setting that is too loose can cost more than a tighter one.
        if found[place + 1].replicas > most and found[place + 1] != min(found.values()):
            break
        found[place] = run(targets[place])
    return [found[place] for place in sorted(found)]


def misses_within(results: list[Result], replicas: float) -> float:
    """The fewest that any setting has on that many replicas or fewer, counting those between two that were run.

    If none is that cheap, those of the cheapest, which is a lower bound.
    """
    logs = sorted((result.replicas, math.log(max(result.misses, FEWEST_MISSES))) for result in results)
    best = [point for point in logs if all(point[1] <= other[1] for other in logs if other[0] < point[0])]
    found = [misses for count, misses in best if count <= replicas]
    found += [a + (b - a) * (replicas - x) / (y - x) for (x, a), (y, b) in pairwise(best) if x <= replicas < y]
    return math.exp(min(found, default=logs[0][1]))


def beats(one: Result, other: Result) -> bool:
    return one.replicas < other.replicas and max(one.misses, FEWEST_MISSES) < other.misses


def report(chosen: list[Scenario], peers: list[str], results: dict[tuple[str, str, str], list[Result]]) -> None:
    for admission in sorted({key[1] for key in results}, reverse=True):
        print(
            f"\nAdmission by target {admission}. A peer's cell is its misses over ostler's; > if even its cheapest costs more.\n"
        )
        print("| scenario | replicas | misses |", *(f"{peer} |" for peer in peers))
        print("| --- | --: | --: |" + " --: |" * len(peers))
        ratios: dict[str, list[float]] = {peer: [] for peer in peers}
        for scenario in chosen:
            [ours] = results[scenario.name, admission, "ostler"]
            cells = []
            for peer in peers if scenario.has_peers else []:
                theirs = results[scenario.name, admission, peer]
                ratios[peer].append(misses_within(theirs, ours.replicas) / max(ours.misses, FEWEST_MISSES))
                cells.append(f"{'>' * (min(theirs).replicas > ours.replicas)}{ratios[peer][-1]:.1f} |")
            print(f"| {scenario.name} | {ours.replicas:.2f} | {ours.misses:.2%} |", *cells)
        print(
            "| geometric mean | | |",
            *(f"{statistics.geometric_mean(of):.1f} |" if of else "- |" for of in ratios.values()),
        )
        ahead = {
            f"{policy} on {name}"
            for (name, mode, policy), theirs in results.items()
            if mode == admission and any(beats(one, results[name, mode, "ostler"][0]) for one in theirs)
        }
        print("\nBetter on both counts:", ", ".join(sorted(ahead)) or "none")
        if "llm-d" in peers and (large := [scenario.name for scenario in chosen if scenario.is_large]):
            shares = [
                results[name, admission, "ostler"][0].replicas / results[name, admission, "llm-d"][0].replicas
                for name in large
            ]
            print(
                f"\nGPU time against llm-d as shipped, on {len(large)} large days: {statistics.geometric_mean(shares):.1%}"
            )
    gains = []
    for peer in peers:
        pairs = [(results.get((one.name, "on", "ostler")), results.get((one.name, "off", peer))) for one in chosen]
        found = [(ours[0], theirs) for ours, theirs in pairs if ours and theirs]
        if of := [misses_within(theirs, ours.replicas) / max(ours.misses, FEWEST_MISSES) for ours, theirs in found]:
            gains.append(f"{peer} {statistics.geometric_mean(of):.1f}")
    print("\nWhole system, ostler with admission and the peers without:", ", ".join(gains))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ostler", help="a release build")
    parser.add_argument("traces", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--week", type=int, choices=[1, 2], default=2, help="develop on 1, and report on 2")
    parser.add_argument("--only", nargs="+", metavar="SCENARIO")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--admission", nargs="+", choices=ADMISSIONS, default=list(ADMISSIONS))
    parser.add_argument("--bracket", action="store_true", help="run only a peer's settings near ostler's GPU time")
    options = parser.parse_args()
    out = options.out / f"week-{options.week}"
    (out / "kept").mkdir(parents=True, exist_ok=True)
    chosen = [one for one in scenarios(options.traces, out, options.week) if one.name in (options.only or [one.name])]

    def compare(scenario: Scenario, admission: str) -> dict[tuple[str, str, str], list[Result]]:
        flags = f"{scenario.flags} {ADMISSIONS[admission]} --policy"
        ours = own_runs[scenario.name, admission].result()
        # The whole system's gain compares these peers with ostler's other run too.
        most = max(own_runs[scenario.name, either].result().replicas for either in options.admission)
        found = {(scenario.name, admission, "ostler"): [ours]}
        for peer in options.peers if scenario.has_peers else []:

            def run(target: float, peer: str = peer) -> Result:
                kept = out / "kept" / f"{scenario.name} {admission} {peer} {target}"
                return simulate(options.ostler, f"{flags} {peer} --policy-target {target}", kept)

            targets = settings(peer, scenario)
            shipped = [run(targets[0])] if peer == "llm-d" and scenario.is_large else []
            swept = bracket(targets, run, ours.replicas, most) if options.bracket else list(map(run, targets))
            found[scenario.name, admission, peer] = list(dict.fromkeys(shipped + swept))
        return found

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        own_runs = {
            (one.name, admission): pool.submit(simulate, options.ostler, f"{one.flags} {flag} --policy ostler", None)
            for one in chosen
            for admission, flag in ADMISSIONS.items()
            if admission in options.admission
        }
        runs = [pool.submit(compare, scenario, admission) for scenario in chosen for admission in options.admission]
        results = {key: of for run in runs for key, of in run.result().items()}
    report(chosen, options.peers, results)
    charts: dict[str, dict[str, list[Result]]] = {}
    for (name, admission, policy), of in results.items():
        charts.setdefault(f"{name}, admission {admission}", {})[policy] = of
    (out / "scaling.html").write_text(page({title: lines for title, lines in charts.items() if len(lines) > 1}))
    print(f"\nThe charts are in {out / 'scaling.html'}")


if __name__ == "__main__":
    main()
