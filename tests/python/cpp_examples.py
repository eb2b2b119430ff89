"""Builds a page's C++ examples against the build folder, and runs them in the working directory."""

import os
import subprocess
from pathlib import Path

from test_cpp_package import DOCS, as_program, blocks


def output_of_cpp_examples(page):
    Path("main.cpp").write_text(as_program(blocks(page, "cpp")))
    library = os.environ["LAZULITE_BUILD"]
    flags = [f"-I{DOCS.parent / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-llazulite"]
    flags.append("-Wl,--allow-shlib-undefined")
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++20", "main.cpp", *flags], check=True)
    return subprocess.check_output("./a.out").decode()
