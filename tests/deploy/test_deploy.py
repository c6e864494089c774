import json
import math
import os
import re
import socket
import subprocess

import pytest
import yaml

import gazette
from examples.word_count.app import Word, WordCount, words
from gazette.cli.serve import serve
from scripts.local_cluster import ROOT, LocalCluster
from tests.support.consumers import http_get
from tests.support.ports import free_port
from tests.support.servers import find_program
from tests.support.waiting import DEADLINE

DEPLOY = ROOT / "deploy"


def tool(name):
    return find_program(name) or pytest.skip(f"{name} is not installed; `make test` tries to")


def output_of(tmp_path, *command):
    """Of a program that is given no engine and no cluster to talk to."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{refusing.getsockname()[1]}"
        env = {"HOME": str(tmp_path), "DOCKER_HOST": nowhere, "KUBERNETES_MASTER": nowhere}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_compose_accepts_the_file_and_reads_it_as_we_do(tmp_path):
    command = [tool("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    services = json.loads(output_of(tmp_path, *command))["services"]
    ours = LocalCluster(tmp_path).services
    for key in ("command", "environment"):
        assert {n: s.get(key) for n, s in services.items()} == {
            n: s.get(key) for n, s in ours.items()
        }
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize("base", ["broker", "consumer"])
def test_kustomize_builds_each_base_and_its_parts_refer_to_each_other(tmp_path, base):
    parts = built(tmp_path, base)
    pod = parts["Deployment"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert parts["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert parts["PodDisruptionBudget"]["spec"]["selector"] == {
        "matchLabels": pod["metadata"]["labels"]
    }
    assert container["envFrom"][0]["configMapRef"]["name"] == parts["ConfigMap"]["metadata"]["name"]
    assert f"--{base}.port={container['ports'][0]['containerPort']}" in container["command"]


def built(tmp_path, name):
    text = output_of(tmp_path, tool("kubectl"), "kustomize", DEPLOY / "kustomize" / name)
    return {part["kind"]: part for part in yaml.safe_load_all(text)}


@pytest.mark.parametrize("base", ["broker", "consumer"])
def test_pods_can_be_placed_on_any_node_that_is_left(tmp_path, base):
    pod = built(tmp_path, base)["Deployment"]["spec"]["template"]["spec"]
    (spread,) = pod["topologySpreadConstraints"]
    assert (spread["whenUnsatisfiable"], spread["nodeTaintsPolicy"]) == ("ScheduleAnyway", "Honor")
    assert "requiredDuringScheduling" not in json.dumps(pod)


@pytest.mark.parametrize("zones", [2, 3])
def test_enough_brokers_outlive_the_loss_of_a_zone(tmp_path, zones):
    parts = built(tmp_path, "broker")
    brokers = parts["Deployment"]["spec"]["replicas"]
    replication = int(parts["ConfigMap"]["data"]["BROKER_DEFAULT_REPLICATION"])
    assert brokers - math.ceil(brokers / zones) >= replication


def test_the_overlay_gives_each_broker_a_volume(tmp_path):
    parts = built(tmp_path, "broker-with-disks")
    assert set(parts) == {"ConfigMap", "PodDisruptionBudget", "Service", "StatefulSet"}
    brokers = parts["StatefulSet"]["spec"]
    assert ("strategy" in brokers, brokers["podManagementPolicy"]) == (False, "Parallel")
    (container,) = brokers["template"]["spec"]["containers"]
    assert container["envFrom"][0]["configMapRef"]["name"] == parts["ConfigMap"]["metadata"]["name"]
    (claim,) = brokers["volumeClaimTemplates"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    flags = serve.make_context("serve", container["command"][2:]).params
    assert os.path.dirname(flags["broker_dir"]) == mounts[claim["metadata"]["name"]]


def test_the_image_copies_what_exists_and_no_stage_that_runs_is_root():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    admitted = re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text())
    copied = " ".join(re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", dockerfile)).split()
    assert sorted(copied) == sorted(admitted)
    assert [path for path in copied if not (ROOT / path).exists()] == []
    stages = dict(re.findall(r"(?ms)^FROM \S+ AS (\w+)(.*?)(?=^FROM|\Z)", dockerfile))
    assert all(re.search(r"(?m)^USER [1-9]", stages[name]) for name in ("etcd", "gazette"))


def start_pod(cluster, base, name, overlay, zone="zone-k"):
    """Run a base's container, filling in its variables as Kubernetes would. Returns its address."""
    folder = DEPLOY / "kustomize" / base
    pod = yaml.safe_load((folder / "deployment.yaml").read_text())["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (config,) = yaml.safe_load((folder / "kustomization.yaml").read_text())["configMapGenerator"]
    fields = {
        "metadata.name": name,
        "status.podIP": "127.0.0.1",
        "metadata.labels['topology.kubernetes.io/zone']": zone,
    }
    variables = dict(literal.split("=", 1) for literal in config["literals"]) | overlay
    variables |= {
        v["name"]: fields[v["valueFrom"]["fieldRef"]["fieldPath"]] for v in container["env"]
    }
    # A pod has a network of its own, where this port is free.
    port, own = container["ports"][0]["containerPort"], str(free_port())
    command = [
        re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word.replace(str(port), own))
        for word in container["command"]
    ]
    cluster.launch(name, command, variables, ROOT)
    address = cluster.localize(f"http://127.0.0.1:{own}")
    return address, container["readinessProbe"]["httpGet"]["path"]


@pytest.mark.long
def test_the_very_command_lines_make_a_cluster_that_counts_and_stops_cleanly(tmp_path, monkeypatch):
    folders = [os.path.dirname(tool(name)) for name in ("etcd", "weed")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))
    with LocalCluster(tmp_path, lambda _: free_port()) as cluster:
        cluster.start()
        settings = cluster.services["broker-a"]["environment"]
        overlay = {
            k: v
            for k, v in settings.items()
            if k.startswith("AWS_") or k.endswith(("_STORE", "BROKER_ADDRESS"))
        }
        pods = {
            base: start_pod(cluster, base, f"pod-{base}", overlay)
            for base in ("broker", "consumer")
        }
        pods["zoneless"] = start_pod(cluster, "broker", "pod-zoneless", overlay, zone="")
        for base, (address, probe) in pods.items():
            cluster.wait_ready(f"pod-{base}", address + probe)
        assert http_get(cluster.localize("http://s3:8333/fragments/ready"))[0] == 403

        with gazette.Client(pods["broker"][0], consumer=pods["consumer"][0]) as client:
            position = client.publish(
                words, [Word(word) for word in ["to", "be", "or", "not", "to", "be"]]
            )
            assert client.query(WordCount.count, word="be", after=position) == 2
        for name in ("pod-consumer", "pod-broker", "pod-zoneless"):
            cluster.processes[name].terminate()
            assert cluster.processes[name].wait(DEADLINE) == 0, cluster.log_of(name).read_text()

        broker, consumer = map(cluster.address_of, ("broker-b", "word-count-b"))
        with gazette.Client(broker, consumer=consumer) as client:
            position = client.publish(words, [Word("be")])
            assert client.query(WordCount.count, word="be", after=position) == 3
        cluster.stop()
        ours = [n for n, service in cluster.services.items() if service["command"][0] == "gazette"]
        assert {name: cluster.processes[name].poll() for name in ours} == dict.fromkeys(ours, 0)
