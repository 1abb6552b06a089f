"""Run a command under MPI on test nodes, which are namespaces of this machine.

    python scripts/tools/nodes.py 2,2 python scripts/taylor_green.py

The nodes are n1, n2 and so on. Each has its own network, host name, /dev/shm, $TMPDIR and share of
the cores, and they share all other folders. Their network has no link to the machine's, and
everything ends with the command. On a node, `crash n2` takes that node down.

It needs root, util-linux and iproute2; for --slurm also Slurm's daemons and client, and munge.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path("/run/nodes")
"""It exists only inside the namespaces, which have a /run of their own."""

# With the first process of a PID namespace the kernel ends all others, and so all mounts and links.
ISOLATED = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--mount", "--uts", "--ipc"]
ISOLATED += ["--pid", "--fork", "--kill-child", "--mount-proc"]

REMOTE_SHELL = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
read -r pid cores < "{FOLDER}/$1"
shift
exec setsid --wait taskset -c "$cores" nsenter -t "$pid" -n -u -m -i --wd="$PWD" sh -c "$*"
"""

# The link goes first, so that the other nodes hear nothing of it.
CRASH = """#!/bin/sh
ip -n "$1" link set eth0 down
kill -KILL $(ip netns pids "$1" | grep -vx $$)
"""

SLURM = f"""ClusterName=test
SlurmctldHost=n1
SlurmUser=root
StateSaveLocation={FOLDER}/state
SlurmdSpoolDir={FOLDER}/spool-%n
SlurmdPidFile={FOLDER}/slurmd-%n.pid
SlurmctldPidFile={FOLDER}/slurmctld.pid
SlurmdLogFile={FOLDER}/slurmd-%n.log
SlurmctldLogFile={FOLDER}/slurmctld.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
TmpFS={FOLDER}/local
KillWait=1
PartitionName=test Nodes=ALL Default=YES State=UP
"""


def obstacle(slurm=False):
    """Why this machine cannot make test nodes, or an empty string."""
    programs = ["setpriv", "unshare", "nsenter", "taskset", "ip", "tc"]
    programs += ["slurmctld", "slurmd", "sbatch", "munged"] * slurm
    if missing := [program for program in programs if not shutil.which(program)]:
        return f"test nodes need {', '.join(missing)}"
    links = "ip link add br0 type bridge && ip link add v1 type veth"
    trial = subprocess.run([*ISOLATED, "sh", "-c", links], capture_output=True, text=True)
    return f"test nodes need root and namespaces: {trial.stderr.strip()}" * bool(trial.returncode)


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def wait_until(is_done, what):
    deadline = time.monotonic() + 60
    while not is_done():
        if time.monotonic() > deadline:
            raise SystemExit(f"{what} did not start.")
        time.sleep(0.02)


def make_network(names):
    shell(f"mount -t tmpfs none /run; mkdir -p {FOLDER}/local; ip link add br0 up type bridge")
    hosts = [f"10.77.0.{number} {name}\n" for number, name in enumerate(names, start=1)]
    (FOLDER / "hosts").write_text("".join(["127.0.0.1 localhost\n", *hosts]))
    (FOLDER / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    for name in ("hosts", "nsswitch.conf"):
        shell(f"mount --bind {FOLDER}/{name} /etc/{name}")
    for name, script in (("rsh", REMOTE_SHELL), ("crash", CRASH)):
        (FOLDER / name).write_text(script)
        (FOLDER / name).chmod(0o755)
    shell("; ".join(f"ip netns add {name}" for name in names))
    os.environ.update(TMPDIR=f"{FOLDER}/local", PATH=f"{os.environ['PATH']}:{FOLDER}")


def start_node(number, cores, rate):
    name = f"n{number}"
    shell(f"ip link add v{number} up master br0 type veth peer name eth0 netns {name}")
    limit = f"tc qdisc add dev eth0 root tbf rate {rate} burst 72kb latency 2s" if rate else ""
    boot = f"""hostname {name}
        mount -t tmpfs none /dev/shm
        mount -t tmpfs none {FOLDER}/local
        ip address add 10.77.0.{number}/24 dev eth0
        ip link set lo up
        ip link set eth0 up
        {limit}
        echo $$ {",".join(map(str, cores))} > {FOLDER}/{name}
        exec sleep infinity"""
    node = subprocess.Popen(["ip", "netns", "exec", name, "unshare", "-ui", "sh", "-ec", boot])
    wait_until(lambda: (FOLDER / name).exists() or node.poll() is not None, name)
    if node.poll() is not None:
        raise SystemExit(f"{name} did not start.")


def start_slurm(slots):
    nodes = "".join(f"NodeName={name} CPUs={count}\n" for name, count in slots.items())
    (FOLDER / "slurm.conf").write_text(nodes + SLURM)
    (FOLDER / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Version 2 asks systemd.
    os.environ["SLURM_CONF"] = f"{FOLDER}/slurm.conf"
    files = " ".join(f"--{kind}-file {FOLDER}/munge.{kind}" for kind in ("key", "log", "seed"))
    shell(f"""mkdir /run/munge; mungekey --create --keyfile {FOLDER}/munge.key
        munged --force --origin 10.77.0.1 {files}; {FOLDER}/rsh n1 slurmctld
        for name in {" ".join(slots)}; do {FOLDER}/rsh $name slurmd -N $name; done""")
    idle = [FOLDER / "rsh", "n1", "sinfo --noheader --states idle --format %D"]
    wait_until(lambda: subprocess.check_output(idle).strip() == b"%d" % len(slots), "Slurm")


def launcher(mpiexec, slots, round_robin):
    """The start of a command line that fills all slots, for Open MPI or for Hydra."""
    ranks, hosts = str(sum(slots.values())), ",".join(f"{n}:{c}" for n, c in slots.items())
    version = subprocess.run([mpiexec, "--version"], capture_output=True, text=True).stdout
    if "Open MPI" in version or "OpenRTE" in version:
        agents = "OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"  # Of versions 4 and 5.
        os.environ.update(dict.fromkeys(agents, f"{FOLDER}/rsh"))
        placing = ["--bind-to", "none", "--map-by", "node" if round_robin else "slot"]
        return [mpiexec, "--allow-run-as-root", *placing, "--host", hosts, "-n", ranks]
    starting = ["-launcher", "rsh", "-launcher-exec", f"{FOLDER}/rsh"]
    hosts = ",".join(f"{name}:1" for name in slots) if round_robin else hosts
    return [mpiexec, *starting, "-hosts", hosts, "-n", ranks]


def run_inside(args):
    slots = {f"n{number}": count for number, count in enumerate(args.slots, start=1)}
    cores = sorted(os.sched_getaffinity(0))
    make_network(slots)
    for index in range(len(slots)):
        start_node(index + 1, cores[index % len(cores) :: len(slots)], args.rate)
    if sum(args.slots) > len(cores):  # MPI's own waits would spin.
        os.environ.update(OMPI_MCA_mpi_yield_when_idle="1", MPIR_CVAR_ENABLE_HEAVY_YIELD="1")
    if args.slurm:
        start_slurm(slots)
    elif args.mpiexec != "none":
        args.command[:0] = launcher(args.mpiexec, slots, args.round_robin)
    job = subprocess.Popen([FOLDER / "rsh", "n1", "exec", shlex.join(args.command)])
    while (ended := os.wait())[0] != job.pid:  # As the first process, this one inherits orphans.
        pass
    return os.waitstatus_to_exitcode(ended[1]) % 256


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mpiexec", default="mpiexec", help="Hydra's or Open MPI's, or none")
    parser.add_argument("--slurm", action="store_true", help="start Slurm, and no launcher")
    parser.add_argument("--round-robin", action="store_true", help="deal the ranks out in turn")
    parser.add_argument("--rate", type=rate, help="what each node can send, such as 1gbit")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("slots", type=counts, help="the ranks on each node, such as 3,1")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("the command is missing")
    if args.round_robin and len(set(args.slots)) > 1:
        parser.error("--round-robin needs as many ranks on each node")
    if args.inside and os.getpid() == 1:
        return run_inside(args)
    return obstacle(args.slurm) or subprocess.call(
        [*ISOLATED, sys.executable, __file__, "--inside", *sys.argv[1:]]
    )


def counts(text):
    numbers = [int(number) for number in text.split(",")]
    if min(numbers) < 1 or len(numbers) > 250:
        raise ValueError(text)
    return numbers


def rate(text):
    if not re.fullmatch(r"[0-9.]+[kmg]bit", text):
        raise ValueError(text)
    return text


if __name__ == "__main__":
    sys.exit(main())
