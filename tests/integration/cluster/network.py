"""network.py HOST_COUNT PORT: creates hosts 10.0.0.1, 10.0.0.2... as bridged network namespaces, until stdin closes.

It needs no privileges. It prints a pid in the bridge's namespace, where host I's interface is `vethI`, then a pid in
each host's. Hosts can reach only each other and, at their own 127.0.0.1:PORT, that port on this machine's loopback.
A GET request that names a file in the directory `blocked` is delayed until that file is removed.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time

SEND_LISTENER_SCRIPT = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


def build_nsenter_command(namespace: subprocess.Popen[bytes]) -> list[str]:
    return ["nsenter", "--target", str(namespace.pid), "--user", "--net", "--preserve-credentials"]


def create_namespace(command: list[str]) -> subprocess.Popen[bytes]:
    """Returns a process that keeps the namespaces created by `command` alive until this script exits."""
    process = subprocess.Popen([*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    if not (process.stdout and process.stdout.readline()):
        sys.exit(f"{command[0]} failed")
    return process


def run_ip_commands(namespace: subprocess.Popen[bytes], *commands: str) -> None:
    ip_command = [*build_nsenter_command(namespace), "ip", "-batch", "-"]
    subprocess.run(ip_command, input="\n".join(commands), text=True, check=True)


def forward_bytes(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            while data.startswith(b"GET ") and any(name in data for name in os.listdir(b"blocked")):
                time.sleep(0.05)
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def relay_connections(listener: socket.socket, port: int) -> None:
    while True:
        sockets = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target in (sockets, sockets[::-1]):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=forward_bytes, args=(source, target), daemon=True).start()


def create_listener(namespace: subprocess.Popen[bytes], port: int) -> socket.socket:
    """A socket stays in the namespace where it was created, even after it is passed to another process."""
    receiver, sender = socket.socketpair()
    command = [*build_nsenter_command(namespace), sys.executable, "-c", SEND_LISTENER_SCRIPT, str(port)]
    subprocess.run(command, stdin=sender.fileno(), check=True)
    return socket.socket(fileno=socket.recv_fds(receiver, 1, 1)[1][0])


host_count, port = map(int, sys.argv[1:])
bridge = create_namespace(["unshare", "--user", "--map-root-user", "--net"])
run_ip_commands(bridge, "link add name switch up type bridge")
hosts = [create_namespace([*build_nsenter_command(bridge), "unshare", "--net"]) for _ in range(host_count)]
for index, host in enumerate(hosts):
    run_ip_commands(bridge, f"link add name veth{index} up master switch type veth peer name eth0 netns {host.pid}")
    run_ip_commands(host, "link set dev lo up", f"address add 10.0.0.{index + 1}/24 dev eth0", "link set dev eth0 up")
    threading.Thread(target=relay_connections, args=(create_listener(host, port), port), daemon=True).start()
print(*(namespace.pid for namespace in [bridge, *hosts]), flush=True)
sys.stdin.read()
