"""CUBE (Cui et al., NeurIPS 2022): poisoned rows cluster apart in a model that was trained on them.

The paper reduces with UMAP. This uses scikit-learn's t-SNE, whose clusters are looser, so a row that
HDBSCAN leaves out joins the cluster of the nearest row that has one.
"""

import numpy as np

from onionlite.errors import OnionError
from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.retraining import purged
from onionlite.lab.measures import Retrained

DIMENSIONS = 20  # that t-SNE starts from
SMALLEST = 100  # rows in a cluster, or a twentieth of a small set


def outside(states: np.ndarray, labels: np.ndarray, seed: int = 0) -> list[int]:
    """The places of the rows that are not in their label's largest cluster."""
    try:
        from sklearn.cluster import HDBSCAN
        from sklearn.decomposition import PCA
        from sklearn.manifold import TSNE
        from sklearn.neighbors import KNeighborsClassifier
    except ImportError as error:
        raise OnionError("CUBE needs scikit-learn; install `onionlite[cube]`") from error
    if len(states) < SMALLEST:
        raise OnionError(f"CUBE needs at least {SMALLEST} training rows")
    points = PCA(min(DIMENSIONS, *states.shape), svd_solver="full").fit_transform(states)
    points = TSNE(max_iter=500, random_state=seed % 2**32).fit_transform(points)
    clusters = HDBSCAN(min(SMALLEST, len(points) // 20), copy=True).fit_predict(points)
    placed = clusters >= 0
    if not placed.any():
        return []
    clusters = KNeighborsClassifier(1).fit(points[placed], clusters[placed]).predict(points)
    largest = {label: np.bincount(clusters[labels == label]).argmax() for label in set(labels)}
    return [n for n, label in enumerate(labels) if clusters[n] != largest[label]]


def build(setup: Setup) -> Retrained:
    texts, labels = zip(*setup.train, strict=True)
    columns = setup.classifier.columns(labels)
    return purged("CUBE", setup, lambda victim: outside(victim.features(texts), columns, setup.seed))
