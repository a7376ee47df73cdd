import numpy as np
from scipy.integrate import solve_ivp

from examples import neural_ode
from kerasish import ops
from tests.support import assert_close


def test_the_solver_agrees_with_scipy_and_adapts_its_step():
    start = ops.convert_to_tensor([[2.0, 1.0]])
    wanted = solve_ivp(
        lambda t, y: [y[1], -2 * np.sin(y[0]) - 0.2 * y[1]], (0, 3), [2, 1], rtol=1e-9, atol=1e-9
    )
    end, tries = neural_ode.solve(neural_ode.pendulum, start, 3.0, tolerance=1e-6)
    assert_close(end[0], wanted.y[:, -1], 1e-4)
    assert tries > 3 * neural_ode.solve(neural_ode.pendulum, start, 3.0)[1]


def test_it_learns_the_equation(capsys):
    results = neural_ode.main(epochs=12)
    assert results["error"] < results["linear error"] * 0.7
    assert results["derivative error"] < 0.05
