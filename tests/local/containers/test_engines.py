"""Real engines. The tests that ask for `any_desk` run with podman, rootless podman and Docker."""

import re
import signal
import socket
import stat
import sys
import urllib.request
from functools import partial
from pathlib import Path

import pytest

from tests import examples
from tests.builders import job, secret
from tests.harness import CHECKOUT, images, services
from tests.harness.daemons import free_port
from tests.harness.image_registry import PASSWORD, USER, ImageRegistry
from tests.harness.waiting import eventually
from tests.local.containers.desk import APP, AS_APP, BUSYBOX, PYTHON, once, read_until

CLAIM = {"name": "claim", "persistentVolumeClaim": {"claimName": "work"}}
ON_CLAIM = {"pod": {"volumes": [CLAIM]}, "volumeMounts": [{"name": "claim", "mountPath": "/work"}]}
WAITS = "echo up; exec sleep 600"


def command_lines(user):
    return user.run("sh", "-c", "cat /proc/[0-9]*/cmdline", check=False).stdout


def owners_in(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


def test_a_pod_is_what_its_spec_says(any_desk):
    script = """
        echo "user $(id -u):$(id -g) in $PWD on $(hostname) at $POD_IP"
        hostname -i
        pidof httpd > /dev/null && echo sees the sidecar
        echo "shm $(df -k /dev/shm | awk 'END { print $2 }')"
        echo "files $(cat /etc/app.conf) $(cat /from-init/note) $(cat /keys/token) $(cat /keys/nested/*)"
        touch /keys/new 2>&1
        touch /tmp/new 2>&1
        echo "sidecar says $(wget -q -O - localhost:81/weights)"
        [ "$PEM" = "$(printf 'line one\\nline two')" ] && [ "$TOKEN" = ' hunter2 #"' ] && echo secrets whole
    """
    pod = {
        "securityContext": {"runAsUser": 4321, "runAsGroup": 55},
        "shareProcessNamespace": True,
        "initContainers": [
            {
                "name": "prepare",
                "image": AS_APP,
                "command": ["sh", "-c", "mkdir /shared/part && echo prepared > /shared/part/note"],
                "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
            },
            {
                "name": "sidecar",
                "image": BUSYBOX,
                "restartPolicy": "Always",
                "command": ["sh", "-c", "sleep 1; exec httpd -f -p 81 -h /models"],
                "startupProbe": {"httpGet": {"port": 81, "path": "/weights"}, "failureThreshold": 30},
            },
        ],
        "volumes": [
            {"name": "shared", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "200Mi"}},
            {"name": "config", "configMap": {"name": "config"}},
            {"name": "keys", "secret": {"secretName": "keys"}},
        ],
    }
    mounts = [
        {"name": "shared", "mountPath": "/from-init", "subPath": "part"},
        {"name": "shm", "mountPath": "/dev/shm"},
        {"name": "config", "mountPath": "/etc/app.conf", "subPath": "app.conf"},
        {"name": "keys", "mountPath": "/keys"},
        {"name": "config", "mountPath": "/keys/nested"},
    ]
    env = [
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "odd"}}},
        {"name": "PEM", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "pem"}}},
    ]
    main = once(
        script,
        pod=pod,
        volumeMounts=mounts,
        env=env,
        workingDir="/not/in/the/image",
        securityContext={"readOnlyRootFilesystem": True},
    )
    config = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "config"},
        "data": {"app.conf": "a=1"},
    }
    keys = secret("keys") | {
        "stringData": {"token": "t0k", "odd": ' hunter2 #"', "pem": "line one\nline two"}
    }
    output = any_desk.succeed(job(Master=main), config, keys)
    address = re.search(r"user 4321:55 in /not/in/the/image on job-master-0 at (10\.[\d.]+)\n", output)
    assert address, output
    assert f"] {address[1]}\n" in output
    assert "shm 204800\n" in output
    assert "files a=1 prepared t0k a=1\n" in output
    assert output.count("Read-only file system") == 2
    assert "sidecar says from the image\n" in output
    assert "sees the sidecar\n" in output
    assert "secrets whole\n" in output
    assert owners_in(any_desk.path / ".slipway") == {any_desk.user.uid}


def test_without_a_command_an_engine_runs_the_entry_point(desk):
    manifest = job(Master=once(), Worker=once(args=["--lr", "$(RANK)"]))
    output = desk.succeed(manifest, flags=())
    assert "running in containers, with podman" in output
    assert "[job-master-0] entry point: default\n" in output
    assert "[job-worker-0] entry point: --lr 1\n" in output
    refusal = desk.run(manifest, flags=["--processes"])
    assert (refusal.returncode, "no entry point" in refusal.stderr) == (2, True)


def test_peers_meet_by_name_with_no_port_and_no_secret_on_the_host_and_ctrl_c_leaves_nothing(
    any_desk, user_of
):
    root = user_of("podman")
    # The machine has no route out, so another of its addresses stands for the world.
    root.run("ip", "address", "replace", "192.0.2.1/32", "dev", "lo")
    world = root.start("busybox", "httpd", "-f", "-p", "192.0.2.1:80", "-h", CHECKOUT)
    any_desk.started.append(world)
    eventually(lambda: "192.0.2.1:80" in root.run("ss", "-Hlntu").stdout, what="the server")
    before = root.run("ss", "-Hlntu").stdout
    worker = """
        for name in $MASTER_ADDR $MASTER_ADDR.default.svc job-master-0.default.svc.cluster.local; do
            until wget -q -O /dev/null $name:$MASTER_PORT/weights; do sleep 0.2; done
        done
        wget -q -O - 192.0.2.1/LICENSE | grep -m1 -o "Apache License"
        trap "echo saved; exit" TERM; echo met; sleep 600 & wait
    """
    from_secret = {"envFrom": [{"secretRef": {"name": "keys"}}]}
    master = once("exec httpd -f -p $MASTER_PORT -h /models", ports=[{"containerPort": 80, "hostPort": 8080}])
    keys = secret("keys") | {"stringData": {"ONE": "hunter2", "TWO": "hunter2\nagain"}}
    running = any_desk.start(job(Master=master, Worker=once(worker, **from_secret)), keys)
    assert "Apache License" in read_until(running, "] met")
    assert root.run("ss", "-Hlntu").stdout == before
    commands = command_lines(root)
    assert "--env-file" in commands
    assert "hunter2" not in commands
    assert "] saved" in any_desk.end(running)
    assert running.returncode == 130


@pytest.mark.parametrize("moment", [pytest.param("running in containers", marks=pytest.mark.slow), "] up"])
def test_sigkill_leaves_nothing_and_the_files_are_the_users(any_desk, moment):
    main = once(f"mkdir -m 700 /work/private; touch /work/private/file; {WAITS}", image=AS_APP, **ON_CLAIM)
    main["template"]["spec"]["containers"].append(
        {"name": "beside", "image": BUSYBOX, "command": ["sleep", "600"]}
    )
    running = any_desk.start(job(Master=main, Worker=once("exec sleep 600")))
    read_until(running, moment)
    any_desk.end(running, signal.SIGKILL)
    eventually(lambda: "runpy" not in command_lines(any_desk.user), 90)
    assert any_desk.user.leftovers() == []
    assert owners_in(any_desk.path / ".slipway") == {any_desk.user.uid}
    if moment == "] up":
        assert (any_desk.path / ".slipway/claims/default/work/private/file").exists()


def test_what_any_user_writes_to_a_claim_or_the_folder_belongs_to_the_person(any_desk):
    (any_desk.path / "out").mkdir(mode=0o755)
    (any_desk.path / "train.sh").write_text("echo $(id -u) >> /work/log; mkdir -p out/$1; touch out/$1/model")
    any_desk.hand_over()
    first = job(name="first", Master=once("sh train.sh root", **ON_CLAIM))
    after = {"slipway.dev/after": "PyTorchJob/first"}
    second = job(Master=once("sh -e train.sh app", image=AS_APP, **ON_CLAIM), annotations=after)
    any_desk.succeed(first, second, flags=["--containers", "--workdir", "."])
    assert (any_desk.path / ".slipway/claims/default/work/log").read_text() == f"0\n{APP}\n"
    assert {path.parent.name for path in any_desk.path.glob("out/*/model")} == {"root", "app"}
    for folder in ("out", ".slipway"):
        assert owners_in(any_desk.path / folder) == {any_desk.user.uid}
    assert stat.S_IMODE((any_desk.path / "out").stat().st_mode) == 0o755


def test_a_container_over_its_limit_is_out_of_memory_and_why_says_so(any_desk):
    limits = {"limits": {"memory": "32Mi", "cpu": "500m"}}
    result = any_desk.run(
        job(Master=once("exec dd if=/dev/zero of=/dev/null bs=200M count=1", resources=limits))
    )
    if "has no cgroup for them" in result.stdout + result.stderr:
        assert (any_desk.user.engine, any_desk.user.uid != 0, result.returncode) == ("podman", True, 0)
        return
    assert result.returncode == 1
    assert "out of memory" in result.stdout
    assert "out of memory" in any_desk.slipway("why", "job", "--local").stdout


@pytest.mark.slow
def test_a_program_that_the_image_lacks_is_named(any_desk):
    result = any_desk.run(job(Master=once(command=["python3"])))
    assert result.returncode == 1
    assert "'python3' cannot be started in its image: No such file" in result.stdout


@pytest.mark.slow
def test_an_engine_that_cannot_give_a_gpu_gets_the_remedy(any_desk):
    master = once("true", resources={"limits": {"nvidia.com/gpu": 1}})
    result = any_desk.run(job(Master=master), env={"CUDA_VISIBLE_DEVICES": "999"})
    assert result.returncode == 1
    assert "install NVIDIA's container toolkit" in result.stdout + result.stderr


def get(machine, url):
    return machine.inside(lambda: urllib.request.urlopen(url, timeout=30).read().decode())


def file_server(**container):
    runtime = services.file_runtime(AS_APP)
    runtime["spec"]["containers"][0] |= {
        "command": ["httpd", "-f", "-p", "8080", "-h", "/mnt/models"],
        **container,
    }
    return runtime


def test_a_service_answers_from_its_image_on_loopback_alone(any_desk, user_of, engine_machine):
    model = any_desk.path / "model"
    model.mkdir()
    (model / "config").write_text("shared")
    (model / "weights").write_text("private")
    (model / "weights").chmod(0o600)
    any_desk.hand_over()
    port = free_port()
    predictor = services.model("files", storageUri=f"file://{model}")
    service = services.service(
        "model", annotations={"slipway.dev/local-port": str(port)}, predictor=predictor
    )
    listening = partial(user_of("podman").run, "ss", "-Hlntu")
    before = listening().stdout
    running = any_desk.start(file_server(), service)
    read_until(running, f"http://127.0.0.1:{port}")
    assert get(engine_machine, f"http://127.0.0.1:{port}/config") == "shared"
    assert get(engine_machine, f"http://127.0.0.1:{port}/weights") == "private"
    assert set(re.findall(r"\S+:\d+", listening().stdout)) - set(before.split()) == {f"127.0.0.1:{port}"}
    any_desk.end(running)
    assert (running.returncode, (model / "config").stat().st_nlink) == (0, 1)
    assert stat.S_IMODE((model / "weights").stat().st_mode) == 0o600


@pytest.mark.slow
def test_a_transformer_reaches_two_replicas_through_the_gateway(desk, engine_machine):
    says_its_name = services.container("hostname > /tmp/name; httpd -f -p 8080 -h /tmp", BUSYBOX)
    collects = (
        'until [ "$(sort -u /tmp/names | wc -l)" = 2 ]; do wget -q -O - "http://$3/name" >> /tmp/names;'
        " sleep 0.1; done; httpd -f -p 8080 -h /tmp"
    )
    predictor = {"containers": [says_its_name], "minReplicas": 2, "maxReplicas": 2, "containerConcurrency": 4}
    transformer = {"containers": [services.container(collects, BUSYBOX)]}
    running = desk.start(services.service("model", predictor=predictor, transformer=transformer))
    url = re.search(r"http://127\S+", read_until(running, "Ready: model"))[0]
    assert set(get(engine_machine, f"{url}/names").split()) == {"model-predictor", "model-predictor-2"}


@pytest.mark.slow
def test_a_model_in_an_image_is_served_through_a_transformer(any_desk, engine_machine):
    relay = (
        'until wget -q -O /tmp/index.html "http://$3/weights"; do sleep 0.2; done; httpd -f -p 8080 -h /tmp'
    )
    transformer = {"containers": [services.container(relay, BUSYBOX)]}
    predictor = services.model("files", storageUri=f"oci://{BUSYBOX}")
    running = any_desk.start(
        file_server(), services.service("model", predictor=predictor, transformer=transformer)
    )
    url = re.search(r"http://127\S+", read_until(running, "http://127"))[0]
    assert get(engine_machine, url) == "from the image"


@pytest.mark.slow
@pytest.mark.parametrize("any_desk", ["podman", "rootless_podman"], indirect=True)
def test_a_job_reaches_a_model_on_its_services_port(any_desk):
    asks = "until wget -q -O - http://model-predictor.default.svc/weights; do sleep 0.2; done; echo ' came'"
    predictor = services.model("files", storageUri=f"oci://{BUSYBOX}")
    running = any_desk.start(
        file_server(), services.service("model", predictor=predictor), job(Master=once(asks))
    )
    read_until(running, "from the image came")
    any_desk.end(running, signal.SIGKILL)
    eventually(lambda: not any_desk.user.leftovers() and "forwarder" not in command_lines(any_desk.user))


@pytest.mark.slow
@pytest.mark.parametrize("any_desk", ["rootless_podman"], indirect=True)
def test_without_root_an_image_with_no_shell_is_probed_and_private_files_are_copied(any_desk):
    archive = any_desk.path / "bare.tar"
    images.write_busybox_archive(archive, "localhost/bare:1", ["httpd"])
    any_desk.user.load(archive)
    sidecar = {
        "name": "web",
        "image": "localhost/bare:1",
        "restartPolicy": "Always",
        "command": ["httpd", "-f", "-p", "8080", "-h", "/bin"],
        "startupProbe": {"httpGet": {"path": "/httpd", "port": 8080}},
        "readinessProbe": {"tcpSocket": {"port": 8080}},
    }
    script = f"umask 077; mkdir /work/step /work/lost+found; echo saved > /work/step/weights; {WAITS}"
    pod = {"volumes": [CLAIM], "initContainers": [sidecar]}
    running = any_desk.start(job(Master=once(script, image=AS_APP, **(ON_CLAIM | {"pod": pod}))))
    output = read_until(running, "] up")
    assert "probe" not in output
    assert "syslog" not in output
    for path in ("/work/step/.", "/work/step/weights"):
        copied = any_desk.slipway("cp", "--local", f"job:{path}", "home")
        assert copied.returncode == 0, copied.stderr
        assert (any_desk.path / "home/weights").read_text() == "saved\n"
    assert any_desk.slipway("cp", "--local", "job:/work", "all").returncode == 0
    assert [path.name for path in (any_desk.path / "all/work").rglob("*")] == ["step", "weights"]


@pytest.mark.slow
@pytest.mark.parametrize("any_desk", ["rootless_podman"], indirect=True)
def test_without_root_the_stacks_of_any_user_are_read(any_python_desk):
    program = "import time\ndef train(): print('up'); time.sleep(600)\ntrain()"
    master = once(image=PYTHON, command=["python", "-c", program], securityContext={"runAsUser": APP})
    read_until(any_python_desk.start(job(Master=master)), "] up")
    stacks = any_python_desk.slipway("stacks", "--local", "job")
    assert "train" in stacks.stdout, stacks.stderr


@pytest.fixture(scope="module")
def private_registry(engine_machine):
    registry = engine_machine.inside(ImageRegistry().__enter__)
    yield registry
    registry.__exit__()


@pytest.mark.slow
def test_an_image_is_pulled_with_the_engines_own_credentials(any_desk, private_registry, engine_machine):
    user = any_desk.user
    name = f"{private_registry.host}/team/{user.engine}-{user.uid}:1"
    registries = engine_machine.folder / "registries.conf"
    registries.write_text(f'[[registry]]\nlocation = "{private_registry.host}"\ninsecure = true\n')
    env = {"CONTAINERS_REGISTRIES_CONF": str(registries)}
    engine = partial(user.run, user.engine, env=env)
    log_in = partial(
        engine, "login", f"--username={USER}", "--password-stdin", private_registry.host, input=PASSWORD
    )
    log_in()
    engine("tag", BUSYBOX, name)
    engine("push", name)
    engine("rmi", name)
    engine("logout", private_registry.host)
    manifest = job(Master=once(image=name))
    refusal = any_desk.run(manifest, env=env)
    assert refusal.returncode == 2
    assert re.search(rf"cannot pull '{name}' .*run `{user.engine} login`\n$", refusal.stderr), refusal.stderr
    log_in()
    output = any_desk.succeed(manifest, env=env)
    assert f"pulling {name}" in output
    assert "entry point: default" in output


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_long_pull_shows_progress_and_ends_with_us(desk, engine_machine, number):
    with engine_machine.inside(lambda: socket.create_server(("127.0.0.1", 0))) as silent_registry:
        image = f"127.0.0.1:{silent_registry.getsockname()[1]}/slow:1"
        running = desk.start(job(Master=once(image=image)))
        read_until(running, f"pulling {image}: 0 layers begun after")
        assert "Traceback" not in desk.end(running, number)
        eventually(lambda: not re.search("slow:1|runpy", command_lines(desk.user)), 60)


@pytest.mark.slow
def test_many_replicas_lose_no_line_and_no_proxy_comes_between_them(desk):
    script = "seq 5000; echo $no_proxy"
    env = {"http_proxy": "http://127.0.0.1:9", "no_proxy": "intranet"}
    output = desk.succeed(job("TFJob", Worker=once(script, replicas=8)), env=env)
    assert len(re.findall(r"\] \d+\n", output)) == 8 * 5000
    assert re.search(r"\] intranet,.*job-worker-7,\.svc,", output)


def refusal_of(result):
    assert result.returncode == 2, result.stdout + result.stderr
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.slow
def test_an_image_that_cannot_run_is_refused_in_one_line(any_desk, engine_machine):
    archive = any_desk.path / "foreign.tar"
    layers = [engine_machine.folder / "busybox.layer"]
    images.write_archive(
        archive, "localhost/foreign:1", layers, path="/bin", command=["sh"], architecture="s390x"
    )
    any_desk.user.load(archive)
    refusals = {
        "is for s390x, and this machine is": once(image="localhost/foreign:1"),
        "has no entry point; give the container a `command`": once(image=AS_APP),
        "its imagePullPolicy is Never": once(image="absent:1", imagePullPolicy="Never"),
        "runAsNonRoot forbids": once(securityContext={"runAsNonRoot": True}),
    }
    for words, worker in refusals.items():
        assert words in refusal_of(any_desk.run(job(Master=once(WAITS), Worker=worker)))


def test_no_engine_is_one_line(desk):
    result = desk.run(
        job(Master=once(WAITS)), env={"PATH": str(Path(sys.executable).parent), "SLIPWAY_ENGINE": ""}
    )
    assert "needs podman or docker, and neither is on PATH; install one" in refusal_of(result)


def test_an_engine_that_is_not_running_is_one_line(any_desk):
    nowhere = f"unix://{any_desk.user.home}/no.sock"
    result = any_desk.run(job(Master=once(WAITS)), env={"DOCKER_HOST": nowhere, "CONTAINER_HOST": nowhere})
    assert re.search(
        rf"{any_desk.user.engine} does not answer \(.*no.sock.*\); .*--processes$", refusal_of(result)
    )


@pytest.mark.slow
def test_a_trainer_reads_what_our_initializer_fetched_with_no_image_of_ours(any_desk):
    (any_desk.path / "data").mkdir()
    (any_desk.path / "data/rows").write_text("three rows")
    any_desk.hand_over()
    train, runtime = examples.manifests("trainjob-finetune")
    train["spec"]["initializer"]["model"]["storageUri"] = f"file://{any_desk.path}/data"
    flags = ["--containers", f"--image={AS_APP}", "--command=sh -c 'cat $0/rows'"]
    assert any_desk.succeed(train, runtime, flags=flags).count("] three rows\n") == 2
