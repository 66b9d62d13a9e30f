"""
The chance of rain, and of how much
===================================

Fit one distribution of Seattle's daily rain, with true mass at zero, and ask it many questions.
"""

import numpy as np
import pandas as pd
from _common import parse_arguments, save
from matplotlib.figure import Figure

from posfn import SoSDistributionRegressor
from posfn.datasets import load_seattle_weather
from posfn.plot import plot_calibration, plot_distribution


def main() -> None:
    arguments = parse_arguments(__doc__)
    X, y = load_seattle_weather(return_X_y=True)
    X, y = X[["date", "temp_max", "temp_min", "wind"]], pd.Series(y, name="rain (mm)")
    model = SoSDistributionRegressor().fit(X[:1096], y[:1096])

    new, rain = X[1096:], y[1096:].to_numpy()
    chances = 1 - model.cdf(new, [0, 10])
    for amount, chance in zip((0, 10), chances.T, strict=True):
        print(f"Days over {amount} mm: {chance.sum():.0f} expected, {np.sum(rain > amount)} seen")
    print(f"Mean CRPS: {model.crps(new, rain).mean():.2f} mm")

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    days, calibration = figure.subplots(1, 2)
    chosen = new.iloc[np.argsort(chances[:, 0])[[100, 250, -5]]]
    plot_distribution(model, chosen, kind="survival", labels=chosen["date"].dt.date, ax=days)
    plot_calibration(model, new, rain, ax=calibration).legend()
    days.set_title("Three days of 2015")
    calibration.set_title("All of 2015")
    save(figure, arguments.output / "rain_chances.png")


if __name__ == "__main__":
    main()
