"""Reads trained models: estimators of scikit-learn, XGBoost and LightGBM, and PyTorch modules."""
