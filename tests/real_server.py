"""Serves the export in argv[1] with tensorflow_model_server, and translates standard input.

The server listens on every interface, so test_serving.py starts this in a new network namespace.
"""

import os
import subprocess
import sys
import time

import loopback

from t2t_sbd import UserError
from t2t_sbd.export.client import connect

GRPC, REST = "127.0.0.1:8500", "http://127.0.0.1:8501"


def main():
    loopback.bring_up()
    os.environ["no_proxy"] = "127.0.0.1"
    texts = sys.stdin.buffer.read().decode().split("\n")[:-1]
    flags = ["--port=8500", "--rest_api_port=8501", "--model_name=ende", "--enable_batching"]
    line = ["tensorflow_model_server", *flags, f"--model_base_path={sys.argv[1]}"]
    with subprocess.Popen(line, stdout=sys.stderr) as server:
        try:
            for _ in range(120):
                try:
                    connect(REST, "ende", 10).translate([""])
                    break
                except UserError:
                    time.sleep(0.5)
            rest, grpc = (connect(at, "ende", 60).translate(texts) for at in (REST, GRPC))
        finally:
            server.kill()
    assert [reply.translation for reply in rest] == [reply.translation for reply in grpc]
    sys.stdout.buffer.write("".join(f"{reply.translation}\n" for reply in rest).encode())


if __name__ == "__main__":
    main()
