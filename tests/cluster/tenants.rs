//! Who reaches what.

use serde_json::json;

use crate::eventually;
use crate::harness::*;
use crate::support::*;

#[tokio::test]
async fn another_namespaces_model_cannot_be_reached_listed_or_impersonated() {
    let secret = Model::serving("blue/secret", "aliases: [private]").await;
    let impostor =
        Model::serving("red/impostor", "aliases: [secret, blue/secret, common], default: true").await;
    let _shared = Model::serving("default/common", "args: [--record]").await;
    let gateway = gateway().await;
    let (blue, red) =
        (gateway.with_key(&key("app -n blue").await), gateway.with_key(&key("app -n red").await));
    let served_by = async |api: &Api, name: &str| api.chat(name, 1).await.json()["model"].take();
    for (api, name, want) in [
        (&blue, "secret", "secret"),
        (&blue, "blue/secret", "secret"),
        (&gateway, "blue/secret", "secret"),
        (&blue, "common", "common"),
        (&red, "blue/secret", "impostor"),
        (&red, "default/common", "common"),
        (&red, "", "impostor"),
    ] {
        assert_eq!(served_by(api, name).await, want, "{name}");
    }
    let unknown = red.chat("blue/private", 1).await;
    unknown.assert_error(404, "no model");
    assert_eq!(unknown.text.matches("private").count(), 1, "{unknown:?}");
    assert!(!red.get("/catalog").await.text.contains("private"));
    assert!(!blue.model_names().await.join(" ").contains("impostor"));
    Api::new(&gateway.url).chat("common", 1).await.assert_error(401, "Send an API key");

    // Knowing the hash of blue's key, red gains nothing by storing it.
    let hash = kubectl("-n blue get apikey app -o jsonpath={.spec.sha256}").await;
    let copy = json!({"apiVersion": "ostler.dev/v1alpha1", "kind": "ApiKey", "metadata": {"name": "copy", "namespace": "red"}, "spec": {"sha256": hash}});
    apply(&copy.to_string()).await;
    assert_eq!(served_by(&blue, "secret").await, "secret");

    // Nor can a neighbour call the engine, even with its own engine's key.
    let own_key =
        impostor.kubectl("get secrets -o go-template={{range.items}}{{.data.key|base64decode}}{{end}}").await;
    assert_eq!(impostor.engine().await.with_key(&own_key).chat("impostor", 1).await.status, 200);
    assert_eq!(secret.engine().await.with_key(&own_key).chat("secret", 1).await.status, 401);
    for pod in component("gateway").await {
        assert_eq!(at(&pod, 9090).with_key(gateway.key.as_ref().unwrap()).get("/load").await.status, 401);
    }
}

#[tokio::test]
async fn an_alias_is_split_by_weight_and_leaves_out_a_model_that_is_off_or_has_never_served() {
    let (large, small) = tokio::join!(
        Model::serving("split/large", "aliases: [chat], trafficWeight: 80, args: [--ttft, 0s]"),
        Model::serving("split/small", "aliases: [chat], trafficWeight: 20, args: [--ttft, 0s]"),
    );
    let gateway = gateway().await;
    let to_small = async |count| {
        let mut hits = 0;
        for _ in 0..count {
            hits += u32::from(gateway.chat("split/chat", 1).await.json()["model"] == *small.name);
        }
        hits
    };
    let nowhere = "aliases: [chat], trafficWeight: 9999, nodeSelector: {absent: node}";
    let unproven = Model::mock("split/unproven", nowhere).await;
    eventually!(20, status = unproven.status().await, status["phase"] == "Pending");
    let hits = to_small(400).await;
    assert!((45..=115).contains(&hits), "{hits} of 400");
    large.patch(json!({"replicas": 0})).await;
    eventually!(5, entry = gateway.catalog(&large.id).await, entry["state"] == "off");
    assert_eq!(to_small(20).await, 20);
}

#[tokio::test]
async fn a_tenants_keys_share_its_caps() {
    let model = Model::serving("humble/shared", "maxConcurrency: 1").await;
    let first = each_gateway(&default_key().await).await.remove(0);
    let (boastful, plain) =
        (first.with_key(&key("a -n humble --priority 50").await), first.with_key(&key("b -n humble").await));
    let urgent = first.with_key(&key("urgent -n ostler --priority 1").await);
    let _running = plain.stream_in_background("shared", 300);
    eventually!(5, entry = first.catalog(&model.id).await, entry["processing"] == 1);
    let waiting = boastful.stream_in_background("shared", 200);
    eventually!(5, entry = first.catalog(&model.id).await, entry["queued"] == 1);
    assert_eq!(urgent.chat(&model.id, 1).await.status, 200);
    assert!(!waiting.is_finished(), "the capped key went first");

    for api in [&plain, &boastful, &plain] {
        assert_eq!(api.chat("shared", 1).await.status, 200);
    }
    boastful
        .chat("shared", 1)
        .await
        .assert_error(429, "The namespace `humble` has reached its limit of 5 requests a minute");
    assert!(
        run(env!("CARGO_BIN_EXE_ostler"), "key list -A")
            .await
            .lines()
            .any(|row| row.split_whitespace().take(4).eq(["humble", "a", "*", "50"]))
    );
}

/// The test cluster does not enforce a NetworkPolicy, so only its shape is checked.
#[tokio::test]
async fn a_tenant_gets_no_privileged_pod_and_its_engines_a_network_policy() {
    let model = Model::mock(
        "fenced/root",
        "podTemplate: {spec: {hostNetwork: true, volumes: [{name: h, hostPath: {path: /}}]}}",
    )
    .await;
    eventually!(20, status = model.status().await, says(&status, "Failed", "violates PodSecurity"));
    let path = "/apis/networking.k8s.io/v1/namespaces/fenced/networkpolicies";
    let policies = eventually!(10, all = list(path).await, all.len() == 1);
    let named = |name| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [name]}]});
    let engines = json!({"matchExpressions": [{"key": "ostler.dev/model", "operator": "Exists"}]});
    let ostler = json!({"namespaceSelector": named("ostler"), "podSelector": {"matchLabels": {"app.kubernetes.io/name": "ostler"}}});
    let scrapes = json!({"from": [{"namespaceSelector": named("monitoring")}], "ports": [{"port": "http", "protocol": "TCP"}]});
    let want =
        json!({"podSelector": engines, "policyTypes": ["Ingress"], "ingress": [{"from": [ostler]}, scrapes]});
    assert_eq!(policies[0]["spec"], want);
    model.patch(json!({"replicas": 0})).await;
    for change in [r#"patch --type=merge -p {"spec":{"ingress":[{}]}}"#, "delete"] {
        model.kubectl(&format!("{change} networkpolicy/{}", name(&policies[0]))).await;
        eventually!(20, all = list(path).await, all.len() == 1 && all[0]["spec"] == want);
    }

    let split = Model::mock("fenced/split", "replicas: 0, prefill: {}").await;
    let own = json!({"matchLabels": {"ostler.dev/model": "split"}});
    let meeting = json!({"podSelector": own, "policyTypes": ["Ingress"], "ingress": [{"from": [ostler, {"podSelector": own}]}]});
    let both = eventually!(20, all = list(path).await, all.len() == 2);
    assert_eq!([&both[0]["spec"], &both[1]["spec"]], [&want, &meeting]);
    // The namespace's policy outlasts the model for which it was made, but not the last one.
    model.kubectl("delete md root").await;
    tokio::time::sleep(seconds(6.0)).await;
    assert_eq!(list(path).await[0]["metadata"]["uid"], both[0]["metadata"]["uid"]);
    split.kubectl("delete md split").await;
    eventually!(30, all = list(path).await, all.is_empty());
}

#[tokio::test]
async fn a_pod_that_poses_as_a_gateway_is_not_listened_to_and_cannot_listen() {
    let labels = "labels: {app.kubernetes.io/name: ostler, app.kubernetes.io/component: gateway}";
    let spec = format!(
        "podTemplate: {{metadata: {{{labels}}}, spec: {{containers: [{{name: engine, ports: [{{name: admin, containerPort: 9790}}]}}]}}}}"
    );
    let model = Model::serving("posing/gateway", &spec).await;
    // A reader would try its admin port four times a second, and each try would linger in this table.
    let pod = &model.pods().await[0];
    let id =
        string(&pod["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://");
    let sockets = std::fs::read_to_string(format!("/proc/{}/net/tcp", process_of(id).await)).unwrap();
    assert_eq!(sockets.matches(&format!(":{:04X} ", 9790)).count(), 1, "{sockets}");
    for gateway in component("gateway").await {
        assert_eq!(at(&gateway, 9090).with_key(&default_key().await).get("/load").await.status, 401);
    }
}
