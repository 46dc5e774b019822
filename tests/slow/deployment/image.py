"""Builds images with buildah and runs them with bubblewrap, neither of which needs a container engine."""

import json
import ssl
from pathlib import Path

import psutil

from tests.slow.deployment.programs import INSTALLED, run
from tests.support.serving import ServerProcess

BASE_IMAGE = "localhost/debootstrapped"


class Builder:
    def __init__(self, folder):
        self._folder = folder
        self._storage = ["--storage-driver", "vfs", "--root", folder / "root", "--runroot", folder / "run"]
        container = self.buildah("from", "scratch")
        self.buildah("add", container, INSTALLED / "debian", "/")
        self.buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
        self.buildah("commit", "--rm", container, BASE_IMAGE)

    def buildah(self, *arguments):
        return run("buildah", *self._storage, *arguments).strip()

    def build(self, tag, context, *options):
        # pip must trust what this machine trusts, which is none of the image's business.
        pip_config = self._folder / "pip.conf"
        pip_config.write_text("[global]\ncert = /run/authorities.pem\n")
        mounts = ["--volume", f"{pip_config}:/etc/pip.conf:ro"]
        mounts += ["--volume", f"{ssl.get_default_verify_paths().cafile}:/run/authorities.pem:ro"]
        # The default format, OCI, has no health check.
        how = ["--isolation", "chroot", "--format", "docker", "--pull-never"]
        self.buildah("bud", *how, *mounts, *options, "--tag", tag, context)
        config = json.loads(self.buildah("inspect", "--type", "image", tag))["Docker"]["config"]
        return Image(Path(self.buildah("mount", self.buildah("from", "--pull-never", tag))), config)


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config
        self.env = dict(pair.split("=", 1) for pair in config["Env"])

    def command(self, *program, env=None, mounts=None, writable_tmp=False):
        """Runs `program` as PID 1 and as the image's user, with no capabilities, on a read-only root."""
        command = ["bwrap", "--ro-bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"]
        command += ["--tmpfs", "/sys", "--dir", "/sys/fs", "--remount-ro", "/dev", "--clearenv"]
        if writable_tmp:
            command += ["--perms", "1777", "--tmpfs", "/tmp"]
        for source, destination in (mounts or {}).items():
            command += ["--ro-bind", source, destination]
        for name, value in (self.env | {"UNBATCH_HOST": "127.0.0.1"} | (env or {})).items():
            command += ["--setenv", name, value]
        command += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", self.config["WorkingDir"]]
        user, group = self.config["User"].split(":")
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        command += ["--bounding-set=-all", "--inh-caps=-all", "--pdeathsig=KILL"]
        return list(map(str, [*command, *program]))

    def serve(self, *arguments, entrypoint=None, **options):
        """The image's own command, followed by `arguments`."""
        serve, *own_arguments = self.config["Cmd"]
        assert serve == "serve"
        command = self.command(*entrypoint or self.config["Entrypoint"], **options)
        return Container(*own_arguments, *arguments, command=command)


class Container(ServerProcess):
    def _stop(self):
        # bwrap passes no signal on, and its death doesn't end a child that runs as another user.
        if self.process.poll() is None:
            pid_1(self).kill()
        self.process.wait()


def pid_1(container):
    (process,) = psutil.Process(container.process.pid).children()
    return process
