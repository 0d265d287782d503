//! The autoscaler and admission by target, through `ostler simulate`. benches/scaling.py has the long runs.

use serde_json::Value;

use crate::support::*;

const CHAT: &str = "--profile llama2-70b-h100x4 --input-tokens 100-2200 --output-tokens 20-400 --gateways 1";
const TARGETS: &str = "--ttft 2s --tpot 100ms";

/// `rates` is the rows of a rate curve. Returns the scaling summary, each change's time and count, and the notes.
async fn simulate(rates: &str, arguments: &str) -> (Value, Vec<(f64, u64)>, String) {
    let folder = tempfile::tempdir().unwrap();
    let [curve, decisions] =
        ["curve", "decisions"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&curve, format!("seconds,requests_per_second {rates}").replace(' ', "\n")).unwrap();
    let end = rates.rsplit(' ').next().unwrap().split(',').next().unwrap();
    let command = format!(
        "simulate --rate-curve {curve} --duration {end}s --decisions {decisions} --json - {arguments}"
    );
    let output = ostler(&command).output().await.unwrap();
    let mut summary: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output.stderr)));
    let changes = std::fs::read_to_string(decisions).unwrap();
    let changes = changes.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let changes = changes.map(|change| (change["time"].as_f64().unwrap(), change["to"].as_u64().unwrap()));
    (summary["scaling_summary"].take(), changes.collect(), text(&output.stderr))
}

fn highest(changes: &[(f64, u64)], until: f64) -> u64 {
    changes.iter().filter(|(at, _)| *at <= until).map(|(_, count)| *count).max().unwrap()
}

#[tokio::test]
async fn a_fivefold_step_is_met_within_ten_seconds_and_then_the_count_stands_still() {
    let (_, changes, _) =
        simulate("0,5 600,5 601,25 2000,25", &format!("{CHAT} {TARGETS} --policy ostler --replicas 2")).await;
    let settled = changes.iter().rfind(|(at, _)| *at < 2000.0).unwrap().1;
    println!("{changes:?}");
    assert!(
        highest(&changes, 611.0) >= settled && highest(&changes, 2000.0) * 4 <= settled * 5,
        "{changes:?}"
    );
    assert!(changes.iter().filter(|(at, _)| (1100.0..2000.0).contains(at)).count() <= 1, "{changes:?}");
}

#[tokio::test]
async fn an_overload_makes_a_few_late_and_not_all() {
    let attainment = async |more: &str| {
        let arguments = format!("{CHAT} {TARGETS} --replicas 2 {more}");
        simulate("0,5 200,5 201,9.5 500,9.5", &arguments).await.0["attainment"].as_f64().unwrap()
    };
    let (with, without) = (attainment("").await, attainment("--no-target-admission").await);
    println!("{with} with admission by target, {without} without");
    assert!(with > 0.75 && without < 0.4);
}

#[tokio::test]
async fn a_target_that_cannot_be_met_is_named_and_buys_no_replicas() {
    for (targets, named) in [("--tpot 20ms", "meets targets.tpot"), ("--ttft 20ms", "Raise targets.ttft")] {
        let (_, changes, notes) = simulate("0,8 600,8", &format!("{CHAT} {targets}")).await;
        assert!(highest(&changes, 600.0) <= 6 && notes.contains(named), "{changes:?} {notes}");
    }
}

#[tokio::test]
async fn whole_answers_scale_too() {
    let short = "--profile llama3-8b-h100 --input-tokens 500-5000 --output-tokens 1 --latency 1s";
    for (traffic, rates, most) in
        [(short, "0,20 100,20 700,40", 4.5), (&format!("{CHAT} {TARGETS}"), "0,5 300,5 1200,15", 5.0)]
    {
        let (summary, changes, _) =
            simulate(rates, &format!("{traffic} --no-stream --policy ostler --replicas 2 --startup 30"))
                .await;
        let is_good =
            summary["attainment"].as_f64() > Some(0.99) && summary["mean_replicas"].as_f64() < Some(most);
        assert!(is_good && highest(&changes, 1e9) >= 4, "{summary} {changes:?}");
    }
}

#[tokio::test]
async fn even_pacing_and_fixed_clients_neither_flap_nor_run_to_max() {
    let (even, changes, _) = simulate(
        "0,10 1200,10",
        &format!("--profile llama2-70b-h100x4 {TARGETS} --burstiness 0.05 --policy ostler --replicas 2"),
    )
    .await;
    assert!(even["attainment"] == 1.0 && changes.len() <= 3, "{even} {changes:?}");
    for (load, least, most) in [
        ("--concurrency 200", 1.5, 6.0),
        ("--concurrency 64 --output-tokens 1 --no-stream --latency 1s", 3.0, 8.0),
    ] {
        let output = ostler(&format!(
            "simulate --profile llama2-70b-h100x4 --startup 20 --duration 200s --json - {load}"
        ))
        .output()
        .await;
        let summary: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        assert!(
            (least..most).contains(&summary["scaling_summary"]["mean_replicas"].as_f64().unwrap()),
            "{load}: {summary}"
        );
    }
}
