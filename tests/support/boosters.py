"""Small, quiet models of XGBoost and LightGBM."""

import lightgbm
import xgboost


def xgb(kind=xgboost.XGBClassifier, **options):
    return kind(**{"n_estimators": 6, "n_jobs": 1} | options)


def lgb(kind=lightgbm.LGBMClassifier, **options):
    return kind(**{"n_estimators": 6, "n_jobs": 1, "verbose": -1, "min_child_samples": 5} | options)
