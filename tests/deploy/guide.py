"""Runs a section of the install guide in bash, with the real Helm and kubectl.

No kubelet runs, so `kubectl exec` and `kubectl port-forward` are handed to the test.
"""

import json
import os
import re
import subprocess
import sys
import threading
from socketserver import StreamRequestHandler, TCPServer

from tests.harness.processes import HOST
from tests.harness.tools import REPOSITORY

KUBECTL = """#!{python}
import json, os, socket, sys
words = sys.argv[1:]
if not {{"exec", "port-forward"}} & set(words):
    os.execv({real!r}, ["kubectl", *words])
with socket.create_connection({address!r}) as test, test.makefile("rw") as stream:
    print(json.dumps([words, sys.stdin.read() if "-i" in words else ""]), file=stream, flush=True)
    code, output, errors = json.load(stream)
sys.stdout.write(output)
sys.stderr.write(errors)
sys.exit(code)
"""


def commands_under(heading):
    section = (REPOSITORY / "docs/install.md").read_text().partition(f"\n### {heading}\n")[2]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].replace("\\\n", "")


class Guide(TCPServer):
    """`kubelet` takes kubectl's arguments and input, and returns a CompletedProcess."""

    def __init__(self, folder, env, kubectl, kubelet):
        class Handler(StreamRequestHandler):
            def handle(self):
                done = kubelet(*json.loads(self.rfile.readline()))
                self.wfile.write(json.dumps([done.returncode, done.stdout, done.stderr]).encode())

        super().__init__((HOST, 0), Handler)
        (programs := folder / "bin").mkdir(exist_ok=True)
        script = KUBECTL.format(python=sys.executable, real=kubectl, address=self.server_address)
        (programs / "kubectl").write_text(script)
        (programs / "kubectl").chmod(0o755)
        self._env = env | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def start(self, heading, **env):
        command = ["bash", "-e", "-o", "pipefail", "-c", commands_under(heading)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=REPOSITORY, env=self._env | env, text=True, **pipes)
