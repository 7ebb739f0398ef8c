"""Maximum likelihood through gm.fit, from a data frame to standard errors."""

import growthmix as gm
from jobs import Job, read_reference_data


def create_job(data, classes, var, peer):
    def run(seed):
        fit = gm.fit(
            f"y ~ time | class({classes})",
            read_reference_data(data),
            var=var,
            starts=100,
            threads=1,
            seed=seed,
        )
        assert fit.params["se"].notna().all()
        return fit.loglik

    return Job(f"`{data}.csv`, K = {classes}, `{var}`, 100 starts", run, f"{peer}-{data}", repeats=11)


JOBS = [
    create_job("two", 2, "equal", "lcmm"),
    create_job("three", 3, "equal", "lcmm"),
    create_job("irregular", 3, "equal", "lcmm"),
    create_job("three", 3, "free", "openmx"),
]
