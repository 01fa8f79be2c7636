"""Fits two classifiers of iris flowers, and saves each in a folder of its own below the one given."""

import sys
from pathlib import Path

import joblib
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

flowers, species = load_iris(return_X_y=True)
models = {"linear": LogisticRegression(max_iter=500), "forest": RandomForestClassifier(random_state=0)}
for name, model in models.items():
    model.fit(flowers, species)
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    joblib.dump(model, folder / "model.joblib")
    print(f"{name}: right on {model.score(flowers, species):.0%} of the flowers that it has seen")
