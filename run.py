"""Sets up growthmix in .venv, then fits the example or runs the tests.

python3 run.py example
python3 run.py test [pytest's arguments]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
EXAMPLE = """
import growthmix as gm
print("Simulated example data: 600 subjects in three classes, with 15% of outcomes missing.\\n")
print(gm.fit("y ~ time | class(3), var='free'", gm.example_data(), id="id").summary())
"""
TASKS = {"example": (".", ["-c", EXAMPLE]), "test": (".[test]", ["-m", "pytest", "-n", "auto"])}


def main(task: str = "", *arguments: str) -> int:
    if task not in TASKS:
        print(__doc__, file=sys.stderr)
        return 2
    if sys.version_info < (3, 15):  # noqa: UP036 (this script runs before pip can check the version)
        print(f"growthmix needs Python 3.15 or later, not {sys.version.split()[0]}.", file=sys.stderr)
        return 1
    if not (ROOT / ".venv" / "pyvenv.cfg").exists():
        venv.create(ROOT / ".venv", with_pip=True)
    requirement, command = TASKS[task]
    print("Building and installing growthmix; this takes a few minutes.", flush=True)
    failed = subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", requirement], cwd=ROOT)
    return failed or subprocess.call([PYTHON, *command, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
