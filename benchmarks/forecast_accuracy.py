"""The default forecaster on real data, beside the baselines and LightGBM. Arguments pick data sets by name."""

import sys

from benchmarks import lightgbm_peer
from benchmarks.measure import header, real_file, row, trained

FILES = {
    "era5": "era5_uk_t2m_2019_03.nc",
    "etth1": "ETTh1.csv",
    "ostia": "ostia_monthly.nc",
    "a1b": "A1B_north_america.nc",
}
WITH_PEER = "nyc_taxi", "era5"


def main(names):
    header("Data", "Lead", "Persistence", "Seasonal", "Ours", "Seconds", "80%", "95%", "LightGBM", "Seconds")
    for name in names:
        source = f"data.path={real_file(FILES[name])}" if name in FILES else f"data.name={name}"
        for lead in (1, 3):
            with trained("+experiment=forecast", source, f"data.horizon={lead}") as run:
                scores = [run.metrics[f"test/{score}"] for score in ("rse_persistence", "rse_seasonal", "rse")]
                coverage = [f"{run.metrics[f'test/coverage_{level}']:.1%}" for level in (80, 95)]
                peer, seconds = lightgbm_peer.score(run, lead) if name in WITH_PEER else ("", 0)
                row(name, lead, *scores, round(run.history["seconds"].sum()), *coverage, peer, round(seconds) or "")


if __name__ == "__main__":
    main(sys.argv[1:] or [*WITH_PEER, "exchange_rate", "etth1", "ostia", "a1b"])
