"""Forecasts the temperature six hours ahead from the two days before, with an LSTM.

    python examples/temperature_forecast.py seattle-temps.csv

The file has a header and a row for each hour, with the temperature in a column named `temp`. One
such is `seattle-temps.csv` (NOAA, public domain), which the `vega_datasets` package on PyPI ships:
`vega_datasets.data.seattle_temps.filepath` is its path. Its days are so alike that yesterday's
value at the same hour is the best forecast of all, so that is printed too.
"""

import csv
import sys

import numpy as np

import kerasish
from kerasish import layers

HISTORY, AHEAD = 48, 6


def windows(temperatures):
    """Each stretch of history and the value to forecast, both relative to the latest value."""
    spans = np.lib.stride_tricks.sliding_window_view(temperatures, HISTORY + AHEAD)
    changes = spans - spans[:, HISTORY - 1, None]
    return changes[:, :HISTORY, None], changes[:, -1:]


def main(path):
    kerasish.utils.set_random_seed(0)
    with open(path, newline="") as file:
        temperatures = np.array([float(row["temp"]) for row in csv.DictReader(file)], "float32")
    cut = int(0.8 * len(temperatures))  # The later hours are held out, and no window spans the cut.
    (x, y), (x_later, y_later) = windows(temperatures[:cut]), windows(temperatures[cut:])
    scale = x.std()

    model = kerasish.Sequential([kerasish.Input((HISTORY, 1)), layers.LSTM(32), layers.Dense(1)])
    model.compile(kerasish.optimizers.Adam(0.005), "mse")
    model.fit(x / scale, y / scale, batch_size=64, epochs=5, verbose=0)

    forecast = scale * model.predict(x_later / scale, batch_size=512, verbose=0)
    errors = {
        "lstm": float(np.abs(forecast - y_later).mean()),
        "last value": float(np.abs(y_later).mean()),
        "same hour yesterday": float(np.abs(x_later[:, AHEAD - 25] - y_later).mean()),
    }
    for name, error in errors.items():
        print(f"{name:>20}: mean error {error:.2f} degrees")
    return errors


if __name__ == "__main__":
    main(sys.argv[1])
