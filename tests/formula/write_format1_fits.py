"""Write fits to simulated data whose formulas had another meaning in format 1. Run it with release 0.2.0."""

import json
from pathlib import Path

import numpy as np

import growthmix as gm

TERMS = {
    "logical": "flag/time + time:ifelse(x > 0, TRUE, FALSE) + (1 | id)",
    "logical-factor": "factor(flag) + I(late) + (1 | id)",
    "match-and-round": "I(flag %in% TRUE | time > 2) + round(time/4 + 0.15, 1) + (1 | id)",
    "double-bar-basis": "time + (poly(time, 2) || id)",
    "double-bar-factor": "time + (factor(late) || id)",
    "constant-names": "time + I(pi*T) + (time || id)",
}

if __name__ == "__main__":
    directory, expected = Path(__file__).with_name("format1"), {}
    data = gm.example_data(60).dropna()[["id", "time", "y", "x"]]
    data = data.assign(flag=data.id % 2 == 0, late=data.time > 1, pi=np.abs(data.x), T=data.time**2)
    newdata = data[data.id <= data.id.min() + 1]
    for name, terms in TERMS.items():
        fit = gm.fit(f"y ~ {terms}", data)
        fit.save(directory / f"{name}.json")
        expected[name] = {
            "params": fit.params.estimate.to_dict(),
            "predict": fit.predict(newdata).c1.tolist(),
            "forecast": fit.forecast(newdata, newdata).estimate.tolist(),
        }
    (directory / "expected.json").write_text(json.dumps({"new": newdata.to_dict("list"), "fits": expected}))
