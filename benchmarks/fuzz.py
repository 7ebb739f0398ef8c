"""Coverage-guided fuzzing of the two parsers, which may raise nothing but GrowthMixError.

    pip install atheris
    python benchmarks/fuzz.py mplus -max_total_time=60
    python benchmarks/fuzz.py formula -max_total_time=60

Further arguments go to libFuzzer. A failing input is saved as crash-* in the current directory.
"""

import contextlib
import re
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import atheris
import numpy as np

from growthmix.support.errors import GrowthMixError

MPLUS_HEADER = "DATA: FILE = d.dat;\nVARIABLE: NAMES = y1-y4 x a1-a4 g; MISSING = ALL (-99);\n"
SEEDS = {
    "mplus": [
        MPLUS_HEADER
        + "USEV = y1-y4;\nMODEL: i s | y1@0 y2* y3*2 y4@1; y1-y4 (v);\ny1-y2 PWITH y2-y3 (p1-p2);",
        MPLUS_HEADER + "USEV = y1-y4 x; CLASSES = c(2); AUXILIARY = a1 (BCH); KNOWNCLASS = c (g = 0 g = 1);\n"
        "ANALYSIS: TYPE = MIXTURE; STARTS = 9 2;\nMODEL: %OVERALL% i s q | y1@0 y2@1 y3@2 y4@3; q@0;\n"
        "i s ON x; c ON x;\n%c#1% [i*1 s@0]; i WITH s;\nOUTPUT: TECH11;\nSAVEDATA: FILE = o; SAVE = CPROB;",
        MPLUS_HEADER + "TSCORES = a1-a4; USEV = y1-y4 z; USEOBS = g EQ 1 OR x GT 0;\n"
        "DEFINE: z = LOG(x**2) / 2; CENTER z (GRANDMEAN);\nMODEL: i s | y1-y4 AT a1-a4; st | y1 ON z;",
        MPLUS_HEADER
        + "USEV = y1-y4 a1-a4; WEIGHT = x; IDVAR = g; ! note\nMODEL: i BY y1-y4@1; [y1-y4] (1);\n"
        "y1-y4 PON a1-a4 (b);\nMODEL CONSTRAINT: NEW (d); d = b * 2;",
    ],
    "formula": [
        "y ~ time + I(time^2) + common(x + x:time) + (1 + time || id) | class(3, ~ sex + ses), var='free'",
        "log(`a b`) ~ 0 + bs(age, df=4) * factor(g) + (0 | id) | class(1:5), fix={'c1.time': 0}, na=[-99]",
        "y.1 ~ poly(t, 2) + ifelse(t > 2, 1e-6, TRUE) + (t | id), equal=[['a', 'b']], cor='ar1'",
    ],
}
TOKENS = {mode: sorted(set(re.findall(r"\w+|\S", " ".join(seeds)))) for mode, seeds in SEEDS.items()}


def create_target(mode: str, directory: Path) -> Callable[[str], object]:
    """Return the instrumented parser for ``mode``."""
    with atheris.instrument_imports(include=["growthmix"]):
        if mode == "formula":
            from growthmix.formula import parse

            return parse
        from growthmix.mplus import from_mplus
    values = np.random.default_rng(1).normal(size=(12, 10))
    values[:, 9] = np.arange(12) % 2
    np.savetxt(directory / "d.dat", values, fmt="%.3g")

    def translate(text: str) -> object:
        (directory / "m.inp").write_text(text, encoding="utf-8")
        return from_mplus(directory / "m.inp", data=directory / "d.dat")

    return translate


def main(mode: str, *flags: str) -> None:
    """Fuzz one parser from its seeds."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (corpus := directory / "corpus").mkdir()
        for i, seed in enumerate(SEEDS[mode]):
            (corpus / str(i)).write_text(seed)
        (directory / "tokens").write_text("".join(f'"{token}"\n' for token in TOKENS[mode]))
        parser = create_target(mode, directory)

        def parse_input(data: bytes) -> None:
            with contextlib.suppress(GrowthMixError):
                parser(data.decode(errors="replace"))

        atheris.Setup(
            [sys.argv[0], str(corpus), f"-dict={directory / 'tokens'}", "-timeout=10", *flags], parse_input
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
