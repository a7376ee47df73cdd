from examples import temperature_forecast
from tests.support import shared_file


def test_the_forecast_beats_repeating_the_last_value(capsys):
    errors = temperature_forecast.main(shared_file("data", "seattle_temps.csv"))
    assert errors["lstm"] < 0.25 * errors["last value"]
    assert f"{errors['lstm']:.2f}" in capsys.readouterr().out
