import pytest

from studies import timing_noise


@pytest.mark.parametrize(("name", "tick"), [("quiet", 1.024), ("noisy", 1.024), ("hostile", 0.032)])
def test_the_verdict_holds_on_each_noise_model(name, tick):
    result = timing_noise.simulate(timing_noise.MODELS[name], tick, trials=40)
    assert result["false alarms"] == 0 and result["+2% found"] >= 90 and result["coverage"] >= 90
    assert result["paper: +2% found"] < 50


def test_a_csv_of_timings(tmp_path):
    header = ",".join(f"ms_{n}" for n in range(32))
    step = ",".join(["1.0"] * 17 + ["1.1"] * 15)
    (path := tmp_path / "t.csv").write_text(f"{header}\n{step}\n")
    (row,) = timing_noise.real_timings(path).to_dict("records")
    assert (row["false alarms"], row["+2% found"], row["paper: false alarms"]) == (0, 100, 100)
