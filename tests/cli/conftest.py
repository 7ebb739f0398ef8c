import json
from dataclasses import dataclass

import pytest

import simulated
from growthmix.cli import main


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def data():
    return simulated.with_covariates(simulated.two(120)).round(4)


@pytest.fixture
def run(data, tmp_path, monkeypatch, capsys):
    """A function that runs the command line in a directory with the simulated data in d.csv."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    data.to_csv("d.csv", index=False)
    return run
