"""Loads model files in a process that may have 1 GB of memory."""

import json
import resource
import subprocess
import sys
import time

import lazulite as lz


def refusals_under_cap(paths, load="lz.load(path)"):
    """For each file the text of its `lz.Error`, or None if it loads, and the seconds of CPU time."""
    done = subprocess.run([sys.executable, __file__, load, *paths], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def _refusal(load, path):
    start, text = time.process_time(), None
    try:
        eval(load, {"lz": lz, "path": path})
    except lz.Error as error:
        text = str(error)
    return text, time.process_time() - start


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    print(json.dumps([_refusal(sys.argv[1], path) for path in sys.argv[2:]]))
