"""Tells spam from other text messages. Raw strings go straight into `fit`.

    python examples/spam.py SMSSpamCollection

The data is the SMS Spam Collection (Almeida and Gómez Hidalgo, 2011), from the UCI Machine Learning
Repository. Each line has "ham" or "spam", a tab, and the message.
"""

import argparse
import re

import numpy as np

import kerasish
from kerasish import layers


def read_messages(path):
    texts, labels = [], []
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            label, _, text = line.strip().partition("\t")
            if label in ("ham", "spam"):
                texts.append(text)
                labels.append(label == "spam")
            elif label and number > 1:  # The first line may be a header.
                raise SystemExit(f"{path}, line {number}: expected ham or spam, then a tab.")
    return np.array(texts), np.array(labels, "float32")


def standardize(text):
    """All numbers of one length become one word, and a sign such as £ becomes a word too."""
    return re.sub(r"([^\w\s])", r" \1 ", re.sub(r"\d", "0", text.lower()))


def main(path, seed=0):
    kerasish.utils.set_random_seed(seed)
    texts, labels = read_messages(path)
    held_out, train = np.split(
        np.random.default_rng(seed).permutation(len(texts)), [len(texts) // 5]
    )

    words = layers.TextVectorization(5000, standardize, output_mode="multi_hot")
    words.adapt(texts[train])
    model = kerasish.Sequential(
        [words, layers.Dense(16, activation="relu"), layers.Dense(1, activation="sigmoid")]
    )
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    model.fit(texts[train], labels[train], epochs=5, verbose=2)

    _, accuracy = model.evaluate(texts[held_out], labels[held_out], verbose=0)
    baseline = 1 - float(labels[held_out].mean())
    print(f"Held-out accuracy {accuracy:.1%}; calling everything ham gives {baseline:.1%}.")
    for text in "See you at lunch?", "WINNER! Call 09061701461 to claim your £900 prize":
        print(f"{model.predict([text], verbose=0).item():4.0%} spam: {text}")
    return {"accuracy": accuracy, "baseline": baseline}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="the file of messages")
    main(parser.parse_args().path)
