"""Learns a pendulum's equation of motion by training through an ODE solver with an adaptive step.

    python examples/neural_ode.py

The data are pairs of states, one second apart. A small network stands for the unknown derivative,
and the solver turns it into a prediction. The number of steps depends on the data and the weights.
"""

import numpy as np

import kerasish
from kerasish import layers, ops


def pendulum(state):
    angle, speed = state[:, 0], state[:, 1]
    return ops.stack([speed, -2 * ops.sin(angle) - 0.2 * speed], axis=1)


def solve(derivative, start, duration, tolerance=1e-3, **options):
    """Bogacki and Shampine's third-order method. Gives the last state and the number of tries."""

    def attempt(tries, time, step, y, slope):
        step = ops.minimum(step, duration - time)
        second = derivative(y + step / 2 * slope)
        third = derivative(y + step * 3 / 4 * second)
        new = y + step * (2 * slope + 3 * second + 4 * third) / 9
        last = derivative(new)
        # The choice of the step is not something to learn, so no gradient goes through it.
        error = step * (-5 * slope + 6 * second + 8 * third - 9 * last) / 72
        ratio = ops.stop_gradient(ops.max(ops.abs(error))) / tolerance
        time, y, slope = ops.cond(  # A NaN is accepted, and so ends the loop.
            ratio > 1, lambda: (time, y, slope), lambda: (time + step, new, last)
        )
        return tries + 1, time, step * ops.clip(0.9 * ratio ** (-1 / 3), 0.2, 5), y, slope

    tries, _, _, end, _ = ops.while_loop(
        lambda tries, time, *_: time < duration * (1 - 1e-6),
        attempt,
        (0, 0.0, duration / 4, start, derivative(start)),
        **options,
    )
    return end, tries


class Flow(kerasish.Model):
    """From a state to the state one second later."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.derivative = kerasish.Sequential([layers.Dense(32, "tanh"), layers.Dense(2)])

    def call(self, state):
        return solve(self.derivative, state, 1.0, recompute=True)[0]


def main(epochs=40):
    kerasish.utils.set_random_seed(0)
    states = ops.convert_to_tensor(np.random.default_rng(0).uniform(-2, 2, (1280, 2)))
    later = solve(pendulum, states, 1.0, tolerance=1e-6)[0]
    (train, held_out), (train_later, held_out_later) = (
        np.split(x.numpy(), [1024]) for x in (states, later)
    )
    model = Flow()
    rate = kerasish.optimizers.schedules.CosineDecay(0.05, epochs * 8)
    model.compile(kerasish.optimizers.Adam(rate), "mse")
    model.fit(train, train_later, batch_size=128, epochs=epochs, verbose=0)

    line = np.linalg.lstsq(train, train_later, rcond=None)[0]
    inner = states[1024:] / 2
    results = {
        "error": model.evaluate(held_out, held_out_later, verbose=0),
        "linear error": float(np.mean((held_out @ line - held_out_later) ** 2)),
        "derivative error": float(ops.mean((model.derivative(inner) - pendulum(inner)) ** 2)),
        "tries": int(solve(model.derivative, states, 1.0)[1]),
    }
    print(f"Squared error after one second: {results['error']:.5f}")
    print(f"The same for the best linear map: {results['linear error']:.5f}")
    print(f"Of the derivative, which it never saw: {results['derivative error']:.5f}")
    print(f"The solver tries {results['tries']} steps")
    return results


if __name__ == "__main__":
    main()
