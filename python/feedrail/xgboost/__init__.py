"""XGBoost training and batch prediction on datasets of any size."""

try:
    import xgboost as _xgboost  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "xgboost":
        raise
    raise ModuleNotFoundError(
        "feedrail.xgboost needs XGBoost: pip install xgboost pandas", name="xgboost"
    ) from None

from feedrail.xgboost._matrix import dmatrix
from feedrail.xgboost._models import restore_categories
from feedrail.xgboost._prediction import predict
from feedrail.xgboost._trainer import Result
from feedrail.xgboost._training import train

__all__ = ["Result", "dmatrix", "predict", "restore_categories", "train"]
