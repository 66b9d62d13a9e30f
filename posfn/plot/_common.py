"""What the pictures share."""

from typing import Any

LINE_POINTS = 400
DOTS = {"s": 7, "color": "0.25", "alpha": 0.5, "linewidths": 0}


def column_name(model: Any, column: int) -> str:
    return model.feature_names_in_[column] if hasattr(model, "feature_names_in_") else f"x{column}"
