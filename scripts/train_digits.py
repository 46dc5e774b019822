"""Trains the built-in digits model and writes its weights into the package.

The data is Optical Recognition of Handwritten Digits (E. Alpaydin and C. Kaynak, UCI Machine
Learning Repository, CC BY 4.0), as scikit-learn bundles it.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from unbatch.demo.digits import MAX_INK, WEIGHTS, Digits


def split_digits() -> list[np.ndarray]:
    """Training pixels, held-out pixels, training labels and held-out labels."""
    pixels, labels = load_digits(return_X_y=True)
    return train_test_split(
        pixels.astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
    )


def main() -> None:
    pixels, held_out_pixels, labels, held_out_labels = split_digits()
    network = MLPClassifier((64,), alpha=0.01, max_iter=1000, random_state=0).fit(pixels / MAX_INK, labels)
    (hidden, output), (hidden_bias, output_bias) = network.coefs_, network.intercepts_
    np.savez(WEIGHTS, hidden=hidden, hidden_bias=hidden_bias, output=output, output_bias=output_bias)

    accuracy = np.mean(Digits(np)(held_out_pixels)["label"] == held_out_labels)
    print(f"{accuracy:.1%} right on {len(held_out_labels)} held-out digits")


if __name__ == "__main__":
    main()
