"""Builds the image with buildah, and runs it as the chart has a kubelet do."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from extender import __version__
from extender.lab import objects
from extender.lab.client import fetch
from extender.lab.cluster import Lab
from extender.lab.servers import ExtenderProcess
from extender.lab.waiting import wait_for
from tests.deploy.helm import ROOT

pytestmark = [pytest.mark.image, pytest.mark.timeout(900)]
BASE, IMAGE = "localhost/base", "localhost/slo-extender"


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config

    def command(self, *arguments, mounts=(), env=()):
        """bubblewrap makes the container, and setpriv enters it as the image's user."""
        user, group = self.config["User"].split(":")
        variables = (("--setenv", *each.split("=", 1)) for each in (*self.config["Env"], *env))
        return [
            *(
                "bwrap",
                "--die-with-parent",
                "--ro-bind",
                str(self.root),
                "/",
                "--proc",
                "/proc",
                "--dev",
                "/dev",
            ),
            *(word for source, target in mounts for word in ("--ro-bind", str(source), target)),
            *("--clearenv", *(word for each in variables for word in each)),
            *("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"),
            *("--inh-caps=-all", "--bounding-set=-all", "--pdeathsig=KILL"),
            *self.config["Entrypoint"],
            *arguments,
        ]

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    assert os.geteuid() == 0, "making a base image needs root"
    folder = tmp_path_factory.mktemp("image")
    # These two work inside a container too, where CI runs.
    storage = folder / "storage.conf"
    storage.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n')
    env = os.environ | {"CONTAINERS_STORAGE_CONF": str(storage), "BUILDAH_ISOLATION": "chroot"}

    def run(*command):
        return subprocess.run(
            command, cwd=ROOT, env=env, check=True, text=True, stdout=subprocess.PIPE
        ).stdout.strip()

    try:
        run(Path(__file__).with_name("base-image.sh"), BASE)
        run("make", "image", "BUILDER=buildah", f"BASE_IMAGE={BASE}", f"IMAGE={IMAGE}")
        config = json.loads(run("buildah", "inspect", "--type=image", IMAGE))["OCIv1"]["config"]
        yield Image(Path(run("buildah", "mount", run("buildah", "from", IMAGE))), config)
    finally:
        shutil.rmtree(folder)


def test_it_places_a_pod_with_a_read_only_root_as_its_own_user_and_with_no_capabilities(image):
    with Lab() as lab:
        for name, load in {"hot": 0.9, "cool": 0.2}.items():
            lab.usage.set_background(name, cpu=load, memory=0.2)
            lab.api.create(objects.node(name, "a", cpu="64" if name == "hot" else "4"))
        account = lab.scratch / "run/secrets/kubernetes.io/serviceaccount"
        account.mkdir(parents=True)
        for name, text in {
            "token": lab.token,
            "ca.crt": lab.certificate.cert.read_text(),
            "namespace": "default",
        }.items():
            (account / name).write_text(text)
        port, admin_port = lab.free_port(), lab.free_port()
        flags = [f"--listen=127.0.0.1:{port}", f"--admin-listen=127.0.0.1:{admin_port}"]
        command = image.command(
            *image.config["Cmd"],
            *(*flags, f"--grpc-listen=127.0.0.1:{lab.free_port()}"),
            mounts=[(lab.scratch / "run", "/run")],
            env=["KUBERNETES_SERVICE_HOST=127.0.0.1", f"KUBERNETES_SERVICE_PORT={lab.port}"],
        )
        extender = ExtenderProcess(lab.start("image", command), port, admin_port)
        extender.process.wait_until(extender.is_ready)
        lab.start_scheduler(lab.scheduler_config(extender.url))
        lab.api.create(objects.pod("web"))

        assert wait_for(lambda: lab.api.get("Pod", "web", "default")["spec"].get("nodeName")) == "cool"
        assert fetch(admin_port, "/")[0] == 200
        assert [each for each in extender.log_records() if each["level"].lower() == "error"] == []
        outer = extender.process.pid
        (inner,) = Path(f"/proc/{outer}/task/{outer}/children").read_text().split()
        lines = Path(f"/proc/{inner}/status").read_text().splitlines()
        status = {key: set(values) for key, *values in map(str.split, lines)}
        assert status["Uid:"] == status["Gid:"] == {"65532"}
        assert status["CapEff:"] == status["CapPrm:"] == status["CapBnd:"] == {"0" * 16}
        assert os.statvfs(f"/proc/{inner}/root").f_flag & os.ST_RDONLY


def test_it_has_all_of_the_product_but_the_lab(image):
    (installed,) = image.root.glob("opt/*/lib/python*/site-packages")
    tracked = subprocess.check_output(["git", "ls-files", "extender"], cwd=ROOT, text=True).split()
    left_out = {name for name in tracked if not (installed / name).exists()}
    assert left_out == {name for name in tracked if name.startswith("extender/lab/") or name.endswith(".pyi")}
    assert not [*installed.glob("Cython"), *installed.rglob("tests"), *image.root.glob("src")]
    assert image.run("--version").stdout == f"slo-extender {__version__}\n"
    demo = image.run("demo")
    assert (demo.returncode, "the image has no lab" in demo.stderr) == (1, True)


def test_every_module_has_bytecode_that_does_not_go_by_file_times(image):
    sources = [
        *image.root.glob("opt/*/lib/python*/site-packages/**/*.py"),
        *image.root.glob("usr/lib/python3.*/asyncio/*.py"),
    ]
    flags = {next(path.parent.glob(f"__pycache__/{path.stem}.*.pyc")).read_bytes()[4] for path in sources}
    assert len(sources) > 1000 and flags == {1}  # hash-based and unchecked (PEP 552)
