"""Fit a data frame with an installed copy, as the README does."""

from posfn import SoSRegressor
from posfn.datasets import load_seattle_weather

X, y = load_seattle_weather(return_X_y=True)
model = SoSRegressor().fit(X[:1096], y[:1096])
assert list(model.feature_names_in_) == list(X.columns)
assert model.certificate_.converged
assert model.predict(X[1096:]).min() >= 0
assert model.score(X[1096:], y[1096:]) > 0
print("The installed copy fits a data frame.")
