"""Tunes a network's size, dropout and learning rate with Optuna, which stops poor trials early.

    pip install optuna scikit-learn
    python examples/optuna_search.py --trials 30

The data is the 8 x 8 handwritten digits (Alpaydin and Kaynak; CC BY 4.0) that come with
scikit-learn.
"""

import argparse

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import kerasish
from kerasish import layers

EPOCHS = 12


class Pruning(kerasish.callbacks.Callback):
    """Tells Optuna each epoch's figure, and ends the trial if it lags behind earlier ones."""

    def __init__(self, trial, monitor):
        self.trial, self.monitor = trial, monitor

    def on_epoch_end(self, epoch, logs=None):
        self.trial.report(logs[self.monitor], epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def train(trial, data, seed, **options):
    kerasish.utils.set_random_seed(seed)
    model = kerasish.Sequential()
    units, dropout = (
        trial.suggest_int("units", 8, 128, log=True),
        trial.suggest_float("drop", 0, 0.5),
    )
    for _ in range(trial.suggest_int("depth", 1, 3)):
        model.add(layers.Dense(units, activation="relu"))
        model.add(layers.Dropout(dropout))
    model.add(layers.Dense(10, activation="softmax"))
    optimizer = kerasish.optimizers.Adam(trial.suggest_float("rate", 1e-4, 1e-1, log=True))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(*data, batch_size=64, epochs=EPOCHS, verbose=0, **options)
    return model


def main(trials=30, seed=0):
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x / 16, y, test_size=0.2, random_state=seed)

    def objective(trial):
        pruning = Pruning(trial, "val_accuracy")
        model = train(trial, (x, y), seed, validation_split=0.25, callbacks=[pruning])
        return model.history.history["val_accuracy"][-1]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
    )
    study.optimize(objective, n_trials=trials, catch=[kerasish.NonFiniteError])

    # The search has seen the validation rows, so the honest figure comes from the test rows.
    best = train(optuna.trial.FixedTrial(study.best_params), (x, y), seed)
    _, accuracy = best.evaluate(x_test, y_test, verbose=0)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    epochs = sum(len(trial.intermediate_values) for trial in study.trials)
    print(f"Pruned {len(pruned)} of {trials} trials, and ran {epochs} of {trials * EPOCHS} epochs.")
    print("Best:", ", ".join(f"{name} {value:.3g}" for name, value in study.best_params.items()))
    print(f"Its accuracy on the test rows is {accuracy:.1%}.")
    return {"accuracy": accuracy, "pruned": len(pruned), "epochs": epochs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=30)
    main(parser.parse_args().trials)
