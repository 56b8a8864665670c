"""Runs a trainer's command line as two workers, kills one, and runs it again.

test_resume.py starts this in a new network namespace.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import loopback


def start(index, port):
    cluster = {"worker": [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]}
    config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with Path(f"worker-{index}.log").open("w") as log:
        return subprocess.Popen(
            json.loads(sys.argv[1]), stderr=log, env=env | {"TF_CONFIG": config}
        )


def main():
    loopback.bring_up()
    workers = [start(0, 2222), start(1, 2222)]
    try:
        deadline = time.monotonic() + 200
        while "update 12 " not in Path("worker-0.log").read_text():
            assert time.monotonic() < deadline and workers[0].poll() is None
            time.sleep(0.005)
        workers[1].kill()
        assert workers[0].wait(200) == 1
        assert "Traceback" not in Path("worker-0.log").read_text()
        workers += [start(0, 2224), start(1, 2224)]
        assert [worker.wait(200) for worker in workers[2:]] == [0, 0]
        Path("chiefs").write_text(f"{workers[0].pid} {workers[2].pid}")
    finally:
        for worker in workers:
            worker.kill()
        print(*(path.read_text()[-3000:] for path in Path().glob("worker-*.log")), sep="\n====\n")


if __name__ == "__main__":
    main()
