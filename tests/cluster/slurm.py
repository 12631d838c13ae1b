"""A real Slurm cluster of two nodes, each with two stand-in GPUs.

The daemons share a network namespace that has only loopback, so they can reach nothing and take no
port of the host. Commands join it through `Cluster.enter`.
"""

import contextlib
import os
import secrets
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.cluster.sweeps import finish, until

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
NODES = {"left": 7101, "right": 7102}


def obstacle():
    """Why the cluster cannot start here, if it cannot."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"{', '.join(missing)} not found: apt-get install slurm-wlm munge iproute2"
    if os.geteuid():
        return "the Slurm daemons need root"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "network namespaces are not allowed here"
    return None


class Cluster:
    def __init__(self, home, namespace):
        self.home = home
        settings = f"SLURM_CONF={home}/slurm.conf"
        self.enter = ["nsenter", f"--net=/proc/{namespace}/ns/net", "env", settings]

    def __call__(self, *command, status=0):
        return finish([*self.enter, *map(str, command)], status)

    def queue(self, columns="%i"):
        return self("squeue", "--noheader", "--array", f"--format={columns}").splitlines()

    def drain(self):
        self("scancel", "--user=root")
        until(lambda: not self.queue(), pause=0.3)

    def is_up(self):
        asked = subprocess.run(
            [*self.enter, "sinfo", "-hN", "-popen", "-o%t"], capture_output=True, text=True
        )
        return asked.stdout.split() == ["idle"] * len(NODES)


def _configure(home):
    settings = {
        "ClusterName": "complab",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={home}/munge",
        "StateSaveLocation": home,
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "%n.pid",
        "SlurmdSpoolDir": home / "%n",
        # Containers seldom let us manage control groups.
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "GresTypes": "gpu",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "MaxArraySize": 4,  # so that a small sweep needs several arrays
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    for node, port in NODES.items():
        (home / node).mkdir()
        place = f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}"
        lines.append(f"{place} CPUs=2 RealMemory=32000 Gres=gpu:2")
    # Never started. It lets the closed partition take larger jobs.
    lines.append("NodeName=large NodeAddr=127.0.0.1 Port=7103 CPUs=8 RealMemory=32000 Gres=gpu:2 State=DOWN")
    lines.append(f"PartitionName=open Nodes={','.join(NODES)} Default=YES State=UP")
    lines.append("PartitionName=closed Nodes=ALL State=DOWN")  # takes jobs, and never starts them
    (home / "slurm.conf").write_text("\n".join(lines) + "\n")
    for number, device in enumerate(("/dev/null", "/dev/zero")):
        os.mknod(home / f"card{number}", stat.S_IFCHR | 0o600, Path(device).stat().st_rdev)
    (home / "gres.conf").write_text(f"Name=gpu File={home}/card[0-1]\n")
    (home / "key").touch(0o600)
    (home / "key").write_bytes(secrets.token_bytes(128))


@contextlib.contextmanager
def running_cluster():
    with contextlib.ExitStack() as stack:
        # Not pytest's folder, whose path can be too long for a socket.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        log = stack.enter_context((home / "daemons.log").open("w"))

        def daemon(*command, **options):
            process = subprocess.Popen(command, **({"stdout": log, "stderr": log} | options))
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        _configure(home)
        idle = [sys.executable, "-uc", "print(); input()"]
        namespace = daemon("unshare", "--net", *idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        namespace.stdout.readline()
        cluster = Cluster(home, namespace.pid)
        cluster("ip", "link", "set", "lo", "up")
        # getaddrinfo finds nothing on a host whose only address is 127.0.0.1. This one is for examples.
        cluster("ip", "address", "add", "198.51.100.1/32", "dev", "lo")
        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        daemon(*cluster.enter, "munged", "-Ff", *(f"--{flag}={home / name}" for flag, name in files.items()))
        until((home / "munge").exists)
        daemon(*cluster.enter, "slurmctld", "-D")
        for node in NODES:
            daemon(*cluster.enter, "slurmd", "-D", "-N", node)
        deadline = time.monotonic() + 60
        while not cluster.is_up():
            assert time.monotonic() < deadline, (home / "daemons.log").read_text()[-2000:]
            time.sleep(0.3)
        stack.callback(cluster.drain)
        yield cluster
