"""Reads trained models: estimators of scikit-learn, XGBoost and LightGBM, and PyTorch modules.

`importer` is the way in. A module goes through its export to ONNX. For an estimator, `transformers` describes the
features that reach the last step, `heads` reads that step, and `estimators` traces both. `export_check` then compares
the result with the model itself.
"""
